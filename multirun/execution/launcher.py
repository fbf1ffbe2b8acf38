"""Run a sweep from start to end."""

import contextlib
import functools
import re
import signal
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from grokking.config import Node, targets
from grokking.errors import UserError
from grokking.multirun.execution import display
from grokking.multirun.execution.pools import Pool
from grokking.multirun.execution.scheduler import Scheduler, is_trained
from grokking.multirun.planning import resources
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.plan import Planner
from grokking.multirun.planning.request import Request
from grokking.multirun.report import overview
from grokking.multirun.tracking import feed
from grokking.storage.identity import digest
from grokking.storage.results import Results


class _Stopped(SystemExit):
    """A signal asked the sweep to stop."""


@dataclass
class Sweep:
    """How a request ended."""

    status: int  # 1 if any job failed, and 128 plus the signal's number if one stopped it.
    jobs: list[Job]  # One for each config of the request. Configs that are one run have the same job.
    failed: dict[Job, str]
    results: Results  # Of this request alone, within its budgets, under the jobs' names.


def launch(request: Request) -> Sweep:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # A log file has no edge to wrap the table at.
    say = functools.cache(console.print)  # Each message once.
    pool, planner = _build_pool(request.launcher), Planner()
    asked = [planner.add(config) for config in request.configs]
    jobs = list(planner.jobs.values())
    config, out = jobs[0].config, jobs[0].folder.path.parent
    pool.open(config.device, jobs)
    if not pool.on_gpu and any(job.config.precision == "tf32" for job in jobs):
        raise UserError("precision=tf32 needs an NVIDIA GPU. On a CPU, use fp32 or bf16.")
    feed.check(jobs)
    to_train = _to_train(jobs)
    if to_train:
        resources.check_disk(to_train, out)
        _check_writable(out)
    say(_announcement(jobs, to_train, pool))

    name = sweep_name(request, jobs)
    scheduler = Scheduler(jobs, pool, say)
    loggers = feed.Feed(jobs, scheduler, name, say)
    try:
        with _stopping_on_signals(), display.display(to_train, scheduler, console), contextlib.closing(pool):
            scheduler.run()
    except _Stopped as stop:
        loggers.close(wait=False)
        say("Stopped, with checkpoints saved. The same command goes on from there.")
        return Sweep(int(stop.code or 1), asked, scheduler.failed, Results.read(out, []))

    results = Results.read(out, [job.folder for job in jobs if (job.folder.path / "summary.json").exists()])
    if len(results.metrics):
        console.print(overview.table(results), soft_wrap=False)
        figure = out / "figures" / f"{name}.png"
        try:
            overview.draw(results, figure)
            say(f"Figure: {figure}")
        except OSError as error:
            say(f"The figure cannot be written: {error}")
        say(f"Runs: {out}")
    loggers.close()
    for job, reason in scheduler.failed.items():
        Console(stderr=True, highlight=False, markup=False, soft_wrap=True).print(f"Failed: {job.name}: {reason}")
    return Sweep(int(bool(scheduler.failed)), asked, scheduler.failed, results)


def sweep_name(request: Request, jobs: list[Job]) -> str:
    named = re.sub(r"[^\w+-]", "_", "+".join(request.experiments))[:100]
    return named or f"sweep-{digest(sorted(job.name for job in jobs), 8)}"


def _build_pool(node: Node) -> Pool:
    if node["_target_"].endswith(".BasicLauncher"):
        node = node | {"_target_": "grokking.multirun.execution.pools.Pool"}
    pool = targets.build(targets.complete(node, "launcher", "hydra.launcher"), "launcher")
    if not isinstance(pool, Pool):
        raise UserError(f"The launcher {node['_target_']} cannot fuse jobs. Use hydra/launcher=fused or slurm.")
    return pool


def _to_train(jobs: list[Job]) -> list[Job]:
    """Jobs come after those that they need."""
    pending: dict[Job, None] = {}
    for job in jobs:
        if any(source in pending for source in job.needs.values()) or not is_trained(job):
            pending[job] = None
    return list(pending)


def _check_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"out={out} cannot be written to: {error.strerror}.") from None


def _announcement(jobs: list[Job], to_train: list[Job], pool: Pool) -> str:
    def counted(n: int, noun: str) -> str:
        return f"{n:,} {noun}{'s' * (n != 1)}"

    if not to_train:
        return f"{counted(len(jobs), 'run')}, already finished."
    likely, most = (display.estimate(to_train, len(pool.devices), pool.on_gpu, whole) for whole in (False, True))
    skipped = f" ({len(jobs) - len(to_train):,} more already finished)" * (len(to_train) < len(jobs))
    groups = counted(len({job.group for job in to_train}), "fused group")
    workers = counted(min(len(pool.devices), len(to_train)), "GPU" if pool.on_gpu else "core")
    worst = f", or {display.duration(most)} if none groks" * (most > 1.5 * likely)
    runs = counted(len(to_train), "run")
    return f"{runs}{skipped} in {groups} on {workers}: roughly {display.duration(likely)}{worst}."


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        for each in before:  # A second Ctrl-C must not cut the saving short.
            signal.signal(each, signal.SIG_IGN)
        raise _Stopped(128 + number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
