"""Commands with an empty compile cache: the choice to compile, its cost, and the estimates of the time.

python benchmarks/cold.py [choice] [compiling] [estimates]
"""

import os
import re
import subprocess
import sys
import tempfile
import time

from speed import empty_caches, ours

SMALL = "p=23 model.width=32 model.hidden=64 batch_size=64 early_stop=false"
TINY = "setup=fourier model.hidden=64 train_frac=0.5"
SWEEPS = {
    "Four small shapes, 2,500 steps": f"{TINY} p=23,31 model.width=32,48 steps=2500",
    "24 small runs, 2,500 steps": f"{SMALL} train_frac=0.3,0.5,0.7 seed=range(8) steps=2500 probe=[]",
    "One geometry run, 500 steps": "steps=500",
    "Two Fourier runs at p = 47, 3,000 steps": "setup=fourier p=47 op=add,sub steps=3000",
    "Parity, six seeds, 2,000 steps": "setup=parity seed=range(6) steps=2000 early_stop=false",
}
MODELS = {"geometry": "setup=geometry", "fourier": "setup=fourier", "an MLP": "model=mlp"}
ESTIMATED = {
    "Four geometry runs": "op=add,sub,mul,x2_y2",
    "Eight small runs, 5,000 steps": f"{SMALL} seed=range(8) steps=5000",
    "Dyck, 300 steps": "task=dyck steps=300",
    "RMSprop, 1,000 steps": "p=53 optimizer._target_=torch.optim.RMSprop steps=1000",
}
TIME = r"([\d.]+) (s|min|h)\b"
UNITS = {"s": 1, "min": 60, "h": 3600}


def choice() -> None:
    print("| Sweep | Default | `compile=true` | `compile=false` | Default over the better |\n" + "| --- " * 5 + "|")
    for title, overrides in SWEEPS.items():
        times = []
        for wanted in ("null", "true", "false"):
            with empty_caches() as caches:
                times.append(ours([*overrides.split(), f"compile={wanted}"], **caches)[0])
        print(f"| {title} | {' | '.join(f'{t:.0f} s' for t in times)} | {times[0] / min(times[1:]):.2f} |", flush=True)


def compiling() -> None:
    """What a command of one step takes longer than it does the second time."""
    print("| Model | One run | Two runs | Then another `train_frac` and operation |\n" + "| --- " * 4 + "|")
    for title, model in MODELS.items():
        extra = []
        for seeds in ("0", "0,1"):
            with empty_caches() as caches:
                command = [model, "steps=1", "compile=true", f"seed={seeds}"]
                cold, warm = (ours(command, **caches)[0] for _ in range(2))
                other = ours([*command, "train_frac=0.41", "op=div"], **caches)[0]
            extra.append(cold - warm)
        print(f"| {title} | {extra[0]:.0f} s | {extra[1]:.0f} s | {other - warm:.1f} s |", flush=True)


def estimates() -> None:
    """The announcement, with what it adds for compiling, and the display's readings until the last five seconds."""
    print("| Sweep | Took | Announced | Time left, said over true |\n" + "| --- " * 4 + "|")
    for title, overrides in ESTIMATED.items():
        with empty_caches() as caches, tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "grokking.train", "-m", *overrides.split(), f"out={out}", "logger=none"]
            environment = os.environ | caches | {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "300"}
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
                lines = [(time.monotonic(), line) for line in process.stdout or ()]
        began, first = next((at, line) for at, line in lines if "roughly" in line)
        end, announced = lines[-1][0], _seconds(f"roughly {TIME}", first) + _seconds(f"and {TIME} more", first)
        ratios = [left / (end - at) for at, line in lines if (left := _seconds(f"about {TIME}", line)) and end - at > 5]
        print(
            f"| {title} | {end - began:.0f} s | {announced:.0f} s | {min(ratios):.1f} to {max(ratios):.1f} |",
            flush=True,
        )


def _seconds(pattern: str, line: str) -> float:
    return float(found[1]) * UNITS[found[2]] if (found := re.search(pattern, line)) else 0


if __name__ == "__main__":
    for table in (choice, compiling, estimates):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
            print()
