"""Which keys a job has: setting them, and saying why one would have no effect."""

import re
from typing import Any

from grokking.config import Config, Node, Role, keys_with, targets
from grokking.config.values import LAMBDAS, unknown_key
from grokking.errors import UserError
from grokking.multirun.plugins import user_configs

NOT_ALWAYS_USED = {
    "lam": f"lam has no penalty to weigh. {LAMBDAS}",
    **{
        key: f"{key} has no effect on this task or operation, which has its own set of symbols."
        for key in ("p", "skip_zero")
    },
    "op": "op has no effect beside another task.",
    "train_frac": "train_frac has no effect beside train_size or split, or on data that comes split.",
    "data_seed": "data_seed has no effect: the examples and their split are fixed, and nothing is drawn from them.",
    "groups.wd_scale": "A group's wd_scale has no effect with wd=0.",
    "sampling": "sampling has no effect with batch_size=null, which trains on all examples at once.",
    "tokens": "tokens has no effect on this task, whose inputs are its own.",
}


def names_a_target(key: str, value: object) -> bool:
    return key.endswith("._target_") or (isinstance(value, dict) and "_target_" in value)


def target(tree: Node, key: str) -> str | None:
    """The `_target_` whose option this would be."""
    node: Any = tree
    for name in key.split(".")[:-1]:
        node = node.get(name) if isinstance(node, dict) else None
    return node.get("_target_") if isinstance(node, dict) and not key.endswith("._target_") else None


def is_taken(tree: Node, key: str) -> bool:
    """Whether the option's `_target_` has it. This imports the target."""
    if (name := target(tree, key)) is None or key.split(".")[-1] in targets.framework_options(key.split(".")[0]):
        return True
    return targets.takes(name, key.split(".")[-1]) or targets.takes_any(name)


def assign(tree: Node, key: str, value: Any, added: bool) -> bool:
    """Whether the job has such a key. The options of a `_target_` are checked later, against its signature."""
    root, *_ = path = key.split(".")
    if root in Config.model_fields:
        is_open = (
            key == root
            or root == "trainer"
            or (root in (*user_configs.LIST_GROUPS, "task", "loss") and names_a_target(key, value))
        )
    else:
        is_open = added if root != "hydra" else "pool" in tree["hydra"]["launcher"]
    node: Any = tree
    for depth, name in enumerate(path, 1):
        if isinstance(node, list) and name.isdigit() and int(name) < len(node):
            if depth == len(path):
                node[int(name)] = value
            node = node[int(name)]
            continue
        if not isinstance(node, dict):
            return False
        is_open |= ("_target_" in node and root != "hydra") or (root == "groups" and depth == 3)
        if name not in node and not is_open:
            return False
        if depth == len(path):
            _merge(node, {name: value})
        elif is_open and (node.get(name) is None or (name == "loss" and isinstance(node[name], str))):
            node[name] = {}
        node = node[name]
    return True


def _merge(node: Node, values: Node) -> None:
    """Another `_target_` takes none of the old one's options."""
    if node.get("_target_") not in (None, values.get("_target_", node.get("_target_"))):
        node.clear()
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(node.get(key), dict):
            _merge(node[key], value)
        else:
            node[key] = value


def check(tree: Node, own: set[str], context: object) -> None:
    """A key that is not ours must be one of the user's `own`, or be referred to in the `context`."""
    for key in tree.keys() & keys_with(Role.DERIVED):
        raise UserError(f"{key} cannot be set: it is worked out from the other keys.")
    if str(tree.get("precision")).lower() == "auto":
        raise UserError("precision=auto is gone, as precision changes the results. Choose fp32, bf16, tf32 or fp64.")
    for key in sorted(tree.keys() - Config.model_fields.keys() - own - {"hydra"}):
        if not re.search(rf"\$\{{(?:[^{{}}]*\W)?{re.escape(key)}\b", repr(context)):
            raise unused(key, tree)


def unused(key: str, tree: Node) -> UserError:
    group, _, rest = key.partition(".")
    if key in NOT_ALWAYS_USED:
        return UserError(NOT_ALWAYS_USED[key])
    if group == "schedule" and rest.endswith(".of") and (node := (tree.get(group) or {}).get(rest[:-3])):
        return UserError(f"{key}={node['of']} is no real number of any job: none has such an intervention.")
    if group == "schedule" and rest.endswith(".final") and (node := (tree.get(group) or {}).get(rest[:-6])):
        return UserError(f"{key}={node['final']} has no effect: {node['of']} starts at that value.")
    if key == "name":
        return UserError("name labels a block of an experiment's grid. To name a sweep in W&B, set logger.group.")
    if group == "hydra":
        return unknown_key(key, [f"hydra.launcher.{name}" for name in tree["hydra"]["launcher"] if name != "_target_"])
    node = tree.get(group)
    if group == "logger" and not node:
        return UserError(f"{key} has no effect with logger=none.")
    if group in user_configs.LIST_GROUPS and rest:
        name = rest.partition(".")[0]
        if name in user_configs.choices(group) and "." in rest:
            return UserError(f"{key} has no effect, because no job has {group}={name}.")
        return unknown_key(key, _paths(group, node or {}) or [group])
    if rest and isinstance(node, dict):
        return unknown_key(key, _paths(group, node))
    nested = [path for part in ("model", "optimizer") for path in _paths(part, tree.get(part) or {})]
    exact = [name for name in nested if name.endswith(f".{key}")]
    settable = [name for name in Config.model_fields if name not in keys_with(Role.DERIVED)]
    return UserError(f"{unknown_key(key, exact or [*settable, 'experiment', *nested])} A key of your own is +{key}.")


def _paths(path: str, node: object) -> list[str]:
    if not isinstance(node, dict):
        return [path]
    return [found for key, value in node.items() for found in _paths(f"{path}.{key}", value)]
