"""A job: a checked config, with its identity, its folder and the jobs that it needs."""

import functools
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from grokking.config import NAMED_GROUPS, Config, Node, Role, keys_with, targets
from grokking.errors import UserError
from grokking.storage import events
from grokking.storage.folder import FINISHED, Folder, Summary
from grokking.storage.identity import run_name, setting_name
from grokking.storage.source_code import source_digest
from grokking.tasks.tables import Table


@functools.cache
def _file_digest(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise UserError(f"branch={path} is not a checkpoint that can be read: {error.strerror}.") from None


def complete(config: Config) -> Config:
    """The config with every option of every `_target_` checked and spelt out."""
    done: Node = {group: {} for group in NAMED_GROUPS}
    for group, path, node in config.nodes():
        place = done[group] if group in NAMED_GROUPS else done
        place[path.removeprefix(f"{group}.")] = targets.complete(node, group, path)
    weights = {node["lam"] for node in done["intervention"].values() if "lam" in node}
    branch = config.branch and _file_digest(Path(config.branch))
    return config.replace(**done, lam=weights.pop() if len(weights) == 1 else config.lam, branch_digest=branch)


@dataclass(eq=False)
class Job:
    config: Config
    table: Table | None = None
    needs: dict[str, "Job"] = field(default_factory=dict)
    group: str = ""  # Jobs with the same value can share a step.
    size: int = 0  # The number of parameters.
    copies: int = 0  # Of the weights, that its interventions hold.
    batch: int = 0  # Examples in a step.

    @cached_property
    def name(self) -> str:
        return run_name(self.config)

    @cached_property
    def setting(self) -> str:
        return setting_name(self.config)

    @cached_property
    def folder(self) -> Folder:
        return Folder(Path(self.config.out).expanduser().absolute() / self.name)

    @cached_property
    def sources(self) -> dict[str, str]:
        named = (node["_target_"] for group, _, node in self.config.nodes() if group != "analysis")
        return {target: source_digest(target) for target in named}

    def shape(self) -> Node:
        """All that must agree for two jobs to share a step."""
        config = self.config
        shape = config.model_dump(include=set(keys_with(Role.SHAPE)))
        shape["optimizer"] = _constants(config.optimizer)
        for group in ("intervention", "curriculum"):
            shape[group] = [(name, _constants(node)) for name, node in shape[group].items()]
        return shape | {"several": len(config.operations) > 1 and config.op}

    def taken(self) -> dict[str, Any]:
        """What the runs that this one needs stand at. They must have finished."""
        found = {}
        for piece, job in self.needs.items():
            summary = job.folder.summary() or {}
            fixed = job.config.probe.get("trajectory", {}).get("until") or job.config.within
            until = job.config.steps if fixed else summary.get("t_stop") or summary.get("steps")
            found[piece] = {"run": job.name, "until": until, "sources": summary.get("sources")}
        return found

    def staleness(self, summary: Summary) -> str | None:
        """Why the stored run is not what this job would compute."""
        if self.config.stale == "keep":
            return None
        for target, source in self.sources.items():
            if summary.get("sources", {}).get(target) != source:
                return f"the source of {target} has changed"
        return "the run that it builds on has changed" if summary.get("needs", {}) != self.taken() else None

    def is_done(self, summary: Summary | None) -> bool:
        if summary is None or summary["status"] not in FINISHED or self.staleness(summary):
            return False
        budget = self.config.steps, self.config.early_stop, self.config.tail
        return bool(summary["status"] == "diverged" or summary["steps"] >= events.last_step(*budget, summary["t_stop"]))

    def absorb(self, twin: "Job") -> None:
        """Also do whatever a job with the same identity asks for."""
        mine, theirs = self.config, twin.config
        self.config = mine.replace(
            steps=max(mine.steps, theirs.steps),
            tail=max(mine.tail, theirs.tail),
            early_stop=mine.early_stop and theirs.early_stop,
            analysis=theirs.analysis | mine.analysis,
        )


def _constants(node: Node) -> Node:
    return {key: value for key, value in node.items() if not isinstance(value, float) and key not in targets.WINDOW}
