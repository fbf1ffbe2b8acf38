import threading

import grokking
from grokking import reproduce
from grokking.callbacks.runtime.recorder import Recorder
from helpers import merged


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
    monkeypatch.setitem(reproduce.GRIDS, "reduced", ["time", "kick"])
    overrides = merged("steps=1000", "probe=DEFAULT", "logger=none", "hydra/launcher=basic", "compile=false")
    assert reproduce.main(["--minutes", "5", "--out", str(tmp_path), *overrides]) == 130
    assert [timer.interval for timer in timers] == [300]
    assert grokking.load(tmp_path).runs.status.tolist() == ["interrupted"]
    assert (tmp_path / "report.html").exists()
