"""The sweep's one progress display. It reads the run folders, so it works wherever the workers are."""

import contextlib
import statistics
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from grokking.multirun.execution.scheduler import Scheduler
from grokking.multirun.planning import resources
from grokking.multirun.planning.jobs import Job
from grokking.storage import events

_LINE_SECONDS = 30  # Between plain lines, where the output is not a terminal.


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def estimate(jobs: list[Job], workers: int, on_gpu: bool, whole_budget: bool = False) -> float:
    """Seconds, from the models' sizes alone."""
    each = [
        resources.seconds(job, job.config.steps if whole_budget else resources.likely_steps(job), on_gpu)
        for job in jobs
    ]
    return max(sum(each) / workers, *each)


class _Gauge:
    """Weighs each job's steps by their cost, and learns the rate from the work seen so far."""

    def __init__(self, jobs: list[Job], scheduler: Scheduler) -> None:
        self.jobs, self.scheduler = jobs, scheduler
        self.seen: dict[Job, tuple[int, int, int, float]] = {}  # File size, step, latest end, accuracy.
        self.first = {job: self._look(job)[0] for job in jobs}
        self.began: tuple[float, float] | None = None

    def _look(self, job: Job) -> tuple[int, int, float]:
        config, path = job.config, job.folder.path / "metrics.csv"
        size = path.stat().st_size if path.exists() else 0
        if job not in self.seen or self.seen[job][0] != size:
            try:
                records = job.folder.records()
                t_stop = events.of(records, config)["t_stop"]
            except (ValueError, TypeError, KeyError, OSError):
                records, t_stop = [], None
            step, accuracy = (
                int(records[-1]["step"]) if records else 0,
                (events.curve(records, "test_acc") or [(0, 0.0)])[-1][1],
            )
            self.seen[job] = size, step, events.last_step(job.budgets, t_stop), accuracy
        return self.seen[job][1:]

    def read(self) -> tuple[float, str]:
        """The share of the work that is done, and a line about it."""
        scheduler, pool = self.scheduler, self.scheduler.pool
        over, done, left, training = {*scheduler.finished, *scheduler.failed}, 0.0, [0.0], []
        # The guess at a run's length is corrected by how far off it was for those that have ended.
        ratios = [self._look(job)[0] / max(resources.likely_steps(job), 1) for job in self.jobs if job in over]
        correction = statistics.median(ratios or [1])
        for job in self.jobs:
            step, end, accuracy = self._look(job)
            guess = correction * resources.likely_steps(job)
            end = min(end, int(max(guess, 1.25 * step + job.config.tail)))
            cost = resources.step_seconds(job, pool.on_gpu)
            done += cost * max(step - self.first[job], 0)
            if job not in over:
                left.append(cost * max(end - step, 0))
                training += [f"step {step:,}, test accuracy {accuracy:.0%}"] * (step > self.first[job])
        if done and self.began is None:  # Start-up and compilation say nothing of the rate.
            self.began = time.monotonic(), done
        parts = [f"{len(over.intersection(self.jobs))}/{len(self.jobs)} runs", *training[:1]]
        if self.began and done > self.began[1]:
            busy = min(len(pool.devices), max(len(left) - 1, 1))
            rate = (done - self.began[1]) / (time.monotonic() - self.began[0]) / min(len(pool.devices), len(self.jobs))
            parts.append(f"about {duration(max(sum(left) / busy, *left) / rate)} left")
        elif not (over or done):
            parts.append("starting (a new model is compiled first)")
        return done / max(done + sum(left), 1e-9), " · ".join(parts)


@contextlib.contextmanager
def display(jobs: list[Job], scheduler: Scheduler, console: Console) -> Iterator[None]:
    gauge, stop = _Gauge(jobs, scheduler), threading.Event()
    bar = Progress(BarColumn(20), TextColumn("{task.description}"), console=console, transient=True, auto_refresh=False)
    task = bar.add_task("", total=1)

    def refresh() -> None:
        while not stop.wait(max(1, len(jobs) / 200) if console.is_terminal else _LINE_SECONDS):
            share, line = gauge.read()
            if console.is_terminal:
                bar.update(task, completed=share, description=line, refresh=True)
            else:
                console.print(line)

    thread = threading.Thread(target=refresh, daemon=True)
    with bar if console.is_terminal else contextlib.nullcontext():
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
