"""Time, peak memory and disk as the number of jobs and the length of a run grow, under `ulimit -n 256`.

    python benchmarks/scale.py

Memory is the proportional set size of the launcher and everything that it starts.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import grokking

SMALL = [
    "p=23",
    "model.width=16",
    "model.hidden=32",
    "batch_size=64",
    "probe.defect.samples=1",
    "probe.defect.batch_size=64",
]
LENGTH = ["early_stop=false", "analysis=pca", "compile=true"]
CASES = {
    "100 jobs of 5 steps": ["seed=range(100)", "steps=5"],
    "1,000 jobs of 5 steps": ["seed=range(1000)", "steps=5"],
    "One run of 1 step, to fill the compile cache": [*LENGTH, "steps=1"],
    "One run of 4,000 steps, with PCA": [*LENGTH, "steps=4000"],
    "One run of 40,000 steps, with PCA": [*LENGTH, "steps=40000"],
}


def memory(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    return 0


def measure(overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as out:
        began, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "grokking.train", "-m", *SMALL, *overrides, f"out={out}"]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"WANDB_MODE": "offline"})
        while process.poll() is None:
            peak = max(peak, memory(process))
            time.sleep(0.5)
        if process.returncode:
            sys.exit(f"{command} failed.")
        seconds, disk = time.perf_counter() - began, sum(path.lstat().st_size for path in Path(out).rglob("*"))
        began = time.perf_counter()
        records = len(grokking.load(out).metrics)
        loading = time.perf_counter() - began
    return f"{seconds:.0f} s | {peak / 1e9:.2f} GB | {disk / 1e6:.1f} MB | {records:,} | {loading:.2f} s"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    grokking.load(Path(__file__).parent)  # Imports pandas, which is not what is timed.
    print("| Work | Time | Peak memory | Disk | Records | `grokking.load` |\n" + "| --- " * 6 + "|")
    for title, overrides in CASES.items():
        print(f"| {title} | {measure(overrides)} |", flush=True)
