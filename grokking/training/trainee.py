"""A run with the pieces that train it."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.backend.precision import float64
from grokking.config import Config, Node, targets
from grokking.piece import Hooks, Optimizer, Piece, Window
from grokking.storage import nested
from grokking.training.run import Run
from grokking.training.schedules import Schedule, check, scheduled


class Trainee(Run):
    @cached_property
    def optimizer(self) -> Optimizer | None:
        """None for one of PyTorch's, which the plain step builds."""
        if targets.is_torch_optimizer(self.config.optimizer["_target_"]):
            return None
        with self._building("optimizer"):
            return targets.build(self.config.optimizer, "optimizer")

    @cached_property
    def interventions(self) -> list[Hooks]:
        with self._building("interventions"):
            return build_interventions(self.config)

    @cached_property
    def schedules(self) -> list[Schedule]:
        with self._building("schedules"):
            built = {name: targets.build(node, "schedule") for name, node in self.config.schedule.items()}
        for name, schedule in built.items():
            schedule.name = f"schedule.{name}"
            if self.optimizer and schedule.of.startswith("optimizer."):
                schedule.held = self.optimizer.held_as.get(schedule.of.removeprefix("optimizer."))
        return list(built.values())

    @property
    def now(self) -> Tensors:
        """The state as the next step sees it."""
        return scheduled(self.schedules, self.state) if self.schedules else self.state

    def check_schedules(self) -> None:
        nodes = {path: node for _, path, node in self.config.nodes()}
        numbers = self.config.model_dump(include={"lr", "wd", "clip"})
        for name, piece in self.pieces().items():
            renamed = piece.held_as if isinstance(piece, Optimizer) else {}
            for key, value in () if isinstance(piece, Schedule) else nodes[name].items():
                if isinstance(value, float) and (key in renamed or vars(piece).get(key) == value):
                    numbers[f"{name}/{key}"] = value
        if self.optimizer is None and not targets.takes(self.config.optimizer["_target_"], "weight_decay"):
            del numbers["wd"]
        for schedule in self.schedules:
            check(schedule, numbers, nodes)

    def pieces(self) -> dict[str, Piece]:
        ours: dict[str, Piece] = {"optimizer": self.optimizer} if self.optimizer else {}
        return ours | {piece.name: piece for piece in self.interventions} | {each.name: each for each in self.schedules}

    def start(self) -> None:
        """Bring the state to step 0."""
        pieces = self.pieces()
        with self._building("setup"):
            for piece in self.interventions:
                piece.prepare(self)
                self.state["params"] = piece.initial(self.params, self)
                self.state[f"{piece.name}/window"] = torch.tensor(piece.window)
            if self.optimizer:
                self.optimizer.prepare(self)
            for name, part in pieces.items():
                self.state |= {f"{name}/{key}": value.clone() for key, value in part.tensors().items()}

    def held_between_steps(self) -> dict[str, dict[str, Any]]:
        """`between` is ordinary Python, which may count in an int or collect in a list."""
        own = [piece for piece in self.interventions if piece.defines("between") and not piece.is_built_in()]
        return {piece.name: nested.held_by(piece, piece.tensors()) for piece in own}

    def hold_between_steps(self, held: dict[str, dict[str, Any]]) -> None:
        for piece in self.interventions:
            vars(piece).update(held.get(piece.name, {}))

    def first_steps(self, after: int) -> dict[str, int | None]:
        """When each intervention first acts on a run that begins at step `after`."""
        return {piece.name: piece.first_step(after) for piece in self.interventions}

    @contextlib.contextmanager
    def _building(self, purpose: str) -> Iterator[None]:
        with randomness.seeded(self.seed, purpose), float64(self.config.precision == "fp64"):
            yield

    def bind(self, state: Tensors) -> None:
        """Let the state, and so the pieces' attributes, be these tensors from now on."""
        self.state = state
        for name, piece in self.pieces().items():
            vars(piece).update({key: state[f"{name}/{key}"] for key in piece.tensors()})


def build_interventions(config: Config) -> list[Hooks]:
    """The curriculum, then the interventions in the order listed."""
    groups = ("curriculum", "intervention")
    return [build_intervention(group, name, node) for group in groups for name, node in getattr(config, group).items()]


def build_intervention(group: str, name: str, node: Node) -> Hooks:
    piece: Hooks = targets.build(node, group)
    piece.name = f"{group}.{name}"
    piece.window = Window.of(node)
    return piece
