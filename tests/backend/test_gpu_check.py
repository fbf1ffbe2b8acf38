"""`make gpu-check`, rehearsed on the second device."""

import importlib.util
import sys
import time

import pytest

from grokking.multirun.execution import launcher
from grokking.multirun.plugins.compose import compose
from helpers import ROOT


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = importlib.util.spec_from_file_location("gpu_check", ROOT / "benchmarks" / "gpu.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return vars(module)


def test_it_says_when_there_is_no_gpu(script, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert script["main"]([]) == 1 and capsys.readouterr().out.startswith("There is no GPU to check")


def test_its_commands_are_valid(script):
    machine, asked = script["Machine"]("cpu", toy=False), []

    def python(title, *arguments):
        asked.append(len(compose([word for word in arguments if "=" in word]).configs))
        raise script["FailedError"]

    machine.python = python
    for title in script["CHECKS"]:
        script["check"](machine, title)
    for title in script["TIMINGS"]:
        script["warm_up"](machine, title, "")
    assert asked == [2] * len(script["CHECKS"]) + [108, 108, 1]


def test_it_prints_its_tables_and_fails_where_a_level_is_lost(script, gpu, no_figure, monkeypatch, capsys):
    def python(machine, title, *arguments):
        if title == "stock":
            return 12.0, "A warning\n10.0\n"
        toy = "p=7 model=mlp model.width=4 model.hidden=8 steps=4 logger=none hydra.launcher.workers=0 compile=false"
        values = dict(word.split("=", 1) for word in (*arguments, *toy.split()) if "=" in word)
        assert launcher.launch(compose(list(map("=".join, values.items())))).status == 0
        return 0.25, ""

    monkeypatch.setattr(script["Machine"], "python", python)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda device: "Second device")
    check = script["Check"]
    script["CHECKS"] = {"Kept": check("seed=0", "stacked, graph"), "Lost": check("seed=0", allowed=None)}
    script["TIMINGS"] = {"Two": script["Timing"]("probe=[] seed=0,1", 20)}
    script |= {"devices": lambda name: ["cuda:0"], "cores": lambda: 1}
    assert script["main"]([]) == 1
    rows = {
        cells[1]: cells[2:] for line in capsys.readouterr().out.splitlines() if (cells := f" {line} ".split(" | "))[1:]
    }
    assert rows["Kept"][0] == "stacked, graph" and float(rows["Kept"][1]) < 1e-3 and rows["Kept"][2] == "ok"
    assert rows["Lost"][2].startswith("**FAILED**: expected compiled")
    assert rows["Two"][4:6] == ["**8.3x**", "20x, missed"]  # 2 s to start, and 8 steps of 10 ms, against 0.25 s.


@pytest.mark.skipif(sys.platform == "win32", reason="It stops a process group.")
def test_a_command_is_stopped_at_the_deadline(script):
    machine = script["Machine"]("cpu", toy=True)
    machine.deadline = time.monotonic() + 0.2
    with pytest.raises(script["FailedError"], match=r"out of time|no time"):
        machine.python("slow", "-c", "import time; time.sleep(600)")
