"""From a job's overrides to its config. Hydra composes each choice of groups once, and values are set on a copy."""

import copy
import functools
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from grokking.config import GROUPS, Config, Node, Role, keys_with
from grokking.config.built_in import CONF
from grokking.errors import UserError
from grokking.multirun.execution.objective import THIS_PROCESS
from grokking.multirun.planning.request import Request
from grokking.multirun.plugins import effects, keys, user_configs
from grokking.multirun.plugins.overrides import Speller, read
from grokking.multirun.plugins.resolver import Resolver
from grokking.multirun.plugins.session import Session
from grokking.storage import source_code
from grokking.tasks.keys import unused, validate

FUSED, GRID = "hydra_plugins.grokking.Fused", "hydra_plugins.grokking.Grid"


@dataclass
class Base:
    """What Hydra composes from a choice of groups. It is shared, so never change it."""

    tree: Node  # Unresolved, with no more of Hydra's node than the launcher.
    grid: list[object]
    settings: Node  # Hydra's node.
    own: set[str]  # The top-level keys that are the user's groups, or that a file declares with +.
    composed: DictConfig

    @property
    def choices(self) -> dict[str, Any]:
        return dict(self.settings["runtime"]["choices"])

    @property
    def fused(self) -> bool:
        return bool(self.settings["launcher"]["_target_"] == FUSED)

    @property
    def gridded(self) -> bool:
        return bool(self.settings["sweeper"]["_target_"] == GRID)

    def has_own(self, folder: str) -> bool:
        """Whether the user has set `hydra.run` or `hydra.sweep`."""
        return bool(self.settings[folder] != _default_folders()[folder])


@functools.cache
def _default_folders() -> Any:
    return OmegaConf.to_container(OmegaConf.load(CONF / "hydra" / "output" / "under_out.yaml"))


@dataclass
class Composed:
    """One job."""

    lines: list[str]  # The overrides that apply to it.
    base: Base
    tree: Node  # Unresolved.
    config: Config
    pool: Node
    used: set[str]
    unused: set[str]


_built_in: dict[tuple[str, ...], Base] = {}  # Those that nothing can change, which all commands of a process share.


class Composer:
    """Needs Hydra to be initialised. With Hydra's own config of the command, `${now:…}` is the same as there."""

    def __init__(self, session: Session, arguments: Sequence[str], master: DictConfig | None = None) -> None:
        self.session, self.speller = session, Speller(session.own_config, list(arguments), session.listed)
        self.resolver = Resolver(master)
        self.for_hydra, self.spell = functools.cache(self._for_hydra), functools.cache(self.speller.spell)

    def _for_hydra(self, line: str) -> bool:
        override = read(line)
        key = override.key_or_group
        if override.is_delete() or self.speller.selects(override):
            return True
        return key.split(".")[0] in ("hydra", "grid") and not key.startswith("hydra.launcher.")

    def spelt(self, lines: Iterable[str]) -> list[str]:
        """A job's overrides, as any sweeper and Hydra itself hand them on."""
        return [self.spell(line) for line in lines if not line.startswith("hydra.mode=")]

    def base(self, lines: Iterable[str]) -> Base:
        selection = tuple(filter(self.for_hydra, lines))
        if selection not in self.session.composed:
            fixed = not (self.session.folders or self.session.own_config) and all(map(_is_built_in, selection))
            known = _built_in if fixed else {}
            if selection not in known:
                known[selection] = _compose(self.session.config_name, selection)
            self.session.composed[selection] = known[selection]
        return self.session.composed[selection]

    def job(self, lines: Sequence[str], number: int = 0) -> Composed:
        base = self.base(lines)
        tree, settings = copy.deepcopy(base.tree), [read(line) for line in lines if not self.for_hydra(line)]
        given, absent = set[str](), set[str]()
        for each in sorted(settings, key=lambda each: not keys.names_a_target(each.key_or_group, each.value())):
            key, added = each.key_or_group, each.is_add() or each.is_force_add()
            wanted = key not in self.session.optional or keys.is_taken(tree, key)
            (given if wanted and keys.assign(tree, key, each.value(), added) else absent).add(key)
        keys.check(tree, base.own | {key.split(".")[0] for key in given}, [base.tree, base.grid, tree])
        used = given - keys.NOT_ALWAYS_USED.keys()
        if "${lam" in repr(tree.get("intervention")) or tree.get("lam") is None:
            used.add("lam")
        elif "lam" in given:
            tree["lam"] = None
        else:
            raise keys.unused("lam", tree)
        if tree.get("table") and (clash := {"op", "p", "skip_zero"} & given):
            raise UserError(f"{clash.pop()} has no effect beside table, which fixes the examples.")

        applied = [line for line in lines if self.for_hydra(line) or read(line).key_or_group not in absent]
        resolved = self.resolver.resolve(tree, base.composed.hydra, applied, number)
        launcher = resolved.pop("hydra")["launcher"]
        options = {key: value for key, value in launcher.items() if key != "pool"}
        pool = options | {"_target_": launcher["pool"]} if base.fused else THIS_PROCESS
        config = validate(resolved)
        used |= {"op", "p", "skip_zero", "tokens", "train_frac", "data_seed"} - _unused(config, given)
        if config.batch_size:
            used.add("sampling")
        idle = {name for name, node in config.schedule.items() if effects.follows_nothing(str(node.get("of")), config)}
        used |= {f"schedule.{name}.of" for name in config.schedule}
        used -= (following := {f"schedule.{name}.of" for name in idle})
        config = config.replace(schedule={name: node for name, node in config.schedule.items() if name not in idle})
        asked = {read(line).key_or_group.partition(".")[0] for line in lines}
        acting = {key: acts for key, acts in effects.of_numbers(config).items() if key.partition(".")[0] in asked}
        used = (used - acting.keys()) | {key for key, acts in acting.items() if acts}
        return Composed(applied, base, tree, config, pool, used, (given | absent | following | acting.keys()) - used)

    def request(self, jobs: list[Composed], blocks: list[str] | None = None) -> Request:
        """The jobs as one command, in which every key has an effect on some job."""
        self.session.checked |= set().union(*(job.used for job in jobs))
        for job in jobs:
            for key in sorted(job.unused - self.session.checked):
                raise keys.unused(key, job.tree)
        for key in keys_with(Role.COMMAND):
            if any(getattr(job.config, key) != getattr(jobs[0].config, key) for job in jobs):
                raise UserError(f"{key} cannot be swept: it is the same for all jobs of a command.")
        if any(job.pool != jobs[0].pool for job in jobs):
            raise UserError("The launcher cannot be swept: it is the same for all jobs of a command.")
        experiments = dict.fromkeys(job.base.choices.get("experiment") for job in jobs)
        names = [str(name).lower() for name in experiments if name]
        return Request([job.config for job in jobs], jobs[0].pool, names, blocks or [""] * len(jobs))


