"""How runs reach one selected Lightning logger: what each run's logger is built with, and what it has been sent."""

import contextlib
import functools
import importlib.util
import inspect
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from lightning.fabric.loggers import Logger
from lightning.fabric.utilities.cloud_io import get_filesystem

from grokking.config import Node, Role, keys_with, targets
from grokking.errors import UserError
from grokking.multirun.planning.jobs import Job
from grokking.storage.events import EVENTS, Record
from grokking.storage.folder import Summary, write_atomically
from grokking.storage.identity import digest

_DIRECTORIES, _NAMES = ("save_dir", "root_dir", "log_dir"), ("run_name", "name")
# Lightning's loggers that need a package: any of these.
_PACKAGES = {
    "TensorBoardLogger": ("tensorboard", "tensorboardX"),
    "MLFlowLogger": ("mlflow",),
    "CometLogger": ("comet_ml",),
    "LitLogger": ("litlogger",),
}


def hyperparameters(job: Job, summary: Summary) -> Node:
    """The job's config under the stored run's budget. The loggers' own options, which may be secret, stay out."""
    config = job.config.model_dump(exclude={"logger"})
    budget = {key: value for key, value in summary["config"].items() if key in keys_with(Role.BUDGET)}
    interventions = "+".join(job.config.intervention) or "none"
    return {"run": job.name} | config | budget | {"setting": job.setting, "interventions": interventions}


def events(summary: Summary) -> dict[str, int | None]:
    return {event: summary.get(event) for event in EVENTS}


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ").rstrip(".")


class Stream:
    """One run's open logger. It keeps the note of what the logger has, so that no record is lost or sent twice."""

    def __init__(self, logger: Logger, note: "Note", step: int) -> None:
        self.logger, self.note, self.step = logger, note, step

    def describe(self, config: Node) -> None:
        self.logger.log_hyperparams(config)

    def send(self, records: list[Record]) -> None:
        """Those that are new."""
        if new := [record for record in records if record["step"] > self.step]:
            self._log(new)
            self.logger.save()
            self.note.write(step=self.step)

    def send_last(self, records: list[Record], summary: Summary) -> None:
        """The events of a finished run go with its last record."""
        new = [record for record in records if record["step"] > self.step]
        if reached := {event: float(step) for event, step in events(summary).items() if step is not None}:
            new[-1:] = [(new[-1] if new else {"step": summary["steps"]}) | reached]
        self._log(new)

    def close(self, steps: int | None) -> None:
        """`steps` is the length of a finished run, all of which has been sent."""
        try:
            self.logger.save()
            self.note.write(step=self.step)
        except Exception:
            self.logger.finalize("failed")
            raise
        self.logger.finalize("failed" if steps is None else "success")
        self.note.write(steps=steps)

    def _log(self, records: list[Record]) -> None:
        for record in records:
            step = int(record["step"])
            self.logger.log_metrics({name: value for name, value in record.items() if name != "step"}, step)
            self.step = max(self.step, step)


class Note:
    """What a destination has of a run. A job's file has an entry for each, as a run that was set aside may return.

    `step` is that of the last record sent, and `steps` is the run's length once all of it has arrived.
    """

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        try:
            self.entries: dict[str, Node] = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            self.entries = {}
        self.is_new = key not in self.entries
        self.values = self.entries.setdefault(key, {"version": len(self.entries), "step": -1, "steps": None})

    def lock(self) -> BaseFileLock:
        """Two commands on one folder must not both log a run."""
        return FileLock(self.path.with_suffix(".lock"), thread_local=False)

    def write(self, **values: Any) -> None:
        self.values |= values
        write_atomically(self.path, json.dumps(self.entries), durable=False)


