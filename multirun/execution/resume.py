"""Open a job's folder: begin its run, resume it, or set aside what cannot be continued."""

import functools
import logging
import time
from datetime import UTC, datetime

import torch

from grokking.backend import arithmetic
from grokking.backend.arithmetic import Arithmetic
from grokking.callbacks.probe import build_probes
from grokking.callbacks.runtime.recorder import Entry
from grokking.config import Config
from grokking.errors import DamagedError
from grokking.multirun.planning.jobs import Job, out_folder
from grokking.multirun.planning.staleness import Examiner, damage
from grokking.storage import data, provenance
from grokking.storage.events import Budget
from grokking.storage.folder import FINISHED, Summary, write_atomically
from grokking.tasks.build import examples_to_keep
from grokking.training import branching, checkpoint
from grokking.training.trainee import Trainee

log = logging.getLogger("grokking")


class _UnusableError(Exception):
    """What is in a job's folder cannot be continued."""


def open_run(job: Job, device: torch.device, examiner: Examiner) -> Entry | None:
    """The job's run, at its checkpoint or at step 0. None if it has finished."""
    examiner.shelve(job)
    if examiner.is_done(job):
        return None
    try:
        return _open(job, device, examiner)
    except _UnusableError as error:
        reason = str(error).rstrip(".")
        log.warning(
            "Training %s again: %s. The old folder is now %s", job.name, reason, job.folder.set_aside("damaged")
        )
        return _open(job, device, examiner)


def _open(job: Job, device: torch.device, examiner: Examiner) -> Entry:
    folder, stored = job.folder, _stored(job)
    run = Trainee(job.config, job.table)
    run.budgets, run.dependencies = job.budgets, job.dependencies
    run.buffers_change = bool(job.unfused) and (run.network.foreign or hasattr(run.network.model, "unfused"))
    if parent := job.config.branch and branching.read(job.config):
        branching.hold_out(run, parent.trained_on)
    began = time.thread_time()
    run.start()
    seconds = round(time.thread_time() - began, 3)
    way = stored and Arithmetic(stored["arithmetic"]["compiled"], stored["arithmetic"]["fused"])
    chosen = arithmetic.choose(job.config, not job.unfused, job.worth_compiling, device, way or None)
    if stored:
        _resume(job, run, stored)
        facts = {key: stored.get(key) for key in (*provenance.KEYS, "needs", "first_steps", "begun", "setup_seconds")}
        if stale := job.config.stale == "keep" and examiner.staleness(job, folder, stored):
            facts["flaw"] = stored.get("flaw") or (stale if stored["witness"] is None else None)
        elif stored["witness"] is None or chosen.fused != stored["arithmetic"]["fused"]:
            now = examiner.made_by(job, chosen.fused)
            facts |= now | {"witness": (stored["witness"] or {}) | now["witness"]}
    else:
        if parent:
            branching.branch(run, parent)
        needs = {piece: {"run": need.job.name, "until": need.until()} for piece, need in job.needs.items()}
        facts = {"begun": datetime.now(UTC).isoformat(), "setup_seconds": seconds, "needs": needs}
        facts |= {"first_steps": run.first_steps(run.step), **examiner.made_by(job, chosen.fused)}
    computed = {"device": _device_name(device), "arithmetic": chosen._asdict() | {"products": job.config.precision}}
    if examples := examples_to_keep(job.config):
        data.keep(out_folder(job.config), examples)
        facts["examples"] = examples.digest
    entry = Entry(run, folder, computed | facts, stored["seconds"] if stored else seconds)
    entry.write_summary("interrupted")
    if run.history:
        entry.columns = folder.write_metrics(run.history)
    if job.table and not (folder.path / "table.csv").exists():
        write_atomically(folder.path / "table.csv", job.table.stored_text)
    return entry


def _stored(job: Job) -> Summary | None:
    """The summary of a run that has a checkpoint to go on from."""
    try:
        summary, resumable = job.folder.summary(), job.folder.has("checkpoint")
    except DamagedError as error:
        raise _UnusableError(error) from None
    finished = bool(summary and summary["status"] in FINISHED)
    lost = summary and finished and damage(job, summary)
    if resumable != bool(summary) and (summary is None or finished):
        raise _UnusableError(lost or f"its {'summary' if resumable else 'checkpoint'} is missing")
    if lost:
        log.warning("%s. It is restored from the checkpoint.", lost)
    return summary if resumable else None


def _resume(job: Job, run: Trainee, stored: Summary) -> None:
    try:
        checkpoint.restore(run, job.folder)
        for probe in build_probes(job.config):
            probe.reopen(run, job.folder)
    except DamagedError as error:
        raise _UnusableError(error) from None
    if run.step > run.end:  # It only has its files written, and stays the run of its own, larger budget.
        run.config = run.config.replace(**Budget.of(Config(**stored["config"]))._asdict())
    run.stopped = bool(stored.get("stopped"))
    if stored["status"] in FINISHED:  # Its checkpoint leans on files that the next ending replaces.
        checkpoint.save(run, job.folder)


@functools.cache
def _device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