def _unused(config: Config, given: set[str]) -> set[str]:
    """Only the data can tell whether it comes split, so it is read if that matters."""
    if not ((config.task or config.table) and given & {"train_frac", "data_seed"}):
        return unused(config)
    from grokking.tasks import build

    with source_code.pinned():
        return build.unused(*build.with_data(config))


def needs_force(line: str, base: Base) -> bool:
    """Hydra refuses to set a key that a config lacks, and to add one that it has."""
    node: Any = base.tree
    for key in read(line).key_or_group.split("."):
        if not isinstance(node, dict) or key not in node:
            return not line.startswith("+")
        node = node[key]
    return line.startswith("+") or isinstance(read(line).value(), dict)


def _is_built_in(line: str) -> bool:
    group, value = read(line).key_or_group, read(line).value()
    names = value if isinstance(value, list) else [value]
    return group in user_configs.ALL_GROUPS and all(name in user_configs.choices(group) for name in names)


def _compose(config_name: str, selection: tuple[str, ...]) -> Base:
    try:
        with warnings.catch_warnings(action="ignore"):  # Hydra gives them again when it runs the command.
            composed = hydra.compose(config_name, list(selection), return_hydra_config=True)
    except UserError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        reason = " ".join(re.split("Config search path|Search path", str(error))[0].split())
        raise UserError(f"The config cannot be composed: {reason or str(error.__cause__).splitlines()[0]}") from None
    tree: Any = OmegaConf.to_container(composed)
    settings, grid = tree.pop("hydra"), tree.pop("grid", None)
    if "steps" not in tree and config_name != "config":
        raise UserError(f"{config_name} must build on the built-in config. Begin it with `defaults: [config, _self_]`.")
    for group in GROUPS:
        if isinstance(tree.get(group), str | list):
            raise UserError(
                f"`{group}: {tree[group]}` selects nothing where it stands. Put it in a block of `grid`, "
                f"or under `defaults` as `- override /{group}: {tree[group]}`."
            )
    own = {str(key).lstrip("+") for key in tree if str(key).startswith("+")}
    own |= {re.split("[./]", group.rpartition("@")[2])[0] for group in settings["runtime"]["choices"]}
    tree = {str(key).lstrip("+"): value for key, value in tree.items()}
    chosen = [line for line in selection if read(line).key_or_group == "logger"]
    if chosen and all(map(_is_built_in, chosen)) and "wandb" not in (loggers := tree.get("logger") or {"wandb": None}):
        # An experiment's `logger.group` is for W&B, which the command has turned off.
        tree["logger"] = {name: node for name, node in loggers.items() if isinstance(node, dict)}
    if setup := settings["runtime"]["choices"].get("setup"):
        tree["setup"] = setup
    blocks = grid if isinstance(grid, list) else [grid] if grid else []
    return Base(tree | {"hydra": {"launcher": settings["launcher"]}}, blocks, settings, own, composed)
