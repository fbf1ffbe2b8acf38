"""From a command line to the resolved config of every job. Hydra composes each choice of groups once."""

import copy
import functools
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from grokking.config import GROUPS, NAMED_GROUPS, Config, Node, Role, keys_with
from grokking.config.values import LAMBDAS, MAX_JOBS, unknown_key
from grokking.errors import UserError, nearest
from grokking.multirun.planning.request import Request
from grokking.multirun.plugins import user_configs
from grokking.multirun.plugins.overrides import Axes, Point, count, parse_arguments, parse_block, points
from grokking.tasks.keys import fixed_size, validate

_NOT_ALWAYS_USED = {
    "lam": f"lam has no penalty to weigh. {LAMBDAS}",
    "p": "p has no effect on this operation, which has its own set of symbols.",
    "skip_zero": "skip_zero has no effect on this operation, which has its own set of symbols.",
    "sampling": "sampling has no effect with batch_size=null, which trains on all examples at once.",
    "tokens": "tokens has no effect with op=parity, whose input is its bits.",
}


def _lam(default: float, *, _root_: Any) -> Any:
    """`${lam:10}` is the top-level `lam` if that is set, and otherwise 10."""
    return default if _root_.lam is None else _root_.lam


OmegaConf.register_new_resolver("lam", _lam, replace=True)


def compose(arguments: list[str], config_dir: Path | None = None, multirun: bool = True) -> Request:
    axes = parse_arguments(arguments)
    if "name" in axes:
        raise UserError("name labels a block of an experiment's grid. To name a sweep in W&B, set logger.group.")
    swept = [key for key, values in axes.items() if len(values) > 1]
    if swept and not multirun and "experiment" not in axes:
        raise UserError(f"{swept[0]} has several values. To sweep over them, add -m.")
    with (
        tempfile.TemporaryDirectory() as staging,
        hydra.initialize_config_module("grokking.conf", version_base="1.3"),
    ):
        return _Composer(config_dir, Path(staging)).request(axes)


class _Composer:
    def __init__(self, config_dir: Path | None, staging: Path) -> None:
        self.staging, self.broken = staging, {}
        if config_dir:
            self.broken = user_configs.stage(config_dir, staging)
            if str(config_dir.resolve()) not in sys.path:
                sys.path.append(str(config_dir.resolve()))
        self.base, self.choices = functools.cache(self._base), functools.cache(user_configs.choices)
        self.used: set[str] = set()

    def request(self, axes: Axes) -> Request:
        blocks = []
        for experiment in axes.get("experiment", [None]):
            selected = {"experiment": [experiment]}
            grid = self.base(self._selection({"experiment": experiment}))[0]["grid"]
            blocks += [parse_block(block) | axes | selected for block in grid or [{}]]
        if sum(map(count, blocks)) > MAX_JOBS:
            raise UserError(f"The sweep has more than {MAX_JOBS:,} jobs, which is the limit.")
        names = [str(block.pop("name", [f"block {i + 1}"])[0]) for i, block in enumerate(blocks)]
        names = [name for name, block in zip(names, blocks, strict=True) for _ in range(count(block))]
        jobs = [self._job(point) for block in blocks for point in points(block)]
        configs = [config for config, _ in jobs]
        for key in dict.fromkeys(key for block in blocks for key in block if key not in self.used):
            raise _unused(key, configs[0].model_dump())
        for key in keys_with(Role.COMMAND):
            if any(getattr(config, key) != getattr(configs[0], key) for config in configs):
                raise UserError(f"{key} cannot be swept: it is the same for all jobs of a command.")
        if any(launcher != jobs[0][1] for _, launcher in jobs):
            raise UserError("The launcher cannot be swept: it is the same for all jobs of a command.")
        experiments = [str(name).lower() for name in axes.get("experiment", []) if name]
        return Request(configs, jobs[0][1], experiments, names)

    def _selection(self, point: Point) -> tuple[str, ...]:
        """The point's choices of groups, as Hydra overrides."""
        lines = []
        for group in user_configs.ALL_GROUPS:
            if group not in point or (group == "experiment" and point[group] is None):
                continue
            names = point[group] if isinstance(point[group], list) else [point[group]]
            names = ["none" if name is None else str(name) for name in names]
            if group in NAMED_GROUPS:
                names = [self._choice(group, name) for name in names if name.lower() != "none"]
                if len(set(names)) < len(names):
                    raise UserError(f"{group}={point[group]} lists a name twice.")
                lines.append(f"{group}=[{','.join(map(repr, names))}]")
            elif len(names) != 1:
                raise UserError(f"{group} takes one name. To sweep it, write -m {group}=x,y.")
            else:
                lines.append(f"{group}={self._choice(group, names[0])!r}")
        return tuple(lines)

    def _choice(self, group: str, name: str) -> str:
        known = self.choices(group, self.staging) + (["basic"] if group == "hydra/launcher" else [])
        name = name.removesuffix(".yaml").removesuffix(".yml")
        found = next((c for c in (name, name.lower(), name.lower().replace("-", "_")) if c in known), None)
        if found is None:
            raise UserError(f"Unknown {group}={name}. {nearest(name, known)}")
        if error := self.broken.get(self.staging / group / f"{found}.yaml"):
            raise error
        return found

    def _base(self, selection: tuple[str, ...]) -> tuple[Node, Node]:
        """The unresolved config and the launcher's settings."""
        path = self.staging.as_posix()
        try:
            with warnings.catch_warnings(action="ignore"):  # Without `_self_` a file comes last, as is meant.
                composed = hydra.compose("config", [*selection, f"hydra.searchpath=['file://{path}']"], True)
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            reason = " ".join(str(error).split("Config search path")[0].split()).replace(path, "")
            raise UserError(f"The config cannot be composed: {reason or error.__cause__}") from None
        except Exception:
            for unreadable in self.broken.values():
                raise unreadable from None
            raise
        config: Any = OmegaConf.to_container(composed)
        settings = config.pop("hydra")
        chosen = settings["runtime"]["choices"]
        for group in GROUPS:
            if isinstance(config.get(group), str | list):
                raise UserError(
                    f"`{group}: {config[group]}` selects nothing where it stands. Put it in a block of `grid`, "
                    f"or under `defaults` as `- override /{group}: {config[group]}`."
                )
        _refuse_hydra_settings(self.staging, chosen.get("experiment"))
        grid = config["grid"] if isinstance(config["grid"], list) else [config["grid"] or {}]
        swept = settings["sweeper"].get("params") or {}
        config["grid"] = [parse_block(block) | swept for block in grid or [{}]]
        return config | {"setup": chosen["setup"]}, settings["launcher"]

    def _job(self, point: Point) -> tuple[Config, Node]:
        config, launcher = copy.deepcopy(self.base(self._selection(point)))
        del config["grid"]
        literal = {key: point[key] for key in ("op", "table", "branch", "out") if key in point}
        for key, value in sorted(point.items(), key=lambda item: not item[0].endswith("._target_")):
            if key.startswith("hydra.launcher."):
                applied = _assign(launcher, key.removeprefix("hydra.launcher."), value, anywhere=True)
            else:
                applied = key in user_configs.ALL_GROUPS or key in literal or _assign(config, key, value)
            if applied and key not in _NOT_ALWAYS_USED:
                self.used.add(key)
        if "${lam" in repr(config["intervention"]) or config["lam"] is None:
            self.used.add("lam")
        elif "lam" in point:
            config["lam"] = None
        else:
            raise _unused("lam", config)
        if literal.get("table", config["table"]) and (clash := {"op", "p", "skip_zero"} & point.keys()):
            raise UserError(f"{clash.pop()} has no effect beside table, which fixes the examples.")
        job = validate(_resolve(config) | literal)
        for key in job.model_extra or {}:
            raise _unused(key, config)
        if not fixed_size(job.operations[0]):
            self.used |= {"p", "skip_zero"}
        if job.batch_size:
            self.used.add("sampling")
        if not job.parity:
            self.used.add("tokens")
        return job, launcher


