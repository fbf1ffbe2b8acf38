"""Whole commands beside a stock PyTorch loop doing the same work. Prints the table of docs/performance.md.

    python benchmarks/speed.py [--rows NAME,...] [--sample STEPS] [--cold]

Our side is the command line, with start-up, W&B and the closing figure. With a GPU, its rows run too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import torch

import grokking
from grokking.backend.devices import cores

FOUR, SIX = "op=add,sub,mul,x2_y2", "op=add,sub,mul,x2_y2,x2_xy_y2,x3_xy"
CPU = {
    "sweep": ("CPU: four geometry runs, default probes", [FOUR]),
    "sweep-bare": ("CPU: four geometry runs, no probes", [FOUR, "probe=[]"]),
    "sweep-bf16": ("CPU: four geometry runs, default probes, in bfloat16", [FOUR, "precision=bf16"]),
    "one": ("CPU: one geometry run", []),
    "fourier": ("CPU: one Fourier run of 6,000 steps", ["setup=fourier", "steps=6000"]),
}
GPU = {
    "gpu-sweep": ("GPU: 108 geometry runs, default probes", [SIX, "seed=range(18)", "steps=7500"]),
    "gpu-one": ("GPU: one geometry run", []),
}
PAPER = "experiment=time,geo42,ctrl,proj,kick,geo,pca,phase,lr,slow,slow_pca"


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


def stock(runs: pd.DataFrame, device: str, processes: int, sample: int) -> float:
    """Seconds for the same runs. With `sample`, each process times that many steps, and the rest is extrapolated."""
    shares = [share for i in range(processes) if len(share := runs.iloc[i::processes])]

    def work(share: pd.DataFrame) -> float:
        jobs = share.head(1).assign(steps=sample) if sample else share
        options = ["--setup", jobs.setup.iloc[0], "--device", device, "--ops", ",".join(jobs.op)]
        options += ["--steps", ",".join(map(str, jobs.steps)), *["--probes"] * (jobs.probe.iloc[0] != "none")]
        threads = {"OMP_NUM_THREADS": "1"} if processes > 1 else {}
        with tempfile.TemporaryDirectory() as out:
            whole, inner = timed(str(Path(__file__).with_name("stock.py")), *options, "--out", out, expect=0, **threads)
        return whole + float(inner) * (share.steps.sum() / jobs.steps.sum() - 1)

    with ThreadPoolExecutor(processes) as pool:
        return max(pool.map(work, shares))


def compare(title: str, overrides: list[str], device: str, sample: int, cold: bool) -> str:
    overrides = [*overrides, f"device={device}"]
    with tempfile.TemporaryDirectory() as cache:
        caches = {"GROKKING_CACHE": f"{cache}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch"} if cold else {}
        first = ours(overrides, **caches)[0] if cold else None
        if not cold:  # The same shapes and precision as the real runs, ended as soon as the rule allows.
            ours([*overrides, "grok_acc=1e-9", "tail=0"])
        seconds, runs = ours(overrides, **caches)
    in_turn = stock(runs, device, 1, sample)
    packings = [cores()] if device == "cpu" else [4, 8, 16]
    packed = min(stock(runs, device, n, sample) for n in packings) if len(runs) > 1 else None
    cells = [
        title,
        f"{seconds:.1f} s",
        f"{first:.0f} s" if first else "",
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
    parser.add_argument("--rows", help=f"some of {', '.join([*CPU, *GPU, 'paper', 'launch'])}")
    parser.add_argument("--sample", type=int, default=0, help="time this many stock steps; on a GPU, 1,000 by default")
    parser.add_argument("--cold", action="store_true", help="also time the first run, with empty compile caches")
    options = parser.parse_args()
    rows = options.rows.split(",") if options.rows else [*CPU, "launch", *[*GPU, "paper"] * torch.cuda.is_available()]
    print("| Work | Ours | Ours, cold | Stock, in turn | Ratio | Ratio to packed stock |\n" + "| --- " * 6 + "|")
    for name in rows:
        if name in CPU:
            print(compare(*CPU[name], "cpu", options.sample, options.cold), flush=True)
        elif name in GPU:
            print(compare(*GPU[name], "cuda:0", options.sample or 1000, options.cold), flush=True)
    if {"launch", "paper"} & set(rows):
        print("\n| Work | Time |\n| --- | --- |")
    if "launch" in rows:
        print(*launching(), sep="\n")
    if "paper" in rows:
        print(f"| GPU: every grid of the geometry paper | {ours([PAPER, 'device=cuda:0'])[0] / 60:.1f} min |")
