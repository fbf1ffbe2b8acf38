"""A job: a checked config, with its identity, its folder and the jobs that it needs."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from grokking import events, formula, targets
from grokking.config import NAMED_GROUPS, Config, operations
from grokking.errors import UserError
from grokking.sources import source_digest
from grokking.store import FINISHED, Folder, Summary
from grokking.table import Table

# Keys that cannot change the numbers of a step or a record. `lam` has been copied into the penalties.
_NOT_IDENTITY = {"out", "logger", "device", "compile", "checkpoint_seconds", "stale", "analysis", "lam"}
_NOT_IDENTITY |= {"score_seeds"}
_BUDGET = {"steps", "early_stop", "tail"}
# Keys whose values are tensors in the step, or matter only outside it.
_PER_ROW = {"setup", "op", "table", "skip_zero", "within", "seed", "lr", "wd", "clip", "warmup"}
_PER_ROW |= {"grok_acc", "onset_floor", "probe_every", "data_seed", "label_noise", "init_scale", "branch"}


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


@functools.cache
def _file_digest(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise UserError(f"branch={path} is not a checkpoint that can be read: {error.strerror}.") from None


def nodes(config: Config) -> list[tuple[str, str, Config]]:
    """The group, the path and the options of everything that a config builds."""
    single = [(group, group, config[group]) for group in ("model", "optimizer")]
    return single + [(g, f"{g}.{name}", node) for g in NAMED_GROUPS for name, node in config[g].items()]


def complete(config: Config) -> Config:
    """The config with every option of every `_target_` checked and spelt out."""
    config = dict(config)
    for group in ("model", "optimizer"):
        config[group] = targets.complete(config[group], group, group)
    for group in NAMED_GROUPS:
        config[group] = {name: targets.complete(node, group, f"{group}.{name}") for name, node in config[group].items()}
    weights = {node["lam"] for node in config["intervention"].values() if "lam" in node}
    if len(weights) == 1:
        config["lam"] = weights.pop()
    return config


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
    def identity(self) -> Config:
        config = {key: value for key, value in self.config.items() if key not in _NOT_IDENTITY | _BUDGET}
        config["op"] = self.table.digest if self.table else list(map(formula.canonical, operations(config)))
        del (
            config["table"],
            config["probe_every"],
        )  # The table counts by content; the probes hold their interval.
        config["branch"] = config["branch"] and _file_digest(Path(config["branch"]))
        return config | {group: list(config[group].items()) for group in ("intervention", "curriculum")}

    @cached_property
    def name(self) -> str:
        config = self.config
        ops = "table" if self.table else "+".join(self.identity["op"])
        parts = [config["setup"], ops, f"lr{config['lr']:g}", f"wd{config['wd']:g}", f"seed{config['seed']}"]
        parts += [*config["curriculum"], *config["intervention"]]
        readable = "-".join(re.sub(r"[^\w.+-]+", "_", part.replace(" ", ""), flags=re.ASCII)[:24] for part in parts)
        return f"{readable[:100]}-{digest(self.identity)}"

    @property
    def setting(self) -> str:
        """The same for runs that differ in the seed alone."""
        readable = re.sub(r"-seed\d+", "", self.name.rpartition("-")[0])
        return f"{readable}-{digest(self.identity | {'seed': None}, 6)}"

    @cached_property
    def folder(self) -> Folder:
        return Folder(Path(self.config["out"]).expanduser().absolute() / self.name)

    @cached_property
    def sources(self) -> dict[str, str]:
        named = (node["_target_"] for group, _, node in nodes(self.config) if group != "analysis")
        return {target: source_digest(target) for target in named}

    def shape(self) -> Config:
        """All that must agree for two jobs to share a step."""
        shape = {key: value for key, value in self.identity.items() if key not in _PER_ROW}
        shape["optimizer"] = _constants(shape["optimizer"])
        for group in ("intervention", "curriculum"):
            shape[group] = [(name, _constants(node)) for name, node in shape[group]]
        return shape | {"several": len(operations(self.config)) > 1 and self.config["op"]}

    def taken(self) -> dict[str, Any]:
        """What the runs that this one needs stand at. They must have finished."""
        found = {}
        for piece, job in self.needs.items():
            summary = job.folder.summary() or {}
            fixed = job.config["probe"].get("trajectory", {}).get("until") or job.config["within"]
            until = job.config["steps"] if fixed else summary.get("t_stop") or summary.get("steps")
            found[piece] = {"run": job.name, "until": until, "sources": summary.get("sources")}
        return found

    def staleness(self, summary: Summary) -> str | None:
        """Why the stored run is not what this job would compute."""
        if self.config["stale"] == "keep":
            return None
        for target, source in self.sources.items():
            if summary.get("sources", {}).get(target) != source:
                return f"the source of {target} has changed"
        return "the run that it builds on has changed" if summary.get("needs", {}) != self.taken() else None

    def is_done(self, summary: Summary | None) -> bool:
        if summary is None or summary["status"] not in FINISHED or self.staleness(summary):
            return False
        budget = self.config["steps"], self.config["early_stop"], self.config["tail"]
        return bool(summary["status"] == "diverged" or summary["steps"] >= events.last_step(*budget, summary["t_stop"]))

    def absorb(self, twin: "Job") -> None:
        """Also do whatever a job with the same identity asks for."""
        mine, theirs = self.config, twin.config
        mine["steps"], mine["tail"] = max(mine["steps"], theirs["steps"]), max(mine["tail"], theirs["tail"])
        mine["early_stop"] &= theirs["early_stop"]
        mine["analysis"] = theirs["analysis"] | mine["analysis"]


def _constants(node: Config) -> Config:
    return {key: value for key, value in node.items() if not isinstance(value, float) and key not in targets.WINDOW}
