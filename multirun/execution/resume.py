"""Open a job's folder: begin its run, resume it, or set aside what cannot be continued."""

import functools
import logging
import time
from datetime import UTC, datetime

import torch

from grokking.backend import arithmetic
from grokking.callbacks.probe import build_probes
from grokking.callbacks.runtime.recorder import Entry
from grokking.errors import DamagedError
from grokking.multirun.planning.jobs import Job
from grokking.storage.folder import FINISHED, write_atomically
from grokking.training import checkpoint
from grokking.training.trainee import Trainee

log = logging.getLogger("grokking")


def open_run(job: Job, device: torch.device) -> Entry | None:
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
    run = Trainee(job.config, job.table)
    run.dependencies = {piece: source.folder for piece, source in job.needs.items()}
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
    if job.config.branch and not resumable:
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


@functools.cache
def _device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
