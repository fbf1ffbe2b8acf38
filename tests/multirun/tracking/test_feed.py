"""Any Lightning logger."""

import csv
import importlib.util
import resource
import sys
import threading

import psutil
import pytest
import yaml
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from grokking.errors import UserError
from grokking.multirun.tracking import feed
from wandb_files import logged

CSV = {"_target_": "lightning.pytorch.loggers.CSVLogger"}
BOARD = {"_target_": "lightning.pytorch.loggers.TensorBoardLogger"}
WANDB = {"_target_": "lightning.pytorch.loggers.WandbLogger"}
OWN = {"_target_": "own_loggers.Own"}
WHOLE = [0, 10, 20]


class Own(Logger):
    """Keeps its calls. `trouble(call)` may raise or wait."""

    calls, trouble, name, version = None, None, None, None

    def __init__(self, save_dir: str, name: str = "logs", version: int | None = None, colour: str = "red"):
        if colour not in ("red", "green"):
            raise ValueError(f"{colour} is no colour")
        self.name, self.version = name, version

    def _hear(self, *call):
        Own.trouble(call)
        Own.calls.append((self.name, self.version, *call))

    def log_hyperparams(self, params):
        self._hear("config", params)

    def log_metrics(self, metrics, step=None):
        self._hear("record", step, metrics)

    def finalize(self, status):
        self._hear("end", status)


class Passing(CSVLogger):
    def __init__(self, **options):
        super().__init__(**options)


@pytest.fixture(autouse=True)
def own(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_loggers", sys.modules[__name__])
    Own.calls, Own.trouble = [], lambda call: None


def heard(kind):
    return [call[3] for call in Own.calls if call[2] == kind]


def csv_steps(folder):
    with (folder / "metrics.csv").open() as file:
        return [int(row["step"]) for row in csv.DictReader(file)]


def test_each_run_has_its_own_loggers_which_get_every_record_once(runs, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    loggers = {"csv": CSV, "tensorboard": BOARD, "own": OWN, "wandb": WANDB}
    jobs = [runs.store(runs.job(loggers, seed, note="a=b")) for seed in (0, 1)]
    runs.send(*jobs)
    runs.send(*jobs)
    runs.send(runs.store(jobs[0], steps=40), jobs[1])
    for job, steps in zip(jobs, ([*WHOLE, 30, 40], WHOLE), strict=True):
        folder = runs.out / "csv" / job.name / "version_0"
        assert csv_steps(folder) == steps
        config = yaml.safe_load((folder / "hparams.yaml").read_text())
        assert (config["seed"], config["note"], config["setting"]) == (job.config.seed, "a=b", job.setting)
        assert "logger" not in config
        board = EventAccumulator(str(runs.out / "tensorboard" / job.name / "version_0")).Reload()
        assert [event.step for event in board.Scalars("test_acc")] == steps
        assert [(event.step, event.value) for event in board.Scalars("t90")] == [(steps[-1], 10)]
        assert [call[3] for call in Own.calls if call[:3] == (job.name, 0, "record")] == steps
    assert Own.calls[3][3:] == (20, {"test_acc": 0.2, "t90": 10})
    assert heard("end") == ["success"] * 3
    assert sorted(len(run["history"]) for run in logged(runs.out)) == [3, 5]


def test_loggers_are_chosen_and_set_for_each_job_on_the_command_line(train, tmp_path):
    (tmp_path / "mine" / "logger").mkdir(parents=True)
    (tmp_path / "mine" / "logger" / "own.yaml").write_text("_target_: own_loggers.Own\ncolour: green\n")
    sweep = ["logger=[wandb,csv,tensorboard,own]", "op=mul,sub", "logger.group=${op}", "logger.tags=[a,1]", "+who=me"]
    results = train(*sweep, options=["--config-dir", str(tmp_path / "mine")])
    assert len(results.runs) == 2 and [config["who"] for config in heard("config")] == ["me", "me"]
    found = logged(tmp_path / "runs")
    assert sorted((run["run"].run_group, *run["run"].tags) for run in found) == [("mul", "a", "1"), ("sub", "a", "1")]
    for name in results.runs.run:
        assert csv_steps(tmp_path / "runs" / "csv" / name / "version_0") == WHOLE
        assert list(tmp_path.glob(f"runs/tensorboard/{name}/version_0/events.*"))


def test_a_run_that_is_trained_again_is_another_version_and_the_first_may_return(runs):
    job = runs.job({"csv": CSV, "wandb": WANDB})
    for begun, steps in ("first", 20), ("second", 10), ("first", 20), ("first", 30):
        runs.send(runs.store(job, steps, begun=begun))
    assert [csv_steps(path) for path in sorted((runs.out / "csv" / job.name).iterdir())] == [[*WHOLE, 30], [0, 10]]
    assert sorted(len(run["history"]) for run in logged(runs.out)) == [2, 4]


@pytest.mark.parametrize("options", [{"name": "mine"}, {"version": 3}, {"_target_": "own_loggers.Passing"}])
def test_runs_keep_apart_whatever_is_set(runs, tmp_path, options):
    runs.send(*(runs.store(runs.job({"csv": CSV | options | {"save_dir": str(tmp_path / "x")}}, s)) for s in (0, 1)))
    assert [csv_steps(path.parent) for path in tmp_path.glob("x/*/*/metrics.csv")] == [WHOLE, WHOLE]


@pytest.mark.parametrize("kind", ["config", "record", "end"])
def test_a_failing_logger_hurts_no_other_and_gets_the_rest_next_time(runs, kind):
    def trouble(call):
        if call[0] == kind and (kind != "record" or call[1] == 10) and not failed:
            failed.append(call)
            raise OSError("disk full")

    failed, Own.trouble = [], trouble
    jobs = [runs.store(runs.job({"own": OWN, "csv": CSV}, seed)) for seed in (0, 1)]
    said = runs.send(*jobs)
    assert "own failed, and training is unaffected: OSError: disk full" in said and "1 run has not" in said
    assert [csv_steps(path.parent) for path in runs.out.glob("csv/*/*/metrics.csv")] == [WHOLE, WHOLE]
    assert runs.send(*jobs) == ""
    for job in jobs:
        assert [call[3] for call in Own.calls if call[0] == job.name and "test_acc" in call[-1]] == WHOLE


def test_a_logger_that_hangs_is_given_up(runs, monkeypatch):
    released = threading.Event()
    Own.trouble = lambda call: released.wait()
    job = runs.store(runs.job({"own": OWN, "csv": CSV}))
    loggers = runs.open([job], [job])
    loggers.feeders[1].closing.set()
    loggers.feeders[1].join()
    assert csv_steps(runs.out / "csv" / job.name / "version_0") == WHOLE
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0.1)
    loggers.close()
    assert "own does not answer" in runs.said[0]
    released.set()
    loggers.feeders[0].join()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_run_is_followed_as_it_trains(runs, monkeypatch, replaced):
    monkeypatch.setattr(feed, "LIVE_SECONDS", 0.01)
    arrived = threading.Event()
    Own.trouble = lambda call: call[:2] == ("record", 10) and arrived.set()
    job = runs.store(runs.job({"own": OWN}), status="interrupted")
    with job.folder.lock():
        loggers = runs.open([job], active=[job])
        assert arrived.wait(120)
    if replaced:
        job.folder.set_aside("stale")
    runs.scheduler.finished.append(runs.store(job, steps=40, begun="second" if replaced else "first"))
    loggers.close()
    assert heard("record") == [0, 10] * replaced + [*WHOLE, 30, 40]
    assert heard("end") == ["failed"] * replaced + ["success"]


def test_two_commands_log_a_run_once(runs):
    jobs = [runs.store(runs.job({"own": OWN}, seed)) for seed in range(5)]
    for loggers in [runs.open(jobs, jobs) for _ in range(2)]:
        loggers.close()
    assert sorted(heard("record")) == sorted(WHOLE * 5)


def test_more_runs_than_file_descriptors(runs):
    jobs = [runs.store(runs.job({"csv": CSV, "board": BOARD, "wandb": WANDB}, seed), 0) for seed in range(40)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 35, limits[1]))
    try:
        assert runs.send(*jobs).startswith("W&B logged offline")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(logged(runs.out)) == len(list(runs.out.glob("board/*/*/events.*"))) == 40


