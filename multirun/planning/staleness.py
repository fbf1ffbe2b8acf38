"""Whether what is in a job's folder is what the job would compute, and where stale runs go meanwhile."""

import contextlib
import logging
import shutil
from functools import cached_property

from grokking.analysis.tables import outdated
from grokking.config import Node
from grokking.errors import DamagedError
from grokking.multirun.planning import format1
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.witness import witness
from grokking.storage import events, provenance, source_code
from grokking.storage.folder import FINISHED, SET_ASIDE, Folder, Summary

log = logging.getLogger("grokking")


class Examiner:
    """Lasts for one command in one process, and computes each setting's witness at most once."""

    def __init__(self) -> None:
        self.witnesses: dict[tuple[str, bool], provenance.Witness] = {}
        self._flaws: dict[Folder, str | None] = {}

    @cached_property
    def package(self) -> str | None:
        return source_code.package_digest()

    def look_again(self) -> None:
        """The package may have been edited since, and more of it imported."""
        vars(self).pop("package", None)

    def made_by(self, job: Job, fused: bool) -> Node:
        """The provenance of a run that begins now."""
        if (job.setting, fused) not in self.witnesses:
            self.witnesses[job.setting, fused] = self._noted(job, fused) or witness(job.config, job.table, fused)
        return {"sources": job.sources, "package": self.package, "witness": self.witnesses[job.setting, fused]}

    def staleness(self, job: Job, folder: Folder, summary: Summary, needs_known: bool = True) -> str | None:
        """Why the stored run is not what this job would compute. The runs that it needs must have finished."""
        if reason := summary.get("flaw") or provenance.changed_source(summary, {"sources": job.sources}):
            return str(reason)
        if summary["witness"] is None:
            if folder not in self._flaws:
                self._flaws[folder] = format1.flaw(job, folder, summary)
            reason = self._flaws[folder]
        # The user's code may read files, so only the package's own is known by its digest.
        elif job.sources or self.package is None or summary["package"] != self.package:
            reason = provenance.changed_numbers(summary, self.made_by(job, summary["arithmetic"]["fused"]))
        for piece, need in job.needs.items() if needs_known and not reason else ():
            if (taken := summary["needs"][piece]["until"]) != need.until():
                return f"the run that it builds on has changed: it drew on {taken} steps of it, not {need.until()}"
        return reason

    def notice(self, job: Job, needs_known: bool = True) -> str | None:
        """What to tell the user, if the job's folder holds work that is about to be set aside."""
        summary = _readable(job.folder)
        if job.config.stale == "keep" or not summary or not _holds_work(job.folder, summary):
            return None
        reason = self.staleness(job, job.folder, summary, needs_known)
        return reason and f"{job.name} is stale: {reason}. It goes to {SET_ASIDE}, and comes back if that is undone."

    def shelve(self, job: Job) -> None:
        """Set a stale run aside, and bring back one that is fresh again. The caller holds the folder's lock."""
        folder = job.folder
        if notice := self.notice(job):
            log.warning("%s", notice)
            folder.set_aside("stale")
        if job.config.stale == "keep" or _holds_work(folder, _readable(folder)):
            return
        earlier = [(summary, old) for old in folder.set_aside_as("stale") if (summary := _readable(old))]
        if fresh := [(summary["steps"], old.path) for summary, old in earlier if not self.staleness(job, old, summary)]:
            if folder.path.exists():
                shutil.rmtree(folder.path)  # A beginning without a checkpoint.
            max(fresh)[1].rename(folder.path)
            log.warning("%s is fresh again, and is back from %s.", job.name, SET_ASIDE)

    def is_done(self, job: Job) -> bool:
        """Whether the folder holds a fresh and whole run that serves all of the job's budgets."""
        summary = _readable(job.folder)
        if summary is None or summary["status"] not in FINISHED or self.notice(job):
            return False
        diverged = summary["status"] == "diverged" and events.is_record(summary["steps"], job.config.eval_every)
        ended = diverged or summary.get("stopped") or summary["steps"] >= events.last_step(job.budgets, summary)
        return bool(ended) and not damage(job, summary)

    def note_current(self, jobs: list[Job]) -> None:
        """Tell readers which runs of these finished jobs' settings are the fresh ones."""
        for job in {job.setting: job for job in jobs if job.config.stale != "keep"}.values():
            if summary := _readable(job.folder):
                fused = summary["arithmetic"]["fused"]
                now = self.made_by(job, fused) if (job.setting, fused) in self.witnesses else provenance.of(summary)
                provenance.set_current(job.folder.path.parent, job.setting, now)

    def _noted(self, job: Job, fused: bool) -> provenance.Witness | None:
        """The witness from an earlier command, if nothing that it rests on can have changed."""
        note = not job.sources and self.package and provenance.current(job.folder.path.parent, job.setting)
        if (
            note
            and note["package"] == self.package
            and f"{'fused' if fused else 'plain'} step 1" in (note["witness"] or {})
        ):
            return dict(note["witness"])
        return None


def damage(job: Job, summary: Summary) -> str | None:
    analysed = "trajectory" in job.config.probe and outdated(job.folder, job.config.analysis, summary["steps"])
    return job.folder.damage(summary, ["trajectory", "pca"] if analysed else [])


def _readable(folder: Folder) -> Summary | None:
    with contextlib.suppress(DamagedError):
        return folder.summary()
    return None


def _holds_work(folder: Folder, summary: Summary | None) -> bool:
    return folder.has("checkpoint") or bool(summary and summary["status"] in FINISHED)
