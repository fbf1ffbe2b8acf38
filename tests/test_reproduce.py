import threading

import pytest

import grokking
from grokking import reproduce
from grokking.callbacks.runtime.recorder import Recorder
from grokking.errors import UserError
from grokking.multirun.report import build, pages
from grokking.storage import archive
from helpers import ROOT, config, merged


def test_reproduce_stops_at_its_time_limit_and_reports(tmp_path, monkeypatch, no_figure):
    """The time is up at the first run's second record, however long that takes."""
    timers, observe = [], Recorder.observe

    class Timer(threading.Timer):
        def start(self):
            timers.append(self)

    def observe_and_expire(recorder, population):
        observe(recorder, population)
        if population.step == 10:
            timers[0].function(*timers[0].args)

    monkeypatch.setattr(reproduce.threading, "Timer", Timer)
    monkeypatch.setattr(Recorder, "observe", observe_and_expire)
    overrides = merged("steps=1000", "probe=DEFAULT", "logger=none", "hydra/launcher=basic", "compile=false")
    grids = ["--scale", "full", "--grid", "time", "--grid", "kick"]
    assert reproduce.main([*grids, "--minutes", "5", "--out", str(tmp_path), *overrides, "seed=1"]) == 130
    assert [timer.interval for timer in timers] == [300]
    assert grokking.load(tmp_path).runs.status.tolist() == ["interrupted"]
    assert (tmp_path / "report.html").exists()


def test_reproduce_goes_on_elsewhere_from_its_archive(tmp_path, no_figure, capsys, monkeypatch):
    monkeypatch.setattr(build, "render", lambda *_: (b"", b""))
    toy = merged("batch_size=null", "logger=none", "hydra.launcher.workers=0", "probe=fourier")
    shared = ["--grid", "reduced_baseline", "--archive", str(tmp_path / "runs.zip"), *toy]
    assert reproduce.main([*shared, "--out", str(tmp_path / "here")]) == 0
    assert "6 runs added" in capsys.readouterr().out
    assert reproduce.main([*shared, "--out", str(tmp_path / "there"), "--docs", str(tmp_path)]) == 0
    assert "6 runs, already finished" in capsys.readouterr().out
    assert "| The baseline of stage 2 stalls | inconclusive |" in (tmp_path / "replication.md").read_text()
    with pytest.raises(UserError, match=r"holds runs of .*steps=20.*, and this command is of the studies as published"):
        reproduce.main(["--archive", str(tmp_path / "runs.zip"), "--no-training", "--out", str(tmp_path / "there")])


def test_the_docs_agree_with_the_archive(tmp_path):
    archive.restore(ROOT / "docs/replication/runs.zip", tmp_path)
    report = build.Report(tmp_path, [])
    figures = pages.contents(report)["replication"]
    (fitted,) = (figure.table["fitted wd"].iloc[0] for figure in figures if figure.name == "fourier-calibration")
    assert config("setup=fourier").wd == config("setup=multi_op").wd == float(fitted)
    assert pages.text(report, "replication", figures) == (ROOT / "docs/replication.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid reduced_fats", "Did you mean reduced_fast?"),
        ("--no-training --minutes 5", "no effect"),
        ("--no-training --archive runs.zip", "no such file"),
        (f"--no-training --archive {ROOT}/docs/canon/runs.zip", "holds runs of --scale canon,"),
        ("--archive nowhere/runs.zip", "no such folder"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        reproduce.main(arguments.split())