@pytest.mark.parametrize(
    ("logger", "message"),
    [
        ({"csv": CSV | {"prefx": "a"}}, "logger.csv.prefix"),
        ({"csv": CSV | {"flush_logs_every_n_steps": 0}}, "logger.csv cannot be built"),
        ({"csv": CSV | {"save_dir": "logs", "name": "a", "version": 0}}, "Leave logger.csv.version unset"),
        ({"board": BOARD | {"flush_sec": 1}}, "flush_sec"),
        ({"own": OWN | {"colour": "loud"}}, "loud is no colour"),
        ({"own": {"_target_": "collections.Counter"}}, "must be a subclass"),
        ({"own": {"_target_": "no.such.Logger"}}, "cannot be imported"),
        ({"own": {"name": "a"}}, "logger.own has no _target_"),
        ({"csv": CSV, "project": "a"}, "logger.project has no effect without logger=wandb"),
        ({"wandb": WANDB, "projct": "a"}, "logger.project"),
        ({"wandb": WANDB, "project": "a/b"}, "^logger.project=a/b"),
        ({"wandb": WANDB, "mode": "ofline"}, "^logger.mode=ofline.*offline"),
        ({"wandb": WANDB, "tags": ["x" * 65]}, "^logger.tags"),
        ({"wandb": WANDB, "name": "x" * 129}, "^logger.name"),
        ({"wandb": WANDB | {"log_model": True}}, "logger.wandb.log_model"),
        ({"wandb": WANDB | {"id": "one"}}, "logger.wandb.id"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(runs, logger, message):
    with pytest.raises(UserError, match=message):
        feed.check([runs.job(logger, seed) for seed in (0, 1)])
    assert not runs.out.exists()


def test_a_missing_package_is_named(runs, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install tensorboard"):
        feed.check([runs.job({"tensorboard": BOARD})])
