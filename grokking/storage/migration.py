"""Reads format 1 as format 2, in memory. Nothing here writes.

A folder keeps its name, and each of its files is replaced whole when its run next goes on. Both formats of
every file are read in any mixture, so there is no moment at which a kill could leave it half migrated.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

from grokking.config import NAMED_GROUPS, Node, built_in
from grokking.storage import events
from grokking.storage.identity import checkpoint_digest, digest, read_notes
from grokking.tasks import formula

# What the hash in a format 1 folder's name left out.
_NOT_HASHED = (
    "out",
    "logger",
    "device",
    "compile",
    "checkpoint_seconds",
    "stale",
    "analysis",
    "lam",
    "score_seeds",
    "steps",
    "early_stop",
    "tail",
    "table",
    "probe_every",
)
_COUNTS_NO_STEPS = ("Sgd", "Lion")


def upgrade(summary: Node, path: Path, records: Callable[[], list[events.Record]]) -> Node:
    """The summary of the format 1 run in `path`. It has no witness, and a `flaw` if it is known to be wrong."""
    old, arithmetic = summary["config"], summary["arithmetic"]
    config = _config(old, path) | {"precision": arithmetic["products"]}
    sources = {target: [code] for target, code in summary["sources"].items() if not built_in.is_built_in(target)}
    summary = summary | {"config": config, "sources": sources, "arithmetic": arithmetic | {"fused": True}}
    summary |= {"package": None, "witness": None, "first_steps": _first_steps(config)}
    if not events.is_record(summary["steps"], config["eval_every"]):  # Its last record was counted in its events.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            summary |= events.find_events(records(), config["grok_acc"], config["onset_floor"], config["eval_every"])
        if summary["status"] == "grokked":
            summary["status"] = events.status(summary, diverged=False)
    if old["branch"]:
        config["init_scale"], config["branch_digest"] = 1.0, f"format 1: {old['branch']}"
        if parent := _parent_file(old, config["data_digest"], path):
            config["branch_digest"], summary["flaw"] = checkpoint_digest(parent), _branch_flaw(config, parent)
    return summary


def parent_config(notes: Node, path: Path) -> Node:
    """The config in the file `RUN/checkpoints/STEP.safetensors`."""
    config = notes["config"]
    return dict(config) if "format" in notes else _config(config, path.parent.parent) | {"precision": "fp32"}


def _config(old: Node, path: Path) -> Node:
    config = old | {"data_digest": old["table"] and _table_digest(path)}
    for group in ("model", "optimizer"):
        config[group] = built_in.relocated(old[group])
    return config | {
        group: {n: built_in.relocated(node) for n, node in old.get(group, {}).items()} for group in NAMED_GROUPS
    }


def _table_digest(path: Path) -> str:
    try:
        return hashlib.sha256((path / "table.csv").read_bytes()).hexdigest()[:16]
    except OSError:
        return f"format 1: {path.name}"


def _first_steps(config: Node) -> dict[str, int]:
    found = {}
    for name, node in config["intervention"].items():
        kind = built_in.short_id(node["_target_"])
        wait = 2 * node["period"] + 1 if kind == "OnlineDim" else node["length"] - 1 if kind == "GrokfastAverage" else 0
        found[f"intervention.{name}"] = node["start"] + wait
    return found


def _parent_file(old: Node, table: str | None, path: Path) -> Path | None:
    """The file that was branched from, at its old path or beside this run. The folder's name vouches for it."""
    named = Path(old["branch"]).expanduser()
    hashed = {key: value for key, value in old.items() if key not in _NOT_HASHED}
    hashed |= {group: list(old[group].items()) for group in ("intervention", "curriculum")}
    hashed["op"] = table or [
        formula.canonical(op) for op in (old["op"] if isinstance(old["op"], list) else [old["op"]])
    ]
    for file in named, *(out.joinpath(*named.parts[-3:]) for out in (path.parent, path.parent.parent)):
        with contextlib.suppress(OSError):
            content = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
            if digest(hashed | {"branch": content}, 10) in path.name:
                return file
    return None


def _branch_flaw(config: Node, file: Path) -> str | None:
    parent = parent_config(read_notes(file), file)
    if parent["data_digest"] != config["data_digest"]:
        return "it branched from a run on another table"
    counts_steps = built_in.short_id(config["optimizer"]["_target_"]) not in _COUNTS_NO_STEPS
    if counts_steps and parent["optimizer"] != config["optimizer"] and file.stem != "0":
        return "its optimiser's moments restarted at the branch, but their count of steps did not"
    return None
