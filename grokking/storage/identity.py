"""What makes two runs the same, and what makes them one setting."""

import hashlib
import json
import re

from grokking.config import NAMED_GROUPS, Config, Node, Role, keys_with, targets
from grokking.tasks import formula

HASH_LENGTH = 12
_IN_ORDER = ("intervention", "curriculum")  # Their members apply one after another.


def digest(value: object, length: int = HASH_LENGTH) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def identity(config: Config) -> Node:
    """All that decides a run's numbers, less whatever has its neutral value. It imports no component."""
    values = config.model_dump(include=set(keys_with(Role.IDENTITY)), exclude_defaults=True)
    values["op"] = None if config.data_digest else list(map(formula.canonical, config.operations))
    for key, value in values.items():
        if key in NAMED_GROUPS:
            members = {name: targets.essence(node, key) for name, node in value.items()}
            values[key] = list(members.items()) if key in _IN_ORDER else members
        elif isinstance(value, dict) and "_target_" in value:
            values[key] = targets.essence(value, key)
    return values


def run_name(config: Config) -> str:
    """The name of a new run's folder. It ends in the hash of its identity."""
    return f"{_readable(config, f'seed{config.seed}')}-{digest(identity(config))}"


def setting_name(config: Config) -> str:
    """The same for runs that differ in the seed alone."""
    return f"{_readable(config)}-{digest(identity(config) | {'seed': None}, 8)}"


def _readable(config: Config, *seed: str) -> str:
    ops = "table" if config.table else "+".join(map(formula.canonical, config.operations))
    parts = [config.setup, ops, f"lr{config.lr:g}", f"wd{config.wd:g}", *seed, *config.curriculum, *config.intervention]
    return "-".join(re.sub(r"[^\w.+-]+", "_", part.replace(" ", ""), flags=re.ASCII)[:24] for part in parts)[:100]
