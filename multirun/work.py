"""What a worker does with a share of jobs: lock, resume, train and analyse them."""

import contextlib
import ctypes
import functools
import logging
import platform
import tempfile
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import lightning as L
import torch
from filelock import Timeout
from lightning.fabric.plugins.environments import LightningEnvironment

from grokking import arithmetic, checkpoint, kernel
from grokking.analysis import StoredRun
from grokking.analysis.tables import analyse
from grokking.arithmetic import Arithmetic
from grokking.callbacks.observer import Evaluation
from grokking.callbacks.probe import build_probes
from grokking.callbacks.recorder import Entry, Recorder
from grokking.callbacks.signals import SaveOnSignal
from grokking.errors import DamagedError, UserError
from grokking.multirun.jobs import Job
from grokking.population import Population, Toolkit
from grokking.run import Run
from grokking.store import FINISHED, write_atomically

log = logging.getLogger("grokking")
_toolkits: dict[object, Toolkit] = {}


@dataclass
class Outcome:
    """Jobs are named. Those that are neither busy nor failed have finished."""

    busy: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def work(jobs: list[Job], device: str) -> Outcome:
    outcome = Outcome()
    with contextlib.ExitStack() as held:
        held.enter_context(working_conditions(outcome.notes))
        mine = []
        for job in jobs:
            try:
                held.enter_context(job.folder.lock().acquire(timeout=0.05))
                mine.append(job)
            except Timeout:
                outcome.busy.append(job.name)
            except OSError as error:
                outcome.failed[job.name] = describe(error)
        if device.startswith("cuda"):
            torch.cuda.set_device(torch.device(device).index or 0)
        _train_or_split(mine, torch.device(device), outcome)
        for job in mine:
            if job.config["analysis"] and job.name not in outcome.failed:
                _analyse(job, torch.device(device), outcome)
    return outcome


