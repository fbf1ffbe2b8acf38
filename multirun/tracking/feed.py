"""Copies runs from their folders to W&B, in a thread of the launcher, so that training never waits for it."""

import json
import os
import secrets
import shlex
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from grokking.config import Node
from grokking.multirun.execution.scheduler import Scheduler
from grokking.multirun.planning.jobs import Job
from grokking.storage.events import EVENTS, Record
from grokking.storage.folder import FINISHED, Summary, write_atomically
from grokking.storage.results import flatten

# W&B asks for at most 1,000 calls and 100,000 values a minute in a project.
CALLS_PER_MINUTE, VALUES_PER_MINUTE = 800, 80_000
OPEN_RUNS = 16  # Each holds file descriptors. The others are sent when they end.
ROWS_ONLINE = 200  # For a whole run that is sent at once. The folder keeps every record.
PATIENCE_SECONDS = 15
LEAN: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "disable_git": True,
    "symlink": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "init_timeout": PATIENCE_SECONDS,
    "finish_timeout": PATIENCE_SECONDS,
}


def choose_mode(asked: str) -> str:
    """Never prompts, and never touches the network."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    mode = os.environ.get("WANDB_MODE", "auto") if asked == "auto" else asked
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    os.environ.setdefault("WANDB_SILENT", "true")
    return "online" if wandb.login(prompt=False, verify=False) else "offline"


def upload_command(out: Path) -> str | None:
    if any((out / "wandb").glob("offline-run-*")):
        return f"wandb sync {shlex.quote(str(out / 'wandb'))}/offline-run-*"
    return None


def logged_settings(out: Path) -> Node:
    """The project, entity, group and mode of the run that was last logged from `out`."""
    notes = sorted((out / "wandb" / "logged").glob("*.json"), key=lambda path: path.stat().st_mtime)
    return dict(json.loads(notes[-1].read_bytes())["settings"]) if notes else {"project": "grokking", "mode": "auto"}


def thin(records: list[Record], most: int, keep: set[int]) -> list[Record]:
    """Evenly spaced records, with the last and those at the steps in `keep`."""
    stride = max(1, -(-len(records) // most))
    return [r for i, r in enumerate(records) if (len(records) - 1 - i) % stride == 0 or r["step"] in keep]


@dataclass
class _Open:
    run: Any
    note: Node
    last_step: int


def check(jobs: list[Job]) -> None:
    """Refuse loggers that cannot work, before anything is written."""


class Feed:
    """Offline, a run is written whole when it ends. Online, it is followed as it trains."""

    def __init__(self, jobs: list[Job], scheduler: Scheduler, group: str, say: Callable[[str], None]) -> None:
        self.scheduler, self.say, self.settings = scheduler, say, jobs[0].config.logger or {}
        self.out, self.group, self.mode = (
            jobs[0].folder.path.parent,
            self.settings.get("group") or group,
            "offline",
        )
        self.open: dict[Job, _Open] = {}
        self.sent, self.free_at, self.heard_at = 0, 0.0, time.monotonic()
        self.closing, self.abandoned = threading.Event(), False
        self.thread = threading.Thread(target=self._follow, daemon=True)
        if self.settings:
            self.thread.start()

    def close(self, wait: bool = True) -> None:
        """Send what is left, for as long as W&B answers."""
        self.abandoned = not wait
        self.closing.set()
        while self.thread.is_alive() and time.monotonic() - self.heard_at < (3 * PATIENCE_SECONDS if wait else 2):
            self.thread.join(0.2)
        if self.thread.is_alive() and wait:
            self.say("W&B does not answer. The runs are safe, and the same command sends them again.")
        self.abandoned = True
        if wait and self.settings and self.mode == "offline" and (command := upload_command(self.out)):
            self.say(f"W&B logged offline. To upload: {command}")

    def _follow(self) -> None:
        try:
            self.mode = choose_mode(self.settings["mode"])
            while self.mode != "disabled" and not self.abandoned:
                last = self.closing.is_set()
                self._pass()
                if last:
                    break
                self.closing.wait(5 if self.mode == "online" else 0.5)
        except Exception as error:
            self.say(f"W&B logging stopped, and training is unaffected: {error}")
        finally:
            for followed in self.open.values():
                followed.run.finish(exit_code=1)

    def _pass(self) -> None:
        try:
            self._send()
        except Exception as error:
            if self.mode != "online":
                raise
            self.say(f"W&B cannot be reached, so logging goes on offline: {str(error).splitlines()[0]}")
            self.mode, self.open = "offline", {}
            self._send()

    def _send(self) -> None:
        while self.sent < len(self.scheduler.finished) and not self.abandoned:
            self._finish(self.scheduler.finished[self.sent])
            self.sent += 1
        if self.mode == "online" and not self.closing.is_set():
            for job in list(self.scheduler.active):
                if job not in self.open and len(self.open) < OPEN_RUNS and job.folder.in_use():
                    summary = job.folder.summary()
                    if summary and summary["status"] == "interrupted":
                        self.open[job] = self._begin(job, summary)
                if job in self.open:
                    self._log(self.open[job], job.folder.records(), most=4, keep=set())
        self.heard_at = time.monotonic()

    def _finish(self, job: Job) -> None:
        summary, self.heard_at = job.folder.summary(), time.monotonic()
        if not summary or summary["status"] not in FINISHED:
            return
        # Two commands on one folder must not both log a run.
        with FileLock(self._note_path(job).with_suffix(".lock")):
            if job not in self.open and self._note(job, summary)["steps"] == summary["steps"]:
                return
            followed, records = self.open.pop(job, None) or self._begin(job, summary), job.folder.records()
            most = ROWS_ONLINE if self.mode == "online" else len(records)
            self._log(followed, records, most, keep={0, *(summary[event] for event in EVENTS)})
            followed.run.summary.update({key: summary[key] for key in ("status", "steps", *EVENTS)})
            followed.run.finish()
            write_atomically(
                self._note_path(job), json.dumps(followed.note | {"steps": summary["steps"]}), durable=False
            )

    def _note_path(self, job: Job) -> Path:
        return self.out / "wandb" / "logged" / f"{job.name}.json"

    def _note(self, job: Job, summary: Summary) -> Node:
        """The run's W&B id, and how far it has been logged. The id is random: a deleted one cannot be reused."""
        made_from = [summary["begun"], self.settings["project"], self.settings["entity"]]
        try:
            note = json.loads(self._note_path(job).read_bytes())
            if note["made_from"] == made_from and note["id"].isalnum():
                return dict(note)
        except (OSError, ValueError, KeyError):
            pass
        return {"id": secrets.token_hex(6), "made_from": made_from, "steps": None, "begun": False}

    def _begin(self, job: Job, summary: Summary) -> _Open:
        import wandb

        note = self._note(job, summary)
        if note["begun"] and self.mode == "offline":  # W&B cannot append offline: write it all anew.
            for piece in (self.out / "wandb").glob(f"offline-run-*-{note['id']}"):
                shutil.rmtree(piece)
        note |= {"begun": True, "steps": None, "settings": self.settings | {"group": self.group}}
        self._note_path(job).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._note_path(job), json.dumps(note), durable=False)
        online: Any = self.mode == "online"
        run = wandb.init(
            project=self.settings["project"],
            entity=self.settings["entity"],
            group=self.group,
            name=job.name,
            id=note["id"],
            resume="allow" if online else None,
            dir=self.out,
            mode="online" if online else "offline",
            reinit="create_new",
            config=summary["config"] | {"setting": job.setting, "interventions": flatten(job.config)["intervention"]},
            settings=wandb.Settings(**LEAN),
        )
        run.define_metric("step")
        run.define_metric("*", step_metric="step")
        return _Open(run, note, run.step - 1 if online else -1)

    def _log(self, followed: _Open, records: list[Record], most: int, keep: set[int]) -> None:
        for record in thin([r for r in records if r["step"] > followed.last_step], most, keep):
            if self.mode == "online":
                time.sleep(max(0, self.free_at - time.monotonic()))
                self.free_at = time.monotonic() + 60 * max(1 / CALLS_PER_MINUTE, len(record) / VALUES_PER_MINUTE)
            followed.last_step, self.heard_at = int(record["step"]), time.monotonic()
            followed.run.log(record | {"step": followed.last_step}, step=followed.last_step, commit=True)
