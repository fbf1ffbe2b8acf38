"""What a worker does with a chunk of jobs: lock, resume, train and analyse them."""

import contextlib
import logging
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import lightning as L
import torch
from filelock import Timeout
from lightning.fabric.plugins.environments import LightningEnvironment

from grokking.analysis import StoredRun
from grokking.analysis.tables import analyse
from grokking.backend import arithmetic, kernel
from grokking.backend.arithmetic import Arithmetic
from grokking.backend.process import training_process
from grokking.callbacks.observer import Evaluation
from grokking.callbacks.probe import build_probes
from grokking.callbacks.runtime.recorder import Entry, Recorder
from grokking.callbacks.runtime.signals import SaveOnSignal
from grokking.errors import UserError
from grokking.multirun.execution.resume import open_run
from grokking.multirun.planning.jobs import Job
from grokking.storage.folder import FINISHED
from grokking.training.population import Kernels, Population

log = logging.getLogger("grokking")
_kernels: dict[object, Kernels] = {}


@dataclass
class Outcome:
    """Jobs are named. Those that are neither busy nor failed have finished."""

    busy: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def work(jobs: list[Job], device: str, say: Callable[[str], None] | None = None) -> Outcome:
    """Warnings go to `say` at once, or else into the outcome."""
    outcome = Outcome()
    with contextlib.ExitStack() as held:
        held.enter_context(training_process(say or outcome.notes.append))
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
            if job.config.analysis and job.name not in outcome.failed:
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
            if entry := open_run(job, device):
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
        _kernels.clear()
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


def _fit(job: Job, entries: list[Entry], chosen: Arithmetic, device: torch.device) -> None:
    runs, probes = [entry.run for entry in entries], build_probes(job.config)
    usable = chosen._replace(compiled=chosen.compiled and arithmetic.can_compile(device))
    if (key := (job.group, *job.sources.values(), usable, device)) not in _kernels:
        if len(_kernels) >= 4:
            del _kernels[next(iter(_kernels))]
        _kernels[key] = Kernels(runs[0], usable)
    recorder = Recorder(entries, probes, job.config.checkpoint_seconds)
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
            trainer.fit(Population(runs, _kernels[key], device))
        finally:
            signals.restore()


def _analyse(job: Job, device: torch.device, outcome: Outcome) -> None:
    try:
        stored = StoredRun(job.folder, trusted=job.config.model["_target_"])
        stored.device = device
        outcome.notes += analyse(stored, job.config.analysis)
    except Exception as error:
        outcome.failed[job.name] = f"trained, but not analysed: {describe(error)}"
