"""Test the GPU path against the CPU, and time it against stock PyTorch, in under ten minutes. See docs/gpu.md.

    python benchmarks/gpu.py [--only checks|times] [--minutes 9.5] [--rehearse] [OVERRIDE ...]

The overrides go to the timed commands. What each command prints is kept in build/gpu-check. The status is 1 if
anything failed or ran out of time. A missed goal is only shown.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

import grokking
from grokking.backend.devices import cores, devices
from grokking.errors import UserError
from grokking.storage.results import Results


class Check(NamedTuple):
    overrides: str
    way: str = "compiled, stacked, graph"
    allowed: float | None = 0.05  # Of the weights' movement and of the defect. Dropout has other masks on a CPU.


class Timing(NamedTuple):
    overrides: str
    goal: int
    warm_up: str = ""


CHECKS = {
    "Geometry, default probes": Check("probe=[trajectory,defect,fourier] probe_every=20"),
    "Full batch, penalty, Grokfast": Check("setup=fourier intervention=[fourier,grokfast] schedule=cosine"),
    "A buffer, epochs, bfloat16": Check("setup=power model.layers=1 precision=bf16 optimizer=sgd", allowed=0.15),
    "Dropout": Check("model=mlp model.dropout=0.1", allowed=None),
    "An eigensolver": Check("model=mlp intervention=spectral", "compiled, stacked"),
    "Uncompiled": Check("compile=false", "stacked, graph"),
    "The plain step": Check("fuse=false compile=false", "plain"),
}
BRIEFLY = "seed=0,1 steps=20 eval_every=10 compile=true probe=trajectory logger=none"
SWEEP = "op=add,sub,mul,x2_y2,x2_xy_y2,x3_xy seed=range(18) steps=7500"
TIMINGS = {
    "108 probed runs, float32": Timing(SWEEP, 100),
    "108 probed runs, tf32": Timing(f"{SWEEP} precision=tf32", 150, "probe=[]"),  # It measures as the first does.
    "One probed run, float32": Timing("", 20),
}
WARM_UP = "steps=300 compile=true logger=none"
TOY = "p=17 model.width=8 model.hidden=16 batch_size=16 compile=false hydra.launcher.workers=0 seed=0 steps=20"
LOGS = Path("build/gpu-check")
_SHARE_FOR_COMPILING = 0.5


class FailedError(Exception):
    pass


class Machine:
    """Runs commands until a deadline."""

    def __init__(self, device: str, toy: bool) -> None:
        self.device, self.toy = device, toy
        self.deadline, self.failed = 0.0, False
        self.environment = {"WANDB_MODE": "offline"}

    def python(self, title: str, *arguments: str) -> tuple[float, str]:
        """The seconds that a command takes, and what it prints."""
        LOGS.mkdir(parents=True, exist_ok=True)
        log, began = LOGS / f"{re.sub(r'[^a-z0-9]+', '-', title.lower())}.log", time.monotonic()
        if began >= self.deadline:
            raise FailedError("no time was left")
        with log.open("w") as file:
            command, environment = [sys.executable, *arguments], os.environ | self.environment
            process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)
            try:
                status = process.wait(self.deadline - began)
            except subprocess.TimeoutExpired:
                raise FailedError(f"out of time after {time.monotonic() - began:.0f} s; see {log}") from None
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # With its workers and compilers.
                    process.wait()
        if status:
            raise FailedError(f"status {status}; see {log}")
        return time.monotonic() - began, log.read_text()

    @contextmanager
    def train(self, title: str, overrides: str) -> Iterator[tuple[float, Results]]:
        """Of two values of a key, the later counts."""
        words = f"device={self.device} {overrides} {TOY * self.toy}".split()
        values = dict(word.split("=", 1) for word in words)
        if values["device"] == "cpu" and values.get("precision") == "tf32":
            del values["precision"]
        with tempfile.TemporaryDirectory() as out:
            seconds, _ = self.python(title, "-m", "grokking.train", "-m", *map("=".join, values.items()), f"out={out}")
            yield seconds, grokking.load(out)

    def stock(self) -> tuple[float, float]:
        """The seconds to start, and for each step of a probed run."""
        steps, script = 100 if self.toy else 1000, str(Path(__file__).with_name("stock.py"))
        with tempfile.TemporaryDirectory() as out:
            options = ["--ops", "add", "--steps", str(steps), "--probes", "--device", self.device, "--out", out]
            whole, printed = self.python("stock", script, *options)
        if not (numbers := re.findall(r"(?m)^\d+\.\d+$", printed)):
            raise FailedError(f"stock.py printed no time; see {LOGS}")
        return whole - float(numbers[-1]), float(numbers[-1]) / steps

    def failure(self, error: Exception) -> str:
        self.failed = True
        return f"**FAILED**: {error if isinstance(error, FailedError) else repr(error)}"


def way(results: Results) -> tuple[str, list[str]]:
    """The levels of the fast path that all runs kept, and why others were lost."""
    each = [(folder.summary() or {})["arithmetic"] for folder in results.folders.values()]
    kept = [level for level in ("compiled", "stacked", "graph") if all(one.get(level) for one in each)]
    reasons = dict.fromkeys(line for one in each for line in one.get("fallbacks", []))
    return ", ".join(kept) or ("in turn" if each[0]["fused"] else "plain"), list(reasons)


def difference(ours: Results, theirs: Results) -> float:
    """The greatest, as a share: of how the weights have moved, and of the defect."""
    shares = []
    for name, folder in theirs.folders.items():
        found, expected = (
            torch.cat([(value[-1] - value[0]).flatten() for key, value in sorted(snapshots.items()) if key != "step"])
            for snapshots in (ours.folders[name].read("trajectory"), folder.read("trajectory"))
        )
        shares.append(float((found - expected).norm() / expected.norm()))
    if "defect" in theirs.metrics:
        shares += list((ours.metrics.defect / theirs.metrics.defect - 1)[theirs.metrics.defect.notna()].abs())
    return float(torch.tensor(shares).max())


def check(machine: Machine, title: str) -> str:
    case, cells = CHECKS[title], ["", ""]
    try:
        with machine.train(title, f"{BRIEFLY} {case.overrides}") as (_, ours):
            cells[0], reasons = way(ours)
            if case.allowed:
                on_cpu = f"{BRIEFLY} {case.overrides} device=cpu compile=false hydra.launcher.workers=0"
                with machine.train(f"{title} on the CPU", on_cpu) as (_, theirs):
                    cells[1] = f"{(share := difference(ours, theirs)):.1e}"
                if not share <= case.allowed:
                    raise FailedError(f"more than {case.allowed} off")
        if not machine.toy and (cells[0] != case.way or any("Measuring" in line for line in reasons)):
            raise FailedError(f"expected {case.way}. {' '.join(reasons)}")
        verdict = "ok"
    except Exception as error:
        verdict = machine.failure(error)
    return row(title, *cells, verdict)


def warm_up(machine: Machine, title: str, overrides: str) -> str:
    """Fills the compile cache."""
    timing = TIMINGS[title]
    try:
        with machine.train(f"{title} warm-up", f"{timing.overrides} {overrides} {WARM_UP} {timing.warm_up}") as done:
            return f"{done[0]:.0f} s"
    except Exception as error:
        return machine.failure(error)


def timed(machine: Machine, title: str, overrides: str, stock: tuple[float, float], warmed: str) -> str:
    timing = TIMINGS[title]
    try:
        with machine.train(title, f"{timing.overrides} {overrides}") as (seconds, results):
            runs, (kept, reasons) = results.runs, way(results)
    except Exception as error:
        return row(title, warmed, machine.failure(error), *[""] * 6)
    in_turn = stock[0] + stock[1] * runs.steps.sum()
    goal = f"{timing.goal}x, {'met' if in_turn / seconds >= timing.goal else 'missed'}"
    times = f"{seconds:.1f} s", f"{runs.seconds.sum():.1f} s", f"{in_turn:,.0f} s", f"**{in_turn / seconds:.1f}x**"
    grokked = f"{(runs.status == 'grokked').sum()}/{len(runs)}"
    return row(title, warmed, *times, goal, grokked, " ".join([f"{kept}.", *reasons]))


def row(*cells: str) -> str:
    return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |"


def heading(*cells: str) -> None:
    print(f"\n{row(*cells)}\n{row(*['---'] * len(cells))}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    began, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["checks", "times"])
    parser.add_argument("--minutes", type=float, default=9.5, help="what is unfinished by then is stopped")
    parser.add_argument("--rehearse", action="store_true", help="at toy size on the CPU, to try this script")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE")
    options = parser.parse_args(arguments)
    if wrong := [word for word in options.overrides if "=" not in word or " " in word]:
        parser.error(f"{wrong[0]} is not of the form key=value")
    try:
        machine = Machine("cpu" if options.rehearse else devices("cuda")[0], options.rehearse)
    except UserError as error:
        print(f"There is no GPU to check, so nothing was run. {str(error).removesuffix(' Did you mean cpu?')}")
        return 1
    name = "A rehearsal, whose times mean nothing" if machine.toy else torch.cuda.get_device_name(machine.device)
    print(f"{name}; {cores()} cores; torch {torch.__version__}. Compiling comes first, and takes minutes.", flush=True)
    checks = [] if options.only == "times" else list(CHECKS)
    timings, overrides = [] if options.only == "checks" else list(TIMINGS), " ".join(options.overrides)

    machine.deadline = began + 60 * options.minutes * (_SHARE_FOR_COMPILING if timings else 1)
    machine.environment["TORCHINDUCTOR_COMPILE_THREADS"] = "3"  # Each command would start one for every core.
    with ThreadPoolExecutor(1 if machine.toy else cores()) as pool:
        warmed = pool.map(lambda title: warm_up(machine, title, overrides), timings)
        if checks:
            heading("Check", "Computed", "Difference from the CPU", "Result")
        for line in pool.map(lambda title: check(machine, title), checks):
            print(line, flush=True)
    del machine.environment["TORCHINDUCTOR_COMPILE_THREADS"]

    machine.deadline = began + 60 * options.minutes
    if timings:
        try:
            stock = machine.stock()
        except FailedError as error:
            print(f"\nStock PyTorch {machine.failure(error)}")
            stock = torch.nan, torch.nan
        print(f"\nStock PyTorch takes {1000 * stock[1]:.1f} ms a probed step, and its time is extrapolated from that.")
        heading("Work", "Warm-up", "Command", "Training", "Stock, in turn", "Ratio", "Goal", "Grokked", "Computed")
        for title, seconds in zip(timings, warmed, strict=True):
            print(timed(machine, title, overrides, stock, seconds), flush=True)
    print(f"\n{'FAILED' if machine.failed else 'Done'} after {(time.monotonic() - began) / 60:.1f} minutes.")
    return int(machine.failed)


if __name__ == "__main__":
    sys.exit(main())
