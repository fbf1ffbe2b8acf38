"""Schedules, which move any per-row number from its configured value to a `final` one."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.config import Count, Node, Real, targets
from grokking.errors import UserError, nearest
from grokking.piece import Held, Piece

_OWN_KEYS = ("lr", "wd", "clip")


class Schedule(Piece):
    """Subclass it with a `share`. After `steps` the value stays at `final`."""

    name = ""
    held: Held | None = None  # How the optimiser holds the number, unless under its own name.

    def __init__(self, steps: Count, final: Real, of: str) -> None:
        self.steps, self.final, self.of = torch.tensor(steps), final, of

    def share(self, progress: Tensor) -> Tensor:
        """How much of the configured value is left, when that part of `steps` is done."""
        raise NotImplementedError

    def keys(self, state: Tensors) -> list[str]:
        """Where the number is in a state."""
        return _keys(f"optimizer.{self.held.attribute}" if self.held else self.of, state)

    def as_held(self, value: Any) -> Any:
        """A value of the number as the state holds it, and the other way round."""
        return 1 - value if self.held and self.held.complement else value

    def columns(self, state: Tensors) -> Tensors:
        named = {self.of.replace(".", "/") if self.held else key: state[key] for key in self.keys(state)}
        return {
            f"scheduled_{name.removeprefix('intervention.').replace('/', '_')}": self.as_held(value)
            for name, value in named.items()
        }


def _keys(of: str, state: Collection[str]) -> list[str]:
    """`lam` is every penalty's, and an intervention needs only its own name."""
    if of in _OWN_KEYS:
        return [of] * (of in state)
    if of == "lam":
        return [key for key in state if key.startswith("intervention.") and key.endswith("/lam")]
    owner, _, option = of.rpartition(".")
    return [key for key in (f"{owner}/{option}", f"intervention.{owner}/{option}") if key in state]


class Cosine(Schedule):
    """As `torch.optim.lr_scheduler.CosineAnnealingLR`, with `steps` for T_max and `final` for eta_min."""

    def share(self, progress: Tensor) -> Tensor:
        return (1 + (math.pi * progress).cos()) / 2


class Linear(Schedule):
    def share(self, progress: Tensor) -> Tensor:
        return 1 - progress


class Jump(Schedule):
    """The configured value for `steps` steps, and `final` from then on."""

    def share(self, progress: Tensor) -> Tensor:
        return (progress < 1).to(progress.dtype)


def scheduled(schedules: Sequence[Schedule], state: Tensors) -> Tensors:
    """The state as its next step sees it. Of two schedules of one number, the second starts from the first's value."""
    state = dict(state)
    for schedule in schedules:
        own = schedule.bound(state, f"{schedule.name}/")
        share = own.share((state["done"].to(state["lr"].dtype) / own.steps).clamp(max=1))
        final = own.as_held(own.final)
        state |= {key: final + (state[key] - final) * share for key in schedule.keys(state)}
    return state


def check(schedule: Schedule, numbers: dict[str, float | None], nodes: dict[str, Node]) -> None:
    """`numbers` are the real keys of a run, and as `path/option` those of its pieces, whose `nodes` are by path."""
    if not (keys := _keys(schedule.of, numbers)):
        choices = [key.replace("/", ".") for key in numbers]
        raise UserError(
            f"{schedule.name}.of={schedule.of} is no real number of this run. {nearest(schedule.of, choices)}"
        )
    if any(numbers[key] is None for key in keys):
        raise UserError(f"{schedule.name}.of={schedule.of} has no value to start from.")
    if schedule.of in _OWN_KEYS and schedule.final < 0:
        raise UserError(f"{schedule.name}.final={schedule.final:g} would make {schedule.of} negative.")
    # An option that must start above 0 may still fade out, as the rate does.
    for path, option in (key.split("/") for key in keys if key not in _OWN_KEYS and schedule.final):
        try:
            targets.complete(nodes[path] | {option: schedule.final}, path.partition(".")[0], path)
        except UserError as error:
            raise UserError(f"{schedule.name}.final={schedule.final:g} is out of range: {error}") from None
