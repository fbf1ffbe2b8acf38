"""Folders that commit e09781a wrote open whole, count as finished, and go on where they stopped."""

import hashlib
import json
import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import grokking
from grokking import report
from grokking.multirun.execution.launcher import launch
from grokking.multirun.planning import format1
from grokking.multirun.planning.plan import Planner
from grokking.storage import folder as folder_module
from grokking.train import main
from helpers import config, request_of

HERE = Path(__file__).parent / "format1"
COMMANDS = runpy.run_path(str(HERE / "commands.py"))
SOUND, WRONG = COMMANDS["SOUND"], COMMANDS["WRONG"]


@pytest.fixture(autouse=True)
def old_runs(tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with tarfile.open(HERE / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")


def train(command, *overrides, as_typed=True):
    """Hydra's start can be spared where the command line is not the subject."""
    flags, words = (arguments := COMMANDS["arguments"](command))[:3], [*arguments[3:], *overrides]
    lines = list(map("=".join, dict(word.split("=", 1) for word in words).items()))
    assert (main([*flags, *lines]) if as_typed else launch(request_of(lines, HERE / "mine")).status) == 0


def files(pattern="geometry-*/**/*"):
    found = (path for path in Path("runs").glob(pattern) if path.is_file())
    return {path: (path.stat().st_mtime_ns, hashlib.sha256(path.read_bytes()).digest()) for path in found}


def assert_as_if_fresh(command, *overrides):
    """The same records, up to the rounding of another machine."""
    train(command, *overrides, "out=fresh", as_typed=False)
    old, fresh = grokking.load("runs"), grokking.load("fresh")
    for run in fresh.runs.itertuples():
        (name,) = old.runs.query("setting == @run.setting and seed == @run.seed").run
        ours, theirs = (
            results.metrics.query(f"run == '{n}'")[["step", "train_loss", "test_loss"]].reset_index(drop=True)
            for results, n in ((old, name), (fresh, run.run))
        )
        pd.testing.assert_frame_equal(ours[ours.step <= run.steps], theirs, rtol=1e-3)


def test_they_open_whole_and_reading_changes_nothing():
    Path("runs/.locks").mkdir()
    for path in Path("runs").glob("geometry-*"):
        (Path("runs/.locks") / path.name).touch()
    sys.path.append(str(HERE / "mine"))
    before, results = files("**/*"), grokking.load("runs")
    assert len(results.runs) == 20 and not results.damaged and set(results.runs.precision) == {"fp32"}
    for run, stored in results.folders.items():
        written = json.loads((stored.path / "summary.json").read_text())
        assert written["format"] == 1 and results.runs.set_index("run").steps[run] == written["steps"]
        records = pd.read_csv(stored.path / "metrics.csv")
        assert results.metrics.query("run == @run")[records.columns].reset_index(drop=True).equals(records)
        if stored.has("weights"):
            torch.testing.assert_close(results.model(run, trust="old_parts.Net").state_dict(), stored.read("weights"))
    assert results.table("pca").run.nunique() == 2
    assert results.runs.query("seed == 3").t_stop.isna().all()  # It was 11, the step of a record off the grid.
    assert files("**/*") == before
    assert report.main(["runs"]) == 0 and files() == {path: before[path] for path in files()}


def test_finished_runs_count_as_finished(capsys):
    before = files()
    for name in SOUND.keys() - {"interrupted"}:
        train(SOUND[name])
        assert "already finished" in capsys.readouterr().out, name
    assert files() == before


@pytest.mark.parametrize("name", [name for name in SOUND if name != "dependant"])
def test_runs_go_on_where_they_stopped(name):
    begun = {path: json.loads(path.read_text())["begun"] for path in Path("runs").glob("*/summary.json")}
    train(SOUND[name], "steps=70")
    assert {path: json.loads(path.read_text())["begun"] for path in Path("runs").glob("*/summary.json")} == begun
    continued = [s for s in (json.loads(path.read_text()) for path in begun) if s["format"] == 2]
    assert continued and all(s["witness"] and s["steps"] == (20 if name == "off_grid" else 70) for s in continued)
    assert_as_if_fresh(SOUND[name], "steps=70")


def test_new_columns_stay_empty_in_old_records_and_new_seeds_join_the_old():
    train(SOUND["probed"], "steps=40", "seed=0,1,2")
    results = grokking.load("runs")
    runs = results.runs.query("budget == 40 and `model.layers` == 1 and probe == 'defect+fourier+trajectory'")
    assert sorted(runs.seed) == [0, 1, 2] and runs.setting.nunique() == 1
    old = results.metrics[results.metrics.run == runs.query("seed == 0").run.item()]
    assert old.update_norm.notna().tolist() == [False] * 3 + [True] * 2 and old.defect.notna().all()


def test_a_new_dependant_uses_the_old_baseline():
    before = files()
    train(SOUND["dependant"], "intervention.project.strength=1")
    assert len(grokking.load("runs").runs) == 21 and {path: files()[path] for path in before} == before
    assert_as_if_fresh(SOUND["dependant"], "intervention.project.strength=1")


@pytest.mark.parametrize("name", WRONG)
def test_the_kinds_of_run_that_were_wrong_are_trained_again(name, capsys):
    train(WRONG[name])
    assert capsys.readouterr().out.count("is stale") == len(list(Path("runs/set-aside").iterdir())) == 1
    assert_as_if_fresh(WRONG[name])


def test_a_branch_from_another_table_is_marked_as_stale():
    """Such a branch's parent has other bytes in its table.csv, and nothing else differs."""
    (branch,) = Path("runs").glob("*orthograd*")
    (table,) = Path("runs").glob("*table*")
    assert not grokking.load("runs").runs.set_index("run").stale[branch.name]
    config = json.loads((table / "summary.json").read_text())["config"] | {"data_digest": "of another table"}
    assert "another table" in folder_module.migration._branch_flaw(config, table / "checkpoints/10.safetensors")


@pytest.mark.parametrize(
    ("keys", "wrong"),
    [("op=a*b", True), ("op=mul", False), ("op=a+b", False), ("op=a*b probe.progress.basis=dlog", False)],
)
def test_progress_measures_of_a_written_product_are_stale(keys, wrong):
    job = Planner().add(config("probe=progress", "p=13", *keys.split()))
    assert bool(format1.flaw(job, job.folder, {})) == wrong


def test_an_edit_of_the_users_code_is_noticed(tmp_path, capsys):
    shutil.copytree(HERE / "mine", tmp_path / "mine")
    source = (HERE / "mine/old_parts.py").read_text()
    (tmp_path / "mine/old_parts.py").write_text(source.replace("params / 2", "params / 3"))
    sys.modules.pop("old_parts", None)
    assert main(["-m", "-cd", "mine", *COMMANDS["arguments"](SOUND["own"])[3:]]) == 0
    sys.modules.pop("old_parts")
    assert "has changed" in capsys.readouterr().out


def test_precision_is_what_was_really_used(capsys):
    (path,) = Path("runs").glob("*seed3*/summary.json")
    path.write_text(path.read_text().replace('"products": "fp32"', '"products": "bf16"'))
    train(SOUND["off_grid"], "precision=bf16")
    assert "already finished" in capsys.readouterr().out
    train(SOUND["off_grid"])
    assert sorted(grokking.load("runs").runs.query("seed == 3").precision) == ["bf16", "fp32"]


@pytest.mark.parametrize("name", ["interrupted", "table"])
def test_a_kill_before_any_write_loses_nothing(name, monkeypatch):
    class Killed(BaseException):
        pass

    shutil.copytree("runs", "untouched")
    replace, left = Path.replace, [0]

    def dying(self, target):
        left[0] -= 1
        if left[0] < 0:
            raise Killed
        return replace(self, target)

    for writes in range(100):
        shutil.rmtree("runs")
        shutil.copytree("untouched", "runs")
        left[0] = writes
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", lambda self, to: (dying if "runs/geo" in str(to) else replace)(self, to))
            try:
                train(SOUND[name], "steps=40", as_typed=False)
                break
            except Killed:
                pass
        assert len(grokking.load("runs").runs) == 20
        train(SOUND[name], "steps=40", as_typed=False)
        assert not Path("runs/set-aside").exists()
        assert_as_if_fresh(SOUND[name], "steps=40")
    assert writes >= 5
