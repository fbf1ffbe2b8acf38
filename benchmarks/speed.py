"""Whole commands beside a stock PyTorch loop doing the same work. Prints the table of docs/performance.md.

    python benchmarks/speed.py [--rows NAME,...] [--sample STEPS] [--cold]

Our side is the command line, with start-up, W&B and the closing figure. gpu.py does the like on a GPU.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

import grokking
from grokking.backend.devices import cores

FOUR = "op=add,sub,mul,x2_y2"
ROWS = {
    "sweep": ("Four geometry runs, default probes", [FOUR]),
    "sweep-bare": ("Four geometry runs, no probes", [FOUR, "probe=[]"]),
    "sweep-bf16": ("Four geometry runs, default probes, in bfloat16", [FOUR, "precision=bf16"]),
    "one": ("One geometry run", []),
    "fourier": ("One Fourier run of 6,000 steps", ["setup=fourier", "wd=1", "steps=6000"]),
}


def timed(*arguments: str, expect: int = 0, **environment: str) -> tuple[float, str]:
    began = time.perf_counter()
    env = os.environ | {"WANDB_MODE": "offline"} | environment
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)
    if done.returncode != expect:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began, done.stdout


def ours(overrides: list[str], **environment: str) -> tuple[float, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as out:
        seconds, _ = timed("-m", "grokking.train", "-m", *overrides, f"out={out}", expect=0, **environment)
        return seconds, grokking.load(out).runs


def stock(runs: pd.DataFrame, processes: int, sample: int) -> float:
    """Seconds for the same runs. With `sample`, each process times that many steps, and the rest is extrapolated."""
    shares = [share for i in range(processes) if len(share := runs.iloc[i::processes])]

    def work(share: pd.DataFrame) -> float:
        jobs = share.head(1).assign(steps=sample) if sample else share
        options = ["--setup", jobs.setup.iloc[0], "--ops", ",".join(jobs.op)]
        options += ["--steps", ",".join(map(str, jobs.steps)), *["--probes"] * (jobs.probe.iloc[0] != "none")]
        threads = {"OMP_NUM_THREADS": "1"} if processes > 1 else {}
        with tempfile.TemporaryDirectory() as out:
            whole, inner = timed(str(Path(__file__).with_name("stock.py")), *options, "--out", out, expect=0, **threads)
        return whole + float(inner) * (share.steps.sum() / jobs.steps.sum() - 1)

    with ThreadPoolExecutor(processes) as pool:
        return max(pool.map(work, shares))


@contextlib.contextmanager
def empty_caches() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        yield {"GROKKING_CACHE": f"{folder}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch"}


def compare(title: str, overrides: list[str], sample: int, cold: bool) -> str:
    overrides = [*overrides, "device=cpu"]
    with empty_caches() as caches:
        first = ours(overrides if cold else [*overrides, "compile=true", "steps=1"], **caches)[0]
        seconds, runs = ours(overrides, **caches)
    in_turn, packed = stock(runs, 1, sample), stock(runs, cores(), sample) if len(runs) > 1 else None
    cells = [
        title,
        f"{seconds:.1f} s",
        f"{first:.0f} s" if cold else "",
        f"{in_turn:.0f} s" + " (extrapolated)" * bool(sample),
    ]
    cells += [f"**{in_turn / seconds:.1f}x**", f"{packed / seconds:.1f}x" if packed else ""]
    return f"| {' | '.join(cells)} |"


def launching() -> list[str]:
    toy = ["p=7", "model=mlp", "model.width=4", "model.hidden=8", "batch_size=8", "steps=1", "probe=[]"]
    lines = [
        f"| `--help` | {timed('-m', 'grokking.train', '--help')[0]:.2f} s |",
        f"| Refusing `lr=-1` | {timed('-m', 'grokking.train', 'lr=-1', expect=2)[0]:.2f} s |",
        f"| Refusing `model.width=-1` | {timed('-m', 'grokking.train', 'model.width=-1', expect=2)[0]:.2f} s |",
    ]
    for logger in ("none", "wandb"):
        seconds, _ = ours([*toy, "seed=range(1000)", f"logger={logger}"])
        lines.append(f"| 1,000 jobs of one step, `logger={logger}` | {seconds:.1f} ms a job |")
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", default=",".join([*ROWS, "launch"]), help="some of %(default)s")
    parser.add_argument("--sample", type=int, default=0, help="time this many stock steps, and extrapolate")
    parser.add_argument("--cold", action="store_true", help="also time the first run, with empty compile caches")
    options = parser.parse_args()
    print("| Work | Ours | Ours, cold | Stock, in turn | Ratio | Ratio to packed stock |\n" + "| --- " * 6 + "|")
    for name in options.rows.split(","):
        if name == "launch":
            print("\n| Work | Time |\n| --- | --- |", *launching(), sep="\n")
        else:
            print(compare(*ROWS[name], options.sample, options.cold), flush=True)
