"""How runs reach W&B: through Lightning's `WandbLogger`, each with a W&B run that can be resumed or written anew."""

import functools
import inspect
import json
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from lightning.pytorch.loggers import WandbLogger
from pydantic import BeforeValidator, Field

from grokking.config import Node
from grokking.config.values import AnyCase, Keys, parse
from grokking.errors import UserError
from grokking.multirun.planning.jobs import Job
from grokking.multirun.tracking.channel import Channel, Note, Stream, events
from grokking.multirun.tracking.wandb_client import (
    Client,
    DeletedError,
    awaits_upload,
    choose_mode,
    last_step,
    upload_hint,
)
from grokking.storage.events import Record
from grokking.storage.folder import Summary

PROJECT = "grokking"
SHORT_KEYS = ("project", "entity", "group", "mode", "name", "tags", "notes")  # Also at `logger.KEY`.
# The options that label a run, under the names of W&B's settings.
_LABELS = {
    "group": "run_group",
    "name": "run_name",
    "tags": "run_tags",
    "notes": "run_notes",
    "job_type": "run_job_type",
}
_VARIABLES = {key: f"WANDB_{key.upper()}" for key in ("project", "entity", *_LABELS)} | {"group": "WANDB_RUN_GROUP"}

Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Tags = Annotated[
    list[Annotated[Text, Field(min_length=1, max_length=64)]],
    BeforeValidator(lambda tags: tags if isinstance(tags, list | tuple) else [tags]),
]


class Options(Keys):
    """W&B's own limits, several of which it checks only when a run is uploaded."""

    project: Annotated[Text, Field(pattern=r"^[^/\\#?%:]{1,128}$")] = PROJECT
    entity: Text | None = None
    group: Annotated[Text, Field(max_length=128)] | None = None
    name: Annotated[Text, Field(max_length=128)] | None = None
    tags: Tags | None = None
    notes: Text | None = None
    job_type: Annotated[Text, Field(max_length=64)] | None = None
    mode: Annotated[Literal["auto", "online", "offline", "disabled"], AnyCase] = "auto"
    # As Lightning's class has them.
    offline: bool = False
    save_dir: Text | None = None
    prefix: Text = ""
    log_model: Literal[False] = False


def last_logged(out: Path) -> Node:
    """The project, entity, group and mode of the run that was last logged from `out`."""
    paths = [*out.glob("*/sent/*.json"), *out.glob("wandb/logged/*.json")]
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        content = _read(path)
        for note in (content, *reversed(content.values())):
            if isinstance(note, dict) and "settings" in note:
                return dict(note["settings"])
    return {key: os.environ.get(_VARIABLES[key]) for key in ("entity", "group")} | {
        "project": os.environ.get(_VARIABLES["project"]) or PROJECT,
        "mode": "auto",
    }


def _read(path: Path) -> Node:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _new_id() -> str:
    """Random, as the id of a deleted run cannot be used again."""
    return secrets.token_hex(6)


def _settle(note: Note, root: Path) -> None:
    """Take account of an offline run that has since been uploaded, or removed with or without that."""
    if (offline := note.values.get("offline")) and not awaits_upload(folder := root / "wandb" / offline["folder"]):
        known = {"id": offline["id"], "step": offline["step"]} if any(folder.glob("*.synced")) else {"step": None}
        note.values |= known | {"offline": None}


class WandbStream(Stream):
    """The note's `step` is the last on the server, or None if that is unknown. `offline` is what awaits upload."""

    def __init__(self, logger: Any, note: Note, client: Client) -> None:
        self.run, self.client = logger.experiment, client
        known = -1 if note.values["step"] is None else note.values["step"]
        super().__init__(logger, note, known if self.run.offline else last_step(self.run))

    def describe(self, config: Node) -> None:
        if type(self.logger) is not WandbLogger:  # The run began with it, but a subclass may want it too.
            super().describe(config)

    def send(self, records: list[Record]) -> None:
        for record in records:
            if (step := int(record["step"])) > self.step:
                self.run.log({"step": step}, step=step, commit=False)  # Lightning would leave W&B to count the rows.
                self.logger.log_metrics({name: value for name, value in record.items() if name != "step"}, step)
                self.step = step

    def send_last(self, records: list[Record], summary: Summary) -> None:
        self.send(records)
        self.run.summary.update({"status": summary["status"], "steps": summary["steps"]} | events(summary))

    def close(self, steps: int | None) -> None:
        try:
            self.logger.finalize("failed" if steps is None else "success")
        finally:
            self.client.finish(self.run, exit_code=int(steps is None))
        if self.run.offline:
            self.note.write(steps=steps, offline=self.note.values["offline"] | {"step": self.step})
        else:
            self.note.write(steps=steps, step=self.step)