class Channel:
    """For any logger. A continued run's logger has the same name and version, and is sent only what is new."""

    width = 1  # How many runs may be ended at a time.

    def __init__(self, name: str, jobs: list[Job]) -> None:
        self.name, self.jobs, self.path = name, jobs, f"logger.{name}"
        self.out = Path(jobs[0].config.out).expanduser().absolute()
        self.target = targets.locate(self.node(jobs[0])["_target_"])

    def node(self, job: Job) -> Node:
        return dict((job.config.logger or {})[self.name])

    def check(self) -> None:
        """Options that have never been used are tried, in a temporary directory."""
        if isinstance(self.target, type) and not issubclass(self.target, Logger):
            raise UserError(f"{self.path}._target_ must be a subclass of lightning.pytorch.loggers.Logger.")
        for base in getattr(self.target, "__mro__", ()):
            packages = _PACKAGES.get(base.__name__) if base.__module__.startswith("lightning.") else None
            if packages and not any(map(importlib.util.find_spec, packages)):
                raise UserError(f"logger={self.name} needs a package that is missing: pip install {packages[0]}")
        for job in {digest(self.node(job)): job for job in self.jobs}.values():
            options = self._options(job, 0)
            if self._note_path(job).exists() and self._was_used(job):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    self._try(options | dict.fromkeys(self._takes(_DIRECTORIES), scratch))
                except UserError:
                    raise
                except Exception as error:
                    raise UserError(f"{self.path} cannot be built: {brief(error)}.") from None

    def connect(self, sweep_name: str, say: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
        """Slow preparations, which may drop `jobs` that are not to be logged."""
        return contextlib.nullcontext()

    def hint(self) -> str | None:
        """What is left for the user to do."""
        return None

    def is_live(self, job: Job) -> bool:
        """Whether the run is followed as it trains."""
        return True

    def note(self, job: Job, summary: Summary) -> Note:
        return Note(self._note_path(job), f"{summary['begun']} {digest(self.destination(job))}")

    def destination(self, job: Job) -> object:
        """A run is logged again when this changes."""
        return self.node(job)

    def has(self, job: Job, note: Note, summary: Summary) -> bool:
        return bool(note.values["steps"] == summary["steps"])

    def open(self, job: Job, note: Note, config: Node) -> Stream:
        logger = targets.build(self._options(job, note.values["version"]), "logger")
        stream = Stream(logger, note, self._resume(logger, note))
        note.write(step=stream.step, steps=None)
        return stream

    def _resume(self, logger: Any, note: Note) -> int:
        """The step of the last record that the logger has."""
        return int(note.values["step"])

    def _note_path(self, job: Job) -> Path:
        return self.out / self.name / "sent" / f"{job.name}.json"

    def _was_used(self, job: Job) -> bool:
        return any(key.endswith(digest(self.destination(job))) for key in Note(self._note_path(job), "").entries)

    def _try(self, options: Node) -> None:
        if isinstance(self.target, type) and any(base.__name__ == "CometLogger" for base in self.target.__mro__):
            return  # Its constructor starts a run.
        if not isinstance(targets.build(options, "logger"), Logger):
            raise UserError(f"{self.path}._target_ must return a lightning.pytorch.loggers.Logger.")

    @functools.cached_property
    def _parameters(self) -> set[str]:
        """Those of a base class count if `**kwargs` may be handed on to it."""
        names: set[str] = set()
        for base in getattr(self.target, "__mro__", [self.target])[:-1] or [self.target]:
            parameters = inspect.signature(base).parameters
            names.update(parameters)
            if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
                break
        return names

    def _takes(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if key in self._parameters][:1]

    def _options(self, job: Job, version: int) -> Node:
        """The directory, name and version that the user left unset together give each run a place of its own."""
        node = self.node(job)
        directory, name, versioned = (
            [key for key in self._takes(keys) if node.get(key) is None] for keys in (_DIRECTORIES, _NAMES, ("version",))
        )
        unique = f"{job.name}-{version}"
        place = self.out / self.name
        node |= dict.fromkeys(directory, str(place if name or versioned else place / unique))
        node |= dict.fromkeys(name, job.name if versioned or not version else unique)
        node |= dict.fromkeys(versioned, version if name else unique)
        return targets.complete(node, "logger", self.path)


class FileChannel(Channel):
    """For CSV and TensorBoard. A continued run's files are written anew, and so are whole wherever we were killed."""

    def check(self) -> None:
        super().check()
        taken = {job.folder.path: "the run itself" for job in self.jobs}
        for job in self.jobs:
            if self.node(job).get("version") is not None:
                place = Path(targets.build(self._options(job, 0), "logger").log_dir).absolute()
                if taken.setdefault(place, job.name) != job.name:
                    raise UserError(
                        f"{self.path} would write {job.name} to {place}, which is used by {taken[place]}. "
                        f"Leave {self.path}.version unset."
                    )

    def _try(self, options: Node) -> None:
        logger = targets.build(options, "logger")
        _ = logger.experiment  # This is what takes TensorBoard's other options.
        logger.log_metrics({"trial": 0.0}, 0)
        logger.finalize("success")

    def _resume(self, logger: Any, note: Note) -> int:
        files = get_filesystem(logger.log_dir)
        if not note.is_new and files.isdir(logger.log_dir):
            for path in files.ls(logger.log_dir, detail=False):
                if Path(path).name.startswith(("metrics.csv", "hparams.yaml", "events.out.tfevents.")):
                    files.rm_file(path)
        return -1
