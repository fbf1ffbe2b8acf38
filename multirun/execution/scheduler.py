"""Hands jobs to a pool once the runs that they need have finished, and collects what comes back."""

import time
from collections.abc import Callable

from grokking.analysis.tables import outdated
from grokking.errors import DamagedError
from grokking.multirun.execution.pools import Chunk, Pool
from grokking.multirun.execution.work import Outcome, mark_failed
from grokking.multirun.planning.jobs import Job

_BUSY_SECONDS = 1.0


def is_trained(job: Job) -> bool:
    try:
        return job.is_done(job.folder.summary())
    except DamagedError:
        return False


class Scheduler:
    def __init__(self, jobs: list[Job], pool: Pool, say: Callable[[str], None]) -> None:
        self.pool = pool
        self.say = pool.say = say
        self.waiting, self.not_before = list(jobs), dict.fromkeys(jobs, 0.0)
        self.active: set[Job] = set()
        self.finished: list[Job] = []
        self.failed: dict[Job, str] = {}
        self.deaths: set[Job] = set()

    def run(self) -> None:
        while self.waiting or self.active:
            self._release()
            if not self.active:
                time.sleep(0.1 * bool(self.waiting))
                continue
            for chunk, outcome in self.pool.results():
                if isinstance(outcome, str):
                    self._recover(chunk, outcome)
                else:
                    self._collect(chunk, outcome)

    def _release(self) -> None:
        ready, waiting, ended = [], [], set(self.finished)
        for job in self.waiting:
            needs = job.needs.values()
            if lost := [source for source in needs if source in self.failed or (source in ended and _diverged(source))]:
                self.failed[job] = (
                    f"it needs {lost[0].name}, which {'failed' if lost[0] in self.failed else 'diverged'}"
                )
            elif not ended.issuperset(needs) or time.monotonic() < self.not_before[job]:
                waiting.append(job)
            elif is_trained(job) and not _lacks_tables(job):
                self.finished.append(job)
                ended.add(job)
            else:
                ready.append(job)
        self.waiting = waiting
        self.active.update(ready)
        if ready:
            self.pool.submit(ready)

    def _collect(self, chunk: Chunk, outcome: Outcome) -> None:
        self.active.difference_update(chunk)
        for note in outcome.notes:
            self.say(note)
        for job in chunk:
            if job.name in outcome.busy:
                self.say(f"Another command is training some of these runs in {job.folder.path.parent}. Waiting for it.")
                self.not_before[job] = time.monotonic() + _BUSY_SECONDS
                self.waiting.append(job)
            elif job.name in outcome.failed:
                self.failed[job] = outcome.failed[job.name]
            else:
                self.finished.append(job)

    def _recover(self, chunk: Chunk, reason: str) -> None:
        """Go on from the checkpoints, in halves. A job that loses two workers by itself has failed."""
        if len(chunk) == 1 and chunk[0] in self.deaths:
            self.active.remove(job := chunk[0])
            self.failed[job] = reason
            if not job.folder.in_use():
                mark_failed(job, reason)
            return
        self.say(f"{chunk[0].name} and those with it go on from their checkpoints: {reason}.")
        if len(chunk) == 1:
            self.deaths.add(chunk[0])
        self.pool.retry([half for half in (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]) if half])


def _diverged(job: Job) -> bool:
    return bool((job.folder.summary() or {}).get("status") == "diverged")


def _lacks_tables(job: Job) -> bool:
    analyses = job.config.analysis
    return bool(analyses and outdated(job.folder, analyses, (job.folder.summary() or {})["steps"]))
