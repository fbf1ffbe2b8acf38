"""The plain step beside a bare PyTorch loop, in CPU time on one thread. Prints the table of docs/performance.md.

    python benchmarks/plain.py [--rows NAME,...] [--turns 12]

Our side is a real job in Lightning's Trainer. At each of its pauses, the bare loop takes as many steps with a copy of
the same module, PyTorch's optimiser, and the same batch size and clipping. Neither side evaluates.
"""

import argparse
import contextlib
import copy
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from grokking.callbacks import Probe
from grokking.multirun.execution.launcher import launch
from grokking.multirun.plugins.compose import compose
from grokking.training.population import MOST_STEPS_WITHOUT_PAUSE as TURN
from grokking.training.population import Population
from grokking.training.run import Run

IMAGES = ["task=arrays", "task.path={folder}/images.npz", "model.norm=batch", "model.layers=2", "batch_size=200"]
TINY = ["model=mlp", "p=23", "model.width=16", "model.hidden=32", "batch_size=64"]
ROWS = {
    "geometry": ("The geometry model", []),
    "fourier": ("The Fourier model", ["setup=fourier"]),
    "mlp": ("An MLP on 784 features, with batch norm", IMAGES),
    "mlp-torch": ("The same with `torch.optim.AdamW` on both sides", [*IMAGES, "optimizer._target_=torch.optim.AdamW"]),
    "tiny": ("A tiny MLP", TINY),
}
turns: list[tuple[float, float]] = []  # Seconds for a step: ours, and the bare loop's.


def bare_loop(run: Run) -> Callable[[], None]:
    config, model, size = run.config, copy.deepcopy(run.network.model).train(), run.task.train_size
    x, y = run.task.tokens[:size], run.task.labels[:size]
    optimizer = torch.optim.AdamW(model.parameters(), config.lr, (0.9, 0.98), weight_decay=config.wd)

    @torch.enable_grad()
    def turn() -> None:
        for _ in range(TURN):
            batch = torch.randint(size, (config.batch_size,)) if config.batch_size else slice(None)
            optimizer.zero_grad()
            F.cross_entropy(model(x[batch]), y[batch]).backward()
            if config.clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip)
            optimizer.step()

    return turn


class TakesTurns(Probe):
    resumed = 0.0

    def observe(self, population: Population) -> None:
        paused = time.thread_time()
        if not population.step:
            self.bare = bare_loop(population.live[0])
        elif not population.opened:
            self.bare()
            turns.append(((paused - self.resumed) / TURN, (time.thread_time() - paused) / TURN))
        self.resumed = time.thread_time()


def measure(overrides: list[str], count: int) -> str:
    turns.clear()
    steps = (count + 2) * TURN  # The first turn warms up, and the last ends in a record.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        chance = np.random.default_rng(0)
        np.savez(
            Path(folder, "images.npz"), x=chance.integers(256, size=(2000, 784), dtype=np.uint8), y=np.arange(2000) % 10
        )
        command = [f"steps={steps}", f"eval_every={steps}", "fuse=false", "device=cpu", "logger=none", f"out={folder}"]
        command += ["hydra.launcher.workers=0", "probe=[]", f"+probe.turns._target_={__name__}.TakesTurns"]
        if launch(compose([*command, *(line.format(folder=folder) for line in overrides)])).status:
            raise SystemExit(f"{overrides} failed.")
    ours, bare = (1000 * statistics.median(side) for side in zip(*turns[1:], strict=True))
    return f"{ours:.2f} ms | {bare:.2f} ms | {statistics.median(a / b for a, b in turns[1:]) - 1:+.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--turns", type=int, default=12)
    options = parser.parse_args()
    print("| Model | The plain step | A bare loop | Difference |\n" + "| --- " * 4 + "|")
    for name in options.rows.split(","):
        print(f"| {ROWS[name][0]} | {measure(ROWS[name][1], options.turns)} |", flush=True)
