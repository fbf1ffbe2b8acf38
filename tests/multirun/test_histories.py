"""Whatever was done in `out` before, a command gives the records and events that it gives in a fresh one."""

import contextlib
import random
import shutil
import sys

import pandas as pd
import pytest

import grokking
from grokking.multirun.execution.launcher import launch
from grokking.storage import events, source_code
from grokking.training import chain, population
from helpers import merged, request_of

BASE = ["op=max", "p=7", "train_frac=0.7", "lr=2e-2", "model=mlp", "eval_every=4", "batch_size=16", "logger=none"]
KINDS = [
    ["probe=[trajectory,fourier]", "probe.trajectory.snapshots=4"],
    ["probe=trajectory", "probe.trajectory.snapshots=5", "intervention=project", "intervention.project.start=0"],
    ["probe=norms", "intervention=[edited,grokfast]"],
    ["intervention=edited", "fuse=false", "probe=trajectory"],
]
SOURCE = """
from grokking.callbacks import Intervention
class Edited(Intervention):
    def weights(self, params, step):
        return params * {}
"""


class Killed(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


class History:
    def __init__(self, seed, root, monkeypatch):
        self.chance, self.root, self.patch = random.Random(seed), root, monkeypatch
        self.kind, self.rate, self.log = KINDS[seed % len(KINDS)], chain.learning_rate, []
        self.kind = [*self.kind, f"grok_acc={self.chance.choice([0.5, 0.7, 0.999])}"]
        (root / "mine/intervention").mkdir(parents=True)
        (root / "mine/intervention/edited.yaml").write_text("_target_: edited.Edited")
        (root / "mine/edited.py").write_text(SOURCE.format(0.999))

    def command(self):
        draw = self.chance
        seeds = ",".join(map(str, draw.sample(range(3), draw.randint(1, 2))))
        budget = [f"steps={draw.choice([3, 10, 16, 27, 40])}", f"tail={draw.choice([0, 3, 8])}"]
        budget.append(f"give_up={draw.choice(['null', 'null', 8, 13])}")
        return [*BASE, *self.kind, *budget, f"seed={seeds}", f"early_stop={draw.random() < 0.7}"]

    def run(self, command, out="runs"):
        self.log.append(command[len(BASE) :])
        arguments = merged(*command, f"out={self.root / out}", "hydra.launcher.workers=0")
        request = request_of(arguments, self.root / "mine", fixed=True)
        source_code.refresh()
        sweep = launch(request)
        assert sweep.status == 0, self.log
        return sweep.results

    def train(self):
        self.run(self.command())

    def kill(self):
        move_on, left = population.Population.move_on, [self.chance.randint(1, 30)]

        def dying(runs):
            move_on(runs)
            left[0] -= 1
            if not left[0]:
                raise Killed

        with self.patch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(population.Population, "move_on", dying)
            self.run([*self.command(), f"checkpoint_seconds={self.chance.choice([0, 60])}"])

    def copy(self):
        shutil.copytree(self.root / "runs", self.root / "copy")
        (self.root / "copy").rename(self.root / "runs" / f"backup{len(self.log)}")

    def edit_own_code(self):
        (self.root / "mine/edited.py").write_text(SOURCE.format(self.chance.choice([0.999, 0.99])))

    def edit_package(self):
        factor, digest = self.chance.choice([1, 0.5]), f"edit {len(self.log)}"
        self.patch.setattr(source_code, "package_digest", lambda: digest)
        for module in ("chain", "plain"):
            self.patch.setattr(f"grokking.training.{module}.learning_rate", lambda state: self.rate(state) * factor)

    def cut_a_file(self):
        if paths := sorted(path for path in (self.root / "runs").glob("geometry-*/*") if path.is_file()):
            path = self.chance.choice(paths)
            self.log.append(path.name)
            path.write_bytes(path.read_bytes()[: int(self.chance.uniform(0, 0.95) * path.stat().st_size)])


def on_the_grid(results):
    metrics = results.metrics[results.metrics.step % 4 == 0]
    return metrics.sort_values(["run", "step"]).dropna(axis=1, how="all").reset_index(drop=True).sort_index(axis=1)


def test_a_budget_that_ends_between_records_has_diverged_whatever_was_trained_before(tmp_path, no_figure):
    def status(out, steps):
        command = [*BASE, "lr=1e30", f"steps={steps}", f"out={tmp_path / out}", "hydra.launcher.workers=0"]
        return launch(request_of(merged(*command))).results.runs.status.item()

    assert status("fresh", 3) == status("used", 8) == status("used", 3) == "diverged"
    assert status("used", 0) == "stalled"


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("seed", range(10))
def test_a_random_history_leaves_no_trace(seed, tmp_path, monkeypatch, no_figure):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    history = History(seed, tmp_path, monkeypatch)
    history.train()
    for act in history.chance.choices(
        ["train", "train", "kill", "copy", "edit_own_code", "edit_package", "cut_a_file"], k=6
    ):
        history.log.append(act)
        getattr(history, act)()
    command = history.command()
    used, fresh = history.run(command), history.run(command, out="fresh")
    sys.modules.pop("edited", None)

    pd.testing.assert_frame_equal(on_the_grid(used), on_the_grid(fresh), check_exact=True, obj=str(history.log))
    outcome = ["run", "setting", "status", "steps", "stale", "untreated", *events.EVENTS]
    pd.testing.assert_frame_equal(used.runs[outcome], fresh.runs[outcome], obj=str(history.log))
    # A reader of the whole folder pools each of those runs once, and with none that other code made.
    everything = grokking.load(tmp_path / "runs")
    pooled = everything.runs[everything.runs.setting.isin(fresh.runs.setting)]
    assert not pooled.duplicated(["setting", "seed"]).any()
    assert {*zip(fresh.runs.setting, fresh.runs.seed, strict=True)} <= {*zip(pooled.setting, pooled.seed, strict=True)}