def describe(error: BaseException) -> str:
    """One line: the cause and, for an unexpected error, the line of the user's code or ours that raised it."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {error.filename}" if error.filename else "")
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "site-packages" not in f.filename), frames[-1])
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]} ({frame.filename}, line {frame.lineno})"


def _train_or_split(jobs: list[Job], device: torch.device, outcome: Outcome) -> None:
    """Whatever goes wrong, go on with each half from its checkpoints, until the fault is one job's own."""
    try:
        cohorts = defaultdict(list)
        for job in jobs:
            if entry := _open(job, device):
                cohorts[entry.run.step, Arithmetic(**entry.facts["arithmetic"])].append((job, entry))
        while cohorts:
            (_, chosen), members = cohorts.popitem()
            _fit(members[0][0], [entry for _, entry in members], chosen, device)
        return
    except Exception as error:
        reason, details, crowded = describe(error), traceback.format_exc(), kernel.out_of_memory(error)
    cohorts.clear()
    entry, members = None, []
    if crowded:
        _toolkits.clear()
        torch.cuda.empty_cache()
    if len(jobs) > 1:
        if crowded:
            log.warning("A group of %d runs ran out of memory, and goes on in two halves.", len(jobs))
        _train_or_split(jobs[: len(jobs) // 2], device, outcome)
        _train_or_split(jobs[len(jobs) // 2 :], device, outcome)
    else:
        outcome.failed[jobs[0].name] = reason
        mark_failed(jobs[0], reason, details)


def mark_failed(job: Job, reason: str, details: str | None = None) -> None:
    with contextlib.suppress(OSError, UserError):  # The disk may be the very thing that failed.
        if (summary := job.folder.summary()) and summary["status"] not in FINISHED:
            job.folder.write_summary(summary | {"status": "failed", "error": reason, "traceback": details})


def _open(job: Job, device: torch.device) -> Entry | None:
    """The job's run, at its checkpoint or at step 0. None if it has finished."""
    try:
        return _resume(job, device)
    except _UnusableError as error:
        log.warning("Training %s again: %s. The old folder is now %s", job.name, error, job.folder.set_aside())
        return _resume(job, device)


class _UnusableError(Exception):
    """What is in a job's folder cannot be continued."""


def _resume(job: Job, device: torch.device) -> Entry | None:
    folder = job.folder
    try:
        summary = folder.summary()
    except DamagedError as error:
        raise _UnusableError(str(error).rstrip(".")) from None
    if job.is_done(summary):
        return None
    resumable = folder.has("checkpoint")
    if (summary and (resumable or summary["status"] in FINISHED)) and (reason := job.staleness(summary)):
        raise _UnusableError(reason)
    if resumable != bool(summary) and (summary is None or summary["status"] in FINISHED):
        raise _UnusableError(f"its {'summary' if resumable else 'checkpoint'} is missing")
    run = Run(job.config, job.table)
    run.sources = {piece: source.folder for piece, source in job.needs.items()}
    began = time.thread_time()
    run.start()
    chosen = arithmetic.choose(job.config, device)._asdict()
    facts = {
        "device": _device_name(device),
        "arithmetic": chosen,
        "sources": job.sources,
        "needs": job.taken(),
    }
    entry = Entry(run, folder, facts | {"begun": datetime.now(UTC).isoformat()})
    entry.seconds = entry.facts["setup_seconds"] = round(time.thread_time() - began, 3)
    if job.config["branch"] and not resumable:
        checkpoint.branch(run)
    if summary and resumable:
        try:
            checkpoint.restore(run, folder)
            for probe in build_probes(job.config):
                probe.reopen(run, folder)
        except DamagedError as error:
            raise _UnusableError(str(error).rstrip(".")) from None
        entry.facts |= {key: summary[key] for key in ("arithmetic", "sources", "needs", "begun", "setup_seconds")}
        entry.seconds = summary["seconds"]
        if summary["status"] in FINISHED:  # Its checkpoint leans on files that the next ending replaces.
            checkpoint.save(run, folder)
    entry.write_summary("interrupted")
    if run.history:
        entry.columns = folder.write_metrics(run.history)
    if job.table:
        write_atomically(folder.path / "table.csv", job.table.text)
    return entry


def _fit(job: Job, entries: list[Entry], chosen: Arithmetic, device: torch.device) -> None:
    runs, probes = [entry.run for entry in entries], build_probes(job.config)
    usable = chosen._replace(compiled=chosen.compiled and arithmetic.can_compile(device))
    if (key := (job.group, usable, device)) not in _toolkits:
        if len(_toolkits) >= 4:
            del _toolkits[next(iter(_toolkits))]
        _toolkits[key] = Toolkit(runs[0], usable)
    recorder = Recorder(entries, probes, job.config["checkpoint_seconds"])
    signals = SaveOnSignal(recorder)
    interventions = [piece for run in runs for piece in run.interventions if isinstance(piece, L.Callback)]
    with tempfile.TemporaryDirectory() as scratch, arithmetic.tensor_cores(False):
        trainer = L.Trainer(
            accelerator="cpu",  # The population places its own tensors, and has no parameters to move.
            devices=1,
            max_epochs=1,
            callbacks=[*interventions, Evaluation(), *probes, recorder, signals],
            plugins=[LightningEnvironment()],  # Requeueing on Slurm is the launcher's business.
            default_root_dir=scratch,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(Population(runs, _toolkits[key], device))
        finally:
            signals.restore()


def _analyse(job: Job, device: torch.device, outcome: Outcome) -> None:
    try:
        stored = StoredRun(job.folder, trusted=job.config["model"]["_target_"])
        stored.device = device
        outcome.notes += analyse(stored, job.config["analysis"])
    except Exception as error:
        outcome.failed[job.name] = f"trained, but not analysed: {describe(error)}"


@functools.cache
def _device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


class _Collector(logging.Handler):
    def __init__(self, notes: list[str]) -> None:
        super().__init__()
        self.notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        self.notes.append(record.getMessage())


@contextlib.contextmanager
def working_conditions(notes: list[str]) -> Iterator[None]:
    """One thread, so that results do not depend on the machine's cores; and no library chatter."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "torch._inductor"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if platform.libc_ver()[0] == "glibc":
        # By default every activation is mapped afresh from the kernel, which takes a third of a step's time.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
    threads, collector = torch.get_num_threads(), _Collector(notes)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Decayed weights and tiny gradients would otherwise slow a core tenfold.
    log.addHandler(collector)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(lightning|torch)\b")
            yield
    finally:
        log.removeHandler(collector)
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
