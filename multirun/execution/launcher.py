"""Run a sweep from start to end."""

import contextlib
import functools
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from grokking.backend import devices
from grokking.backend.process import training_process
from grokking.config import Node, targets
from grokking.errors import UserError
from grokking.multirun.execution import display, terminal
from grokking.multirun.execution.pools import Pool, stopping_signals
from grokking.multirun.execution.scheduler import Scheduler
from grokking.multirun.planning import cost, resources
from grokking.multirun.planning.jobs import Job, out_folder
from grokking.multirun.planning.plan import Planner
from grokking.multirun.planning.request import Request
from grokking.multirun.planning.staleness import Examiner
from grokking.multirun.report import closing_figure, overview
from grokking.multirun.tracking import feed
from grokking.storage import source_code
from grokking.storage.identity import digest
from grokking.storage.results import Results
from grokking.tasks import build


class _Stopped(SystemExit):
    """A signal asked the sweep to stop."""


@dataclass
class Sweep:
    """How a request ended."""

    status: int  # 1 if any job failed, and 128 plus the signal's number if one stopped it.
    jobs: list[Job]  # One for each config of the request. Configs that are one run have the same job.
    failed: dict[Job, str]
    results: Results  # Of this request alone, within its budgets, under the jobs' names.


def check(request: Request) -> None:
    """Raise what `launch` would refuse, without printing, writing or starting anything."""
    _prepare(request)


def launch(request: Request) -> Sweep:
    console, errors = terminal.console(), terminal.console(stderr=True)
    say = functools.cache(console.print)  # Each message once.
    pool, asked, planner = _prepare(request)
    jobs = list(planner.jobs.values())
    out, examiner = out_folder(jobs[0].config), Examiner()
    for line in (*planner.notes, *_notices(jobs, pool)):
        say(line)
    name, scheduler = sweep_name(request, jobs), Scheduler(jobs, pool, examiner, say, errors.print)
    with source_code.pinned():
        with training_process(say):
            to_train = _to_train(jobs, examiner, say)
        if to_train:
            resources.check_disk(to_train, out)
            _check_writable(out)
        say(_announcement(jobs, to_train, pool))
        loggers = feed.Feed(jobs, scheduler, name, say)
        try:
            with _stopping_on_signals(), display.display(to_train, scheduler, console), contextlib.closing(pool):
                scheduler.run()
        except _Stopped as stop:
            loggers.close(wait=False)
            say("Stopped, with checkpoints saved. The same command goes on from there.")
            return Sweep(int(stop.code or 1), asked, scheduler.failed, Results.read(out, {}))
    examiner.note_current(scheduler.finished)

    # A job that never began may have a stale run in its folder.
    finished, stored = set(scheduler.finished), [job for job in jobs if (job.folder.path / "summary.json").exists()]
    shown = [job for job in stored if job in finished or not examiner.notice(job, needs_known=False)]
    results = Results.read(out, {job.folder: job.budgets for job in shown})
    if len(results.metrics):
        console.print(overview.table(results), soft_wrap=False)
        figure = out / "figures" / f"{name}.png"
        try:
            closing_figure.draw(results, figure)
            say(f"Figure: {figure}")
        except OSError as error:
            say(f"The figure cannot be written: {error}")
        say(f"Runs: {out}")
    loggers.close()
    if failed := len(scheduler.failed):
        rest = " The rest were stopped, with checkpoints saved, as fail_fast asks." * scheduler.halted
        errors.print(f"{_counted(failed, 'job')} failed, as named above.{rest}")
    return Sweep(int(bool(failed)), asked, scheduler.failed, results)


def _prepare(request: Request) -> tuple[Pool, list[Job], Planner]:
    """The pool, each config's job, and the planner that has them all."""
    build.forget()
    pool, planner = _build_pool(request.launcher), Planner()
    asked = [planner.add(config) for config in request.configs]
    jobs = list(planner.jobs.values())
    pool.open(jobs[0].config.device, jobs)
    if not pool.on_gpu and any(job.config.precision == "tf32" for job in jobs):
        raise UserError("precision=tf32 needs an NVIDIA GPU. On a CPU, use fp32 or bf16.")
    if pool.devices[0] == "mps" and any(job.config.precision == "fp64" for job in jobs):
        raise UserError("device=mps has no float64.")
    cost.choose_compiled(jobs, len(pool.devices), pool.on_gpu)
    feed.check(jobs)
    return pool, asked, planner


def _notices(jobs: list[Job], pool: Pool) -> Iterator[str]:
    if pool.is_local and (notice := devices.notice(jobs[0].config.device)):
        yield notice
    for reason in dict.fromkeys(job.unfused for job in jobs if job.unfused and job.config.fuse is None):
        names = [job.name for job in jobs if job.unfused == reason]
        which = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
        yield f"Not fused, because {reason}: {which}. The plain step trains one run at a time."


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


def _to_train(jobs: list[Job], examiner: Examiner, say: Callable[[str], None]) -> list[Job]:
    """Every stale run is named before any is moved. Jobs come after those that they need."""
    for job in jobs:
        if notice := examiner.notice(job, needs_known=False):
            say(notice)
    pending: dict[Job, None] = {}
    for job in jobs:
        if any(need.job in pending for need in job.needs.values()):
            pending[job] = None
            continue
        if not examiner.is_done(job) and (job.folder.path.exists() or job.folder.set_aside_as("stale")):
            with contextlib.suppress(OSError), job.folder.lock().acquire(timeout=0):  # Or else its worker does it.
                examiner.shelve(job)
        if not examiner.is_done(job):
            pending[job] = None
    return list(pending)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _check_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"out={out} cannot be written to: {error.strerror}.") from None


def _announcement(jobs: list[Job], to_train: list[Job], pool: Pool) -> str:
    if not to_train:
        return f"{_counted(len(jobs), 'run')}, already finished."
    skipped = f" ({len(jobs) - len(to_train):,} more already finished)" * (len(to_train) < len(jobs))
    plain = sum(bool(job.unfused) or job.config.fuse is False for job in to_train)
    fused = len({job.group for job in to_train if not job.unfused and job.config.fuse is not False})
    groups = " and ".join(
        [_counted(fused, "fused group")] * bool(fused) + [_counted(plain, "plain loop")] * bool(plain)
    )
    workers = _counted(min(len(pool.devices), len(to_train)), "GPU" if pool.on_gpu else "core")
    runs = _counted(len(to_train), "run")
    return f"{runs}{skipped} in {groups} on {workers}: {display.estimate(to_train, len(pool.devices), pool.on_gpu)}."


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        for each in before:  # A second Ctrl-C must not cut the saving short.
            signal.signal(each, signal.SIG_IGN)
        raise _Stopped(128 + number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in stopping_signals() if on_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
