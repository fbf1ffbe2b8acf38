"""Hands jobs to a pool once the runs that they need have finished, and collects what comes back."""

import time
from collections.abc import Callable

from grokking.analysis.tables import outdated
from grokking.multirun.execution.pools import Chunk, Pool
from grokking.multirun.execution.work import Failure, Outcome, mark_failed
from grokking.multirun.planning.jobs import Job, Need
from grokking.multirun.planning.staleness import Examiner

_BUSY_SECONDS = 1.0


class Scheduler:
    """`finished` and `active` hold the sweep's own jobs. `_ended` and `_running` also hold stand-ins for baselines."""

    def __init__(
        self, jobs: list[Job], pool: Pool, examiner: Examiner, say: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self.pool, self.examiner, self.say, self.warn = pool, examiner, say, warn
        pool.tell, pool.examiner = self._hear, examiner
        self.jobs, self.waiting = {job.name: job for job in jobs}, list(jobs)
        self.finished: list[Job] = []
        self.failed: dict[Job, str] = {}
        self._ended: set[Job] = set()
        self._running: set[Job] = set()
        self._deaths: set[Job] = set()
        self._not_before: dict[Job, float] = {}

    @property
    def active(self) -> list[Job]:
        return [job for job in list(self._running) if not job.stands_in]

    @property
    def halted(self) -> bool:
        return any(job.config.fail_fast for job in self.failed)

    def run(self) -> None:
        while (self.waiting or self._running) and not self.halted:
            self._release()
            if not self._running:
                time.sleep(0.1 * bool(self.waiting))
                continue
            for chunk, outcome in self.pool.results():
                if isinstance(outcome, str):
                    self._recover(chunk, outcome)
                else:
                    self._collect(chunk, outcome)

    def _release(self) -> None:
        ready, due, self.waiting = [], self.waiting, []
        for job in due:
            if time.monotonic() < self._not_before.get(job, 0) or not self._have_ended(
                job, [n.job for n in job.needs.values()]
            ):
                self.waiting += [job] * (job not in self.failed)
            elif (done := self.examiner.is_done(job)) and not _lacks_tables(job):
                self._finish(job)
            elif done or self._needs_are_met(job):
                ready.append(job)
            elif job not in self.failed:
                self.waiting.append(job)
        self._running.update(ready)
        if ready:
            self.pool.submit(ready)

    def _have_ended(self, job: Job, sources: list[Job]) -> bool:
        if lost := next((source for source in sources if source in self.failed), None):
            self._fail(job, f"it needs {lost.name}, which failed")
        return self._ended.issuperset(sources)

    def _needs_are_met(self, job: Job) -> bool:
        sources = {piece: self._source(need) for piece, need in job.needs.items()}
        if not self._have_ended(job, list(sources.values())):
            return False
        for piece, source in sources.items():
            summary = source.folder.summary() or {}
            if summary["status"] == "diverged" and summary["steps"] <= job.needs[piece].until():
                self._fail(job, f"it needs {job.needs[piece].job.name}, which diverged")
        job.dependencies = {piece: source.folder for piece, source in sources.items()}
        return job not in self.failed

    def _source(self, need: Need) -> Job:
        if need.is_met():
            return need.job
        if (stand_in := need.stand_in()).name not in self.jobs:
            self.say(
                f"{need.job.name} no longer holds its state at step {need.until():,}, so a copy is trained that far."
            )
            self.jobs[stand_in.name] = stand_in
            self.waiting.append(stand_in)
        return self.jobs[stand_in.name]

    def _hear(self, message: str | Failure) -> None:
        if isinstance(message, Failure):
            self._fail(self.jobs[message.name], message.reason)
        else:
            self.say(message)

    def _finish(self, job: Job) -> None:
        self._ended.add(job)
        if not job.stands_in:
            self.finished.append(job)

    def _fail(self, job: Job, reason: str) -> None:
        if job not in self.failed:
            self.failed[job] = reason
            self.warn(f"Failed: {job.name}: {reason}")

    def _lose(self, job: Job, reason: str) -> None:
        """Its worker may not have lived to say so in its summary."""
        if not job.folder.in_use():
            mark_failed(job, reason)
        self._fail(job, reason)

    def _collect(self, chunk: Chunk, outcome: Outcome) -> None:
        self._running.difference_update(chunk)
        for note in outcome.notes:
            self.say(note)
        for name, reason in outcome.failed.items():
            self._lose(self.jobs[name], reason)
        for job in chunk:
            if job.name in outcome.busy:
                self.say(f"Another command is training some of these runs in {job.folder.path.parent}. Waiting for it.")
                self._not_before[job] = time.monotonic() + _BUSY_SECONDS
                self.waiting.append(job)
            elif job not in self.failed and (not self.halted or self.examiner.is_done(job)):
                self._finish(job)

    def _recover(self, chunk: Chunk, reason: str) -> None:
        """Go on from the checkpoints, in halves. A job that loses two workers by itself has failed."""
        self._running.difference_update(job for job in chunk if job in self.failed)
        if not (chunk := [job for job in chunk if job not in self.failed]):
            return
        if len(chunk) == 1 and chunk[0] in self._deaths:
            self._running.remove(chunk[0])
            self._lose(chunk[0], reason)
            return
        self.say(f"{chunk[0].name} and those with it go on from their checkpoints: {reason}.")
        if len(chunk) == 1:
            self._deaths.add(chunk[0])
        self.pool.retry([half for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]) if half])


def _lacks_tables(job: Job) -> bool:
    analyses = job.config.analysis
    return bool(analyses and outdated(job.folder, analyses, (job.folder.summary() or {})["steps"]))
