"""How long 1,000 runs take to load, to report, and to open in Chromium.

    python benchmarks/report.py [OUT]

The runs are made up: 10 rates, 10 decays and 10 seeds, with up to 500 records of 14 columns each. A page is open once
it has drawn its curves, and its CPU time is that of all the browser's processes.
Given OUT, the runs and the report are kept there.
"""

import contextlib
import itertools
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import grokking
from grokking.config import Config
from grokking.multirun.planning.jobs import complete
from grokking.multirun.plugins.compose import compose
from grokking.multirun.report.build import Report
from grokking.storage import events
from grokking.storage.folder import Folder
from grokking.storage.identity import run_name

OTHERS = ["margin", "update_norm", "loss_spike", "defect", "defect_p25", "defect_p75", "grad_norm", "weight_norm"]


def invent(out: Path, config: Config, rng: np.random.Generator) -> None:
    steps = np.array([step for step in range(0, config.steps + 1, 100) if events.is_record(step, 100)])
    fits = 0.4 / config.lr * rng.lognormal(0, 0.1)
    groks = fits + 2.5 / (config.lr * config.wd) * rng.lognormal(0, 0.2)
    columns = {"step": steps[steps <= 1.4 * groks + config.tail]}
    count = len(columns["step"])
    for split, at in ("train", fits), ("test", groks):
        wrong = 1 / (1 + (columns["step"] / at) ** 12)
        columns[f"{split}_loss"] = (4.6 * wrong + 1e-3) * rng.lognormal(0, 0.1, count)
        columns[f"{split}_acc"] = (1 - wrong + rng.normal(0, 0.002, count)).clip(0, 1)
    columns |= {name: np.exp(rng.normal(0, 0.05, count).cumsum()) for name in [*OTHERS, "fourier_energy"]}
    history = [
        dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    found, folder = events.of(history, config), Folder(out / run_name(config))
    summary = {"status": events.status(found, False), "steps": history[-1]["step"], "seconds": 60, "setup_seconds": 0}
    folder.write_summary(summary | found | {"config": config.model_dump()})
    folder.write_metrics(history)


def timed(title: str, work: Callable[[], object]) -> None:
    began, used = time.perf_counter(), time.process_time()
    work()
    print(f"| {title} | {time.perf_counter() - began:.1f} s | {time.process_time() - used:.1f} s |", flush=True)


def browser_seconds() -> dict[int, float]:
    found = {}
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[child.pid] = sum(child.cpu_times()[:2])
    return found


def open_page(path: Path, repeats: int = 5) -> None:
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(repeats):
            page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
            began, used = time.perf_counter(), browser_seconds()
            page.goto(path.as_uri(), wait_until="commit")
            page.wait_for_selector(".curves .chart[data-drawn]")
            wall = time.perf_counter() - began
            times.append((wall, sum(seconds - used.get(pid, 0) for pid, seconds in browser_seconds().items())))
            page.close()
    wall, cpu = map(statistics.median, zip(*times, strict=True))
    print(
        f"| Opening the page of {path.stat().st_size / 1e6:.1f} MB, median of {repeats} | {wall:.1f} s | {cpu:.1f} s |"
    )


def main(out: Path) -> None:
    base, rng = complete(compose(["steps=100000"]).configs[0]), np.random.default_rng(0)
    rates, decays = np.geomspace(1e-4, 1e-2, 10).round(5), np.geomspace(0.01, 3, 10).round(3)
    for lr, wd, seed in itertools.product(rates.tolist(), decays.tolist(), range(10)) if not any(out.iterdir()) else ():
        invent(out, base.replace(lr=lr, wd=wd, seed=seed), rng)
    print("| Work | Time | CPU time |\n| --- | --- | --- |")
    timed(f"`grokking.load`, of {len(grokking.load(out).metrics):,} records", lambda: grokking.load(out))
    timed("Building the report, with its PDF and CSV files", lambda: Report(out, []).write())
    open_page(out / "report.html")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()).mkdir(exist_ok=True)
        main(folder)