def _assign(config: Node, key: str, value: Any, anywhere: bool = False) -> bool:
    """Whether the job has such a key. The options of a `_target_` are checked later, against its signature."""
    *parents, leaf = key.split(".")
    node: Any = config
    for parent in parents:
        node = node.get(parent) if isinstance(node, dict) else None
    if not isinstance(node, dict) or not (leaf in node or "_target_" in node or anywhere):
        return False
    if leaf == "_target_" and node.get(leaf) != value:
        node.clear()
    node[leaf] = node[leaf] | value if isinstance(value, dict) and isinstance(node.get(leaf), dict) else value
    return True


def _resolve(config: Node) -> Node:
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return dict(resolved)


def _unused(key: str, config: Node) -> UserError:
    group, _, rest = key.partition(".")
    if key in _NOT_ALWAYS_USED:
        return UserError(_NOT_ALWAYS_USED[key])
    if key.startswith("hydra"):
        return UserError(f"{key} would have no effect. Use out for the folder and hydra/launcher for the launcher.")
    if group in NAMED_GROUPS and rest:
        name = rest.partition(".")[0]
        if name in user_configs.choices(group) and "." in rest:
            return UserError(f"{key} has no effect, because no job has {group}={name}.")
        options = [f"{group}.{member}.{option}" for member, node in config[group].items() for option in node]
        return unknown_key(key, options or [group])
    if isinstance(config.get(group), dict):
        return unknown_key(key, [f"{group}.{option}" for option in config[group]])
    if group == "logger":
        return UserError(f"{key} has no effect with logger=none.")
    nested = [f"{part}.{option}" for part in ("model", "optimizer") for option in config[part]]
    exact = [name for name in nested if name.endswith(f".{key}")]
    return unknown_key(key, exact or [*Config.model_fields, "experiment", *nested])


def _refuse_hydra_settings(staging: Path, experiment: str | None) -> None:
    path = staging / "experiment" / f"{experiment}.yaml"
    settings: Any = OmegaConf.select(OmegaConf.load(path), "hydra") if path.exists() else None
    for key in settings or {}:
        if key not in ("mode", "launcher", "sweeper") or (key == "sweeper" and set(settings[key]) - {"params"}):
            raise UserError(f"hydra.{key} in the experiment {experiment} would have no effect. Remove it.")