class WandbChannel(Channel):
    """Online, a run is followed as it trains. Offline, it is written in one piece when it ends."""

    def __init__(self, name: str, jobs: list[Job]) -> None:
        super().__init__(name, jobs)
        self.sweep, self.given_id = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
        self.trial = jobs[-1]  # Baselines come before the jobs that need them.
        self.options = functools.cache(self._read_options)
        self.modes: dict[str, str] = {}
        self.offline_roots: set[Path] = set()

    def check(self) -> None:
        for job in self.jobs:
            self.options(job)
        if self.given_id and set(self.given_id) & set(":;,#?/'\\"):
            raise UserError(f"WANDB_RUN_ID={self.given_id} is impossible: it must have none of : ; , # ? / ' \\")

    def connect(self, sweep_name: str, say: Callable[[str], None]) -> Client:
        self.sweep_name, self.say, self.client = sweep_name, say, Client(say)
        self.modes = {asked: choose_mode(asked) for asked in {self.options(job).mode for job in self.jobs}}
        if self.modes.get("online") == "offline":
            say("logger.mode=online needs `wandb login`, and WANDB_MODE unset. Logging goes on offline.")
        if self.given_id and len(self.jobs) > 1:
            whose = "the sweep's trial" if self.sweep else "WANDB_RUN_ID"
            say(f"Only {self.trial.name} is logged as {whose}. The other jobs are W&B runs of their own.")
        self.jobs = [job for job in self.jobs if self._mode(job) != "disabled"]
        self.width = 8 if "online" in self.modes.values() else 1
        return self.client

    def hint(self) -> str | None:
        return "\n".join(filter(None, map(upload_hint, sorted(self.offline_roots)))) or None

    def is_live(self, job: Job) -> bool:
        return self._mode(job) == "online" and self.client.is_up()

    def destination(self, job: Job) -> object:
        options = self.options(job)
        return [options.project, options.entity, self._given_id(job)]

    def note(self, job: Job, summary: Summary) -> Note:
        note = super().note(job, summary)
        if note.is_new and not self._given_id(job):
            options = self.options(job)
            note.values |= self._released.get(json.dumps([summary["begun"], options.project, options.entity]), {})
        return note

    def has(self, job: Job, note: Note, summary: Summary) -> bool:
        """A run that was written offline is sent as soon as the server can be reached."""
        labels, offline = note.values.get("labels", {}), note.values.get("offline")
        if not self.is_live(job):
            self.offline_roots.add(self._root(job))
        elif offline and awaits_upload(self._root(job) / "wandb" / offline["folder"]):
            return False
        return super().has(job, note, summary) and labels | self._labels(job) == labels

    def open(self, job: Job, note: Note, config: Node) -> Stream:
        options = self.options(job)
        labels = note.values.get("labels", {}) | self._labels(job)
        chosen = {"group": self.sweep_name, "name": job.name} | labels
        settings = {_LABELS[key]: value for key, value in chosen.items()}
        settings |= {"project": options.project, "entity": options.entity, "root_dir": str(self._root(job))}
        _settle(note, root := self._root(job))
        run_id = note.values.get("id") or self._claim(job, note) or _new_id()
        if self.sweep and run_id == self.given_id:
            settings, config = settings | {"sweep_id": self.sweep}, config | _trial_parameters()
        shared = options.model_dump(include={"project", "entity", "mode"}) | {"group": chosen["group"]}
        note.write(id=run_id, steps=None, labels=labels, settings=shared)
        # An upload appends. If we cannot tell where the server's run ends, the whole becomes a run of its own.
        offline_id = _new_id() if note.values["step"] is None else run_id
        try:
            run = self.client.start(self._mode(job), config, run_id, offline_id, **settings)
        except DeletedError:
            note.write(id=(run_id := _new_id()), step=-1)
            run = self.client.start(self._mode(job), config, run_id, run_id, **settings)
        if earlier := note.values.get("offline"):
            shutil.rmtree(root / "wandb" / Path(earlier["folder"]).name, ignore_errors=True)
        if run.offline:
            self.offline_roots.add(root)
            note.write(offline={"folder": Path(run.dir).parent.name, "id": run.id, "step": None})
        else:
            note.write(offline=None, step=None)
        run.define_metric("*", step_metric="step")
        own = {key: value for key, value in self.node(job).items() if key in self._own_keys}
        return WandbStream(self.target(experiment=run, prefix=options.prefix, **own), note, self.client)

    @functools.cached_property
    def _own_keys(self) -> set[str]:
        """The options that a subclass adds."""
        return self._parameters - inspect.signature(WandbLogger).parameters.keys()

    def _read_options(self, job: Job) -> Options:
        """`logger.wandb.KEY` comes before `logger.KEY`, and that before W&B's variable."""
        found: dict[str, tuple[str, Any]] = {}
        for key, variable in _VARIABLES.items():
            if value := os.environ.get(variable):
                found[key] = variable, [tag for tag in value.split(",") if tag] if key == "tags" else value
        short = {key: value for key, value in (job.config.logger or {}).items() if key in SHORT_KEYS}
        for prefix, node in ("logger", short), (self.path, self.node(job)):
            for key, value in node.items():
                fixed = self.sweep and key in ("project", "entity") and key in found  # A trial stays with its sweep.
                if key not in ("_target_", *self._own_keys) and value not in (None, "", []) and not fixed:
                    found[key] = f"{prefix}.{key}", value
        try:
            options = parse(Options, {key: value for key, (_, value) in found.items()}, f"{self.path}.")
        except UserError as error:
            message = str(error)
            for key, (source, _) in found.items():
                if message.startswith(f"{self.path}.{key}"):
                    raise UserError(message.replace(f"{self.path}.{key}", source, 1)) from None
            raise
        return options.model_copy(update={"mode": "offline"}) if options.offline else options

    def _mode(self, job: Job) -> str:
        return self.modes[self.options(job).mode]

    def _root(self, job: Job) -> Path:
        return Path(self.options(job).save_dir or self.out).expanduser().absolute()

    def _labels(self, job: Job) -> Node:
        """Those that the user set. A logged run is opened again when they change."""
        return self.options(job).model_dump(include=set(_LABELS), exclude_none=True)

    def _given_id(self, job: Job) -> str | None:
        return self.given_id if job is self.trial else None

    def _claim(self, job: Job, note: Note) -> str | None:
        """WANDB_RUN_ID goes to the first run that asks."""
        if not (given := self._given_id(job)):
            return None
        claim = note.path.with_name(f"{given}.id")
        if claim.exists() and claim.read_text() != note.key:
            self.say(f"WANDB_RUN_ID={given} belongs to an earlier run, so {job.name} has an id of its own.")
            return None
        claim.write_text(note.key)
        return given

    @functools.cached_property
    def _released(self) -> dict[str, Node]:
        """The notes of format 1, by the run's beginning, project and entity: its folder may have been renamed."""
        notes, root = {}, self.out / "wandb"
        offline = {path.name.rpartition("-")[2]: path.name for path in root.glob("offline-run-*")}
        for path in root.glob("logged/*.json"):
            if {"id", "made_from", "steps", "settings"} <= (old := _read(path)).keys():
                note = {"id": old["id"], "steps": old["steps"], "labels": {"group": old["settings"]["group"]}}
                if folder := offline.get(old["id"]):
                    note["offline"] = {"folder": folder, "id": old["id"], "step": old["steps"]}
                else:
                    note["step"] = old["steps"]
                notes[json.dumps(old["made_from"])] = note
        return notes


def _trial_parameters() -> Node:
    """Under the sweep's own names, such as `model.width`, by which its search and its charts read them."""
    path = os.environ.get("WANDB_SWEEP_PARAM_PATH")
    content = yaml.safe_load(Path(path).read_bytes()) if path else {}
    return {key: entry["value"] for key, entry in content.items() if isinstance(entry, dict)}
