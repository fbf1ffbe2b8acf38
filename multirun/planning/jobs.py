"""A job: a checked config, with its folder, its budgets and the jobs that it needs."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError

from grokking.backend.counting import Work
from grokking.config import NAMED_GROUPS, Config, Node, Role, built_in, keys_with, targets, trainer
from grokking.errors import UserError
from grokking.storage import source_code
from grokking.storage.events import Budget
from grokking.storage.folder import Folder
from grokking.storage.identity import checkpoint_digest, setting_name
from grokking.tasks.tables import Table


def complete(config: Config) -> Config:
    """The config with every option of every `_target_` checked and spelt out."""
    trainer.check(config.trainer)
    done: Node = {group: {} for group in NAMED_GROUPS}
    with source_code.pinned():
        for group, path, node in config.nodes():
            place = done[group] if group in NAMED_GROUPS else done
            place[path.removeprefix(f"{group}.")] = targets.complete(node, group, path)
    weights = {node["lam"] for node in done["intervention"].values() if "lam" in node}
    return config.replace(**done, lam=weights.pop() if len(weights) == 1 else config.lam)


def with_branch(config: Config) -> Config:
    """A checkpoint counts by its content."""
    if not config.branch:
        return config.replace(branch_digest=None)
    try:
        return config.replace(branch_digest=checkpoint_digest(Path(config.branch).expanduser()))
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        reason = "it holds no records" if isinstance(error, KeyError) else error
        raise UserError(f"branch={config.branch} is not a checkpoint that can be read: {reason}") from None


class Need(NamedTuple):
    """Another run, and the budget within which it counts, however long its folder has been trained."""

    job: "Job"
    budget: Budget

    @property
    def file(self) -> str:
        """What is taken from it."""
        return "pca" if "trajectory" in self.job.config.probe else "weights"

    def until(self) -> int:
        """The last step that is drawn on. The run must have finished."""
        config, t_stop = self.job.config, (self.job.folder.summary() or {}).get("t_stop")
        fixed = config.probe.get("trajectory", {}).get("until") or not self.budget.early_stop
        return self.budget.steps if fixed or t_stop is None else min(t_stop, self.budget.steps)

    def is_met(self) -> bool:
        """A folder that was trained past the budget without grokking within it holds another basis."""
        summary = self.job.folder.summary() or {}
        settled = self.until() in (summary.get("t_stop"), self.job.config.probe.get("trajectory", {}).get("until"))
        exact = summary.get("steps", 0) <= self.budget.steps or (settled and self.file == "pca")
        return exact and self.job.folder.has(self.file)

    def stand_in(self) -> "Job":
        """The same run, trained to this budget alone, in a folder that readers skip."""
        config = self.job.config.replace(**self.budget._asdict(), analysis={})
        name = f".needed/{self.job.name}-{self.budget.steps}"
        return dataclasses.replace(self.job, config=config, name=name, budgets=[self.budget], stands_in=True)


@dataclass(eq=False)
class Job:
    config: Config
    name: str  # Of its folder under `out`.
    budgets: list[Budget]
    table: Table | None = None
    needs: dict[str, Need] = field(default_factory=dict)
    dependencies: dict[str, Folder] = field(default_factory=dict)  # Where each need is met, once it is.
    stands_in: bool = False
    sources: dict[str, list[str]] = field(default_factory=dict)  # Digests of the code that is not ours.
    code: dict[str, bytes] = field(default_factory=dict)  # That code, for the worker.
    unfused: str | None = None  # Why it cannot take the fused step.
    group: str = ""  # Jobs with the same value can share a step.
    size: int = 0  # The number of parameters.
    copies: int = 0  # Of the weights, that its interventions hold.
    batch: int = 0  # Examples in a step.
    examples: int = 0  # In all its splits.
    work: tuple[Work, Work] = Work(), Work()  # In a forward pass: whatever the batch, and for each example.
    worth_compiling: bool = False

    @cached_property
    def setting(self) -> str:
        return setting_name(self.config)

    @cached_property
    def folder(self) -> Folder:
        return Folder(out_folder(self.config) / self.name)

    def foreign_targets(self) -> list[str]:
        nodes = [self.config.trainer, *(node for group, _, node in self.config.nodes() if group != "analysis")]
        return [target for target in targets.named_in(nodes) if not built_in.is_built_in(target)]

    def shape(self) -> Node:
        """All that must agree for two jobs to share a step."""
        config = self.config
        shape = config.model_dump(include=set(keys_with(Role.SHAPE)))
        shape["optimizer"] = _constants(config.optimizer)
        for group in ("intervention", "curriculum"):
            shape[group] = [(name, _constants(node)) for name, node in shape[group].items()]
        shape["schedule"] = [(name, _constants(node) | {"steps": None}) for name, node in shape["schedule"].items()]
        return shape | {"groups": bool(config.groups), "several": len(config.operations) > 1 and config.op}

    def absorb(self, twin: "Job") -> None:
        """Also do whatever a job with the same identity asks for, and no more."""
        self.budgets = sorted({*self.budgets, *twin.budgets})
        self.needs = {piece: max(need, twin.needs[piece], key=lambda n: n.budget) for piece, need in self.needs.items()}
        self.config = self.config.replace(
            **self.budgets[-1]._asdict(), analysis=twin.config.analysis | self.config.analysis
        )


def out_folder(config: Config) -> Path:
    return Path(config.out).expanduser().absolute()


def _constants(node: Node) -> Node:
    return {key: value for key, value in node.items() if not isinstance(value, float) and key not in targets.WINDOW}
