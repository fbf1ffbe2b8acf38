"""The sweep's one progress display. It reads the run folders, so it works wherever the workers are."""

import contextlib
import html
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from grokking.multirun.execution.scheduler import Scheduler
from grokking.multirun.execution.terminal import in_notebook
from grokking.multirun.planning import cost, lengths
from grokking.multirun.planning.jobs import Job
from grokking.storage import early_warning, events

_LINE_SECONDS = 30  # Between plain lines, where the output is not a terminal.
_START_SECONDS = 2
_PRIOR_SECONDS = 1  # The weight of the planned rate against the observed one.


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def estimate(jobs: list[Job], workers: int, on_gpu: bool) -> str:
    """From the work in the models alone."""
    likely, most = (_START_SECONDS + cost.sweep_seconds(jobs, workers, on_gpu, whole) for whole in (False, True))
    compiling = cost.compiling_seconds(jobs, workers, on_gpu)
    first = f", and {duration(compiling)} more if it has yet to be compiled" * (compiling > likely / 10)
    if 2 * cost.likely_seconds(list(filter(lengths.is_open_ended, jobs)), on_gpu) > cost.likely_seconds(jobs, on_gpu):
        return f"roughly {duration(most)} if none groks{first}"
    worst = f", or {duration(most)} if none groks" * (most > 1.5 * likely)
    return f"roughly {duration(likely)}{worst}{first}"


class _Standing(NamedTuple):
    step: int
    end: int  # At the latest.
    grokked: bool
    words: str


class _Gauge:
    """Weighs each job's steps by their cost, and learns the rate from the work seen so far."""

    def __init__(self, jobs: list[Job], scheduler: Scheduler) -> None:
        self.jobs, self.scheduler = jobs, scheduler
        self.seen: dict[Job, tuple[int, _Standing]] = {}  # With the size of its records.
        self.first = {job: self._look(job).step for job in jobs}
        self.latest, self.worked, self.spent = (time.monotonic(), 0.0), 0.0, 0.0

    def _look(self, job: Job) -> _Standing:
        config, path = job.config, job.folder.path / "metrics.csv"
        size = path.stat().st_size if path.exists() else 0
        if job not in self.seen or self.seen[job][0] != size:
            try:
                found = events.of(records := job.folder.records(), config)
            except (ValueError, TypeError, KeyError, OSError):
                found = events.of(records := [], config)
            step = int(records[-1]["step"]) if records else 0
            state = [f"step {step:,}", *(f"test accuracy {a:.0%}" for _, a in events.curve(records[-1:], "test_acc"))]
            state += filter(None, [early_warning.outlook(records, found)])
            end = events.last_step(job.budgets, found)
            self.seen[job] = size, _Standing(step, end, found["t_stop"] is not None, ", ".join(state))
        return self.seen[job][1]

    def read(self) -> tuple[float, str]:
        """The share of the work that is done, and a line about it."""
        scheduler, pool = self.scheduler, self.scheduler.pool
        over, done, left, most, training = {*scheduler.finished, *scheduler.failed}, 0.0, [], [], []
        standing, unknown = {job: self._look(job) for job in self.jobs}, 0.0
        guesses = lengths.from_kin(
            self.jobs, {job: at.end for job, at in standing.items() if at.grokked or at.step >= at.end}
        )
        for job, (step, end, _, words) in standing.items():
            guess = min(end, max(guesses.get(job) or end, int(1.25 * step) + job.config.tail))
            first, now, likely, last = (cost.seconds(job, n, pool.on_gpu) for n in (self.first[job], step, guess, end))
            done += max(now - first, 0)
            if job not in over:
                left.append(max(likely - now, 0))
                most.append(max(last - now, 0))
                unknown += left[-1] * (guesses.get(job, end) is None)
                training += [words] * (step > self.first[job])
        parts = [f"{len(over.intersection(self.jobs))}/{len(self.jobs)} runs", *training[:1]]
        if rate := self._rate(done, busy := min(len(pool.devices), max(len(left), 1))):
            likely, last = (max(sum(each) / busy, *each, 0) / rate for each in (left, most))
            if 2 * unknown > sum(left):
                parts.append(f"about {duration(last)} left if no more grok")
            else:
                worst = f", or {duration(last)} if no more grok" * (last > 2 * likely)
                parts.append(f"about {duration(likely)} left{worst}")
        elif not (over or done):
            parts.append("starting")
        return done / max(done + sum(left), 1e-9), " · ".join(parts)

    def _rate(self, done: float, busy: int) -> float | None:
        """The work that a worker does in a second. Start-up and compilation say nothing of it, so it is 1 at first."""
        now, (then, before) = time.monotonic(), self.latest
        if not done:
            return None
        if done > before:  # Between two records nothing is known.
            self.latest = now, done
            if before:
                self.worked, self.spent = self.worked + done - before, self.spent + (now - then) * busy
        return (self.worked / self.spent) ** (self.spent / (self.spent + _PRIOR_SECONDS)) if self.spent else 1.0


class _CellBar:
    """One output of a notebook's cell, which is redrawn in place."""

    def __init__(self) -> None:
        self.output = sys.modules["IPython.display"].display({"text/plain": "starting"}, raw=True, display_id=True)

    def show(self, share: float, line: str) -> None:
        bar = f'<progress value="{share:.3f}"></progress> {html.escape(line)}'
        self.output.update({"text/plain": line, "text/html": bar}, raw=True)

    def close(self) -> None:
        self.output.update({"text/plain": ""}, raw=True)


@contextlib.contextmanager
def display(jobs: list[Job], scheduler: Scheduler, console: Console) -> Iterator[None]:
    gauge, stop = _Gauge(jobs, scheduler), threading.Event()
    bar = Progress(BarColumn(20), TextColumn("{task.description}"), console=console, transient=True, auto_refresh=False)
    task = bar.add_task("", total=1)
    cell = _CellBar() if jobs and in_notebook() else None

    def refresh() -> None:
        while not stop.wait(max(1, len(jobs) / 200) if cell or console.is_terminal else _LINE_SECONDS):
            share, line = gauge.read()
            if cell:
                cell.show(share, line)
            elif console.is_terminal:
                bar.update(task, completed=share, description=line, refresh=True)
            else:
                console.print(line)

    thread = threading.Thread(target=refresh, daemon=True)
    with bar if console.is_terminal else contextlib.closing(cell) if cell else contextlib.nullcontext():
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
