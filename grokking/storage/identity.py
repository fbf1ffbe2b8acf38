"""What makes two runs the same, and what makes them one setting."""

import hashlib
import json
import re
from pathlib import Path

from safetensors import safe_open

from grokking.config import NAMED_GROUPS, Config, Node, Role, built_in, keys_with, targets, trainer
from grokking.tasks import formula, keys

HASH_LENGTH = 12
IN_ORDER = ("intervention", "curriculum", "schedule", "callbacks")  # Their members apply one after another.


def digest(value: object, length: int = HASH_LENGTH) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def identity(config: Config) -> Node:
    """All that decides a run's numbers, less whatever has its neutral value. It imports no component."""
    values = config.model_dump(include=set(keys_with(Role.IDENTITY)), exclude_defaults=True)
    values["op"] = _operations(config)
    for key in keys.unused(config) - {"op"} if config.task or config.train_size or config.split else ():
        values.pop(key, None)
    if config.task and built_in.short_id(config.task["_target_"]) == "arrays":
        values["task"] = {"_target_": config.task["_target_"]}  # Its options count through the examples that they give.
    if acting := trainer.acting(values.pop("trainer", {})):
        values["trainer"] = acting
    for key, value in values.items():
        if key in NAMED_GROUPS:
            members = {name: targets.essence(node, key) for name, node in value.items()}
            values[key] = list(members.items()) if key in IN_ORDER else members
        elif isinstance(value, dict) and "_target_" in value:
            values[key] = targets.essence(value, key)
    return values


def run_name(config: Config) -> str:
    """The name of a new run's folder. It ends in the hash of its identity."""
    return f"{_readable(config, f'seed{config.seed}')}-{digest(identity(config))}"


def setting_name(config: Config) -> str:
    """The same for runs that differ in the seed alone."""
    return f"{_readable(config)}-{digest(identity(config) | {'seed': None}, 8)}"


def read_notes(path: Path) -> Node:
    """The JSON in a safetensors file's metadata. Opening it also checks that the file is whole."""
    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get("notes", "null")) or {}


def checkpoint_digest(path: Path) -> str:
    """Of the state and the records in a file to branch from, but not of where or how long its run trained."""
    history = read_notes(path)["history"]
    with path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        return digest([history, hashlib.sha256(file.read()).hexdigest()], 16)


def _operations(config: Config) -> list[str] | None:
    """None where `op` only names data that count by their content."""
    return None if config.data_digest or config.task else list(map(formula.canonical, config.operations))


def _readable(config: Config, *seed: str) -> str:
    ops = "table" if config.table else "+".join(_operations(config) or config.operations)
    parts = [config.setup, ops, f"lr{config.lr:g}", f"wd{config.wd:g}", *seed, *config.curriculum, *config.intervention]
    return "-".join(re.sub(r"[^\w.+-]+", "_", part.replace(" ", ""), flags=re.ASCII)[:24] for part in parts)[:100]
