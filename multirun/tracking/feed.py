"""Copies runs from their folders to their loggers, in threads of the launcher, so that training never waits."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from filelock import BaseFileLock, Timeout
from lightning.fabric.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from grokking.config import targets
from grokking.config.values import unknown_key
from grokking.errors import UserError
from grokking.multirun.execution.scheduler import Scheduler
from grokking.multirun.planning.jobs import Job
from grokking.multirun.tracking.channel import Channel, FileChannel, Note, Stream, brief, hyperparameters
from grokking.multirun.tracking.wandb_channel import SHORT_KEYS, WandbChannel
from grokking.storage.events import Record
from grokking.storage.folder import FINISHED, Summary, from_csv

LIVE_RUNS = 16  # Each holds file descriptors. The others are sent when they end.
LIVE_SECONDS = 5.0
PATIENCE_SECONDS = 75.0  # For one run, at the end of a command.
_KINDS = {WandbLogger: WandbChannel, CSVLogger: FileChannel, TensorBoardLogger: FileChannel}


def check(jobs: list[Job]) -> None:
    """Refuse loggers that cannot work, before anything is written."""
    for channel in _channels(jobs):
        channel.check()


class Feed:
    """Each selected logger has a thread, so that one which fails or stalls holds up no other."""

    def __init__(self, jobs: list[Job], scheduler: Scheduler, sweep_name: str, say: Callable[[str], None]) -> None:
        self.feeders = [_Feeder(channel, scheduler, sweep_name, say) for channel in _channels(jobs)]
        for feeder in self.feeders:
            feeder.start()

    def close(self, wait: bool = True) -> None:
        """Send what is left, for as long as the loggers answer. Without `wait`, only close what is open."""
        for feeder in self.feeders:
            feeder.abandoned, feeder.heard_at = not wait, time.monotonic()
            feeder.closing.set()
        for feeder in self.feeders:
            while feeder.is_alive() and time.monotonic() - feeder.heard_at < (PATIENCE_SECONDS if wait else 2):
                feeder.join(0.2)
            feeder.abandoned = True
            if wait:
                feeder.report()


def _channels(jobs: list[Job]) -> list[Channel]:
    users = defaultdict(list)
    for job in jobs:
        keys = job.config.logger or {}
        nodes = {name: node for name, node in keys.items() if isinstance(node, dict)}
        for name, node in nodes.items():
            if not isinstance(node.get("_target_"), str):
                raise UserError(f"logger.{name} has no _target_. Is it selected, as in logger={name}?")
            users[name, node["_target_"]].append(job)
        for key in keys.keys() - nodes.keys():
            if key not in SHORT_KEYS and keys[key] is not None:
                raise unknown_key(f"logger.{key}", [f"logger.{known}" for known in (*nodes, *SHORT_KEYS)])
            if keys[key] is not None and WandbChannel not in (_kind(node["_target_"]) for node in nodes.values()):
                raise UserError(f"logger.{key} has no effect without logger=wandb.")
    return [_kind(target)(name, its_jobs) for (name, target), its_jobs in users.items()]


def _kind(target: str) -> type[Channel]:
    bases = getattr(targets.locate(target), "__mro__", ())
    return next((kind for base, kind in _KINDS.items() if base in bases), Channel)


class _Open(NamedTuple):
    stream: Stream
    begun: str
    lock: BaseFileLock


class _Feeder(threading.Thread):
    def __init__(self, channel: Channel, scheduler: Scheduler, sweep_name: str, say: Callable[[str], None]) -> None:
        super().__init__(daemon=True)
        self.channel, self.scheduler, self.sweep_name, self.say = channel, scheduler, sweep_name, say
        self.jobs: set[Job] = set()
        self.open: dict[Job, _Open] = {}
        self.unsent: set[Job] = set()
        self.closing, self.abandoned, self.heard_at = threading.Event(), False, time.monotonic()

    def run(self) -> None:
        # Loggers fall silent where the environment gives this process another rank.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        try:
            with self.channel.connect(self.sweep_name, self.say):
                self._feed()
        except Exception as error:
            self.say(f"The logger {self.channel.name} has stopped, and training is unaffected: {brief(error)}.")

    def _feed(self) -> None:
        self.jobs = set(self.channel.jobs)
        seen, due = 0, time.monotonic() + min(1, LIVE_SECONDS)
        while not self.abandoned:
            last, ended = self.closing.is_set(), self.scheduler.finished[seen:]
            seen += len(ended)
            self._each(self._finish, [job for job in ended if job in self.jobs])
            if last:
                break
            if time.monotonic() >= due:
                self._follow()
                due = time.monotonic() + LIVE_SECONDS
            self.closing.wait(min(0.5, LIVE_SECONDS))
        self._each(self._end, list(self.open))

    def report(self) -> None:
        name, count = self.channel.name, len(self.unsent)
        if self.is_alive():
            self.say(f"The logger {name} does not answer. The runs are safe, and the same command sends the rest.")
        elif count:
            runs = "1 run has" if count == 1 else f"{count:,} runs have"
            self.say(f"{runs} not fully reached the logger {name}. The same command sends the rest.")
        if hint := self.channel.hint():
            self.say(hint)

    def _each(self, act: Callable[[Job], None], jobs: list[Job]) -> None:
        """As many at a time as the channel allows."""
        queue = iter(jobs)

        def work() -> None:
            for job in queue:
                with self._guarding(job):
                    act(job)

        others = [threading.Thread(target=work, daemon=True) for _ in jobs[1 : self.channel.width]]
        for thread in others:
            thread.start()
        work()
        for thread in others:
            thread.join()

    @contextlib.contextmanager
    def _guarding(self, job: Job) -> Iterator[None]:
        """A failure ends this run's logger, and nothing else."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if not (self.unsent or self.abandoned):
                self.say(f"The logger {self.channel.name} failed, and training is unaffected: {brief(error)}.")
            self.unsent.add(job)
            with contextlib.suppress(Exception, SystemExit):
                self._close(job)
        self.heard_at = time.monotonic()

    def _follow(self) -> None:
        self._each(self._update, list(self.open))
        for job in self.jobs.intersection(list(self.scheduler.active)).difference(self.open, self.unsent):
            if len(self.open) >= LIVE_RUNS or self.closing.is_set():
                break
            with self._guarding(job), contextlib.suppress(Timeout):
                summary = self.channel.is_live(job) and job.folder.in_use() and job.folder.summary()
                if summary and _is_training(summary):
                    self._begin(job, summary, patience=0)
                    self._update(job)

    def _finish(self, job: Job) -> None:
        if self.abandoned:
            return
        if job in self.open:
            self._end(job)
        summary = job.folder.summary()
        if summary and summary["status"] in FINISHED and self._begin(job, summary, PATIENCE_SECONDS / 2):
            self._end(job, summary)
        self.unsent.discard(job)

    def _begin(self, job: Job, summary: Summary, patience: float) -> bool:
        """Open the run's logger, unless it has the whole run."""

        def has(note: Note) -> bool:
            return summary["status"] in FINISHED and self.channel.has(job, note, summary)

        if has(note := self.channel.note(job, summary)):
            return False
        (lock := note.lock()).acquire(timeout=patience)
        try:
            if not has(note := self.channel.note(job, summary)):
                config = hyperparameters(job, summary)
                self.open[job] = _Open(self.channel.open(job, note, config), summary["begun"], lock)
                self.open[job].stream.describe(config)
        finally:
            if job not in self.open:
                lock.release()
        return job in self.open

    def _update(self, job: Job) -> None:
        summary = job.folder.summary()
        if not (summary and _is_training(summary) and job in self.scheduler.active):
            self._end(job)
        elif (records := self._records(job)) is None:
            self._close(job)
        else:
            self.open[job].stream.send(records[:-1])  # The newest may prove to be the last, which has the events.

    def _end(self, job: Job, summary: Summary | None = None) -> None:
        summary, records = summary or job.folder.summary(), self._records(job)
        if summary is None or records is None or summary["begun"] != self.open[job].begun:
            self._close(job)
        elif summary["status"] in FINISHED:
            self.open[job].stream.send_last(records, summary)
            self._close(job, summary["steps"])
        else:
            self.open[job].stream.send(records)
            self._close(job)

    def _records(self, job: Job) -> list[Record] | None:
        """None if the folder now holds another run."""
        metrics, summary = job.folder.metrics_text(), job.folder.summary()
        same = summary and summary.get("begun") == self.open[job].begun
        return from_csv(metrics) if same else None

    def _close(self, job: Job, steps: int | None = None) -> None:
        """Finalise the run's logger. With `steps`, it has been sent the whole of a finished run."""
        if opened := self.open.pop(job, None):
            try:
                opened.stream.close(steps)
            finally:
                opened.lock.release()


def _is_training(summary: Summary) -> bool:
    return summary["status"] not in (*FINISHED, "failed")
