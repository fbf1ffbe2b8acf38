"""Schedules, which move any per-row number from its configured value to a `final` one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.config import Count, Real
from grokking.errors import UserError, nearest
from grokking.piece import Piece

_OWN_KEYS = ("lr", "wd", "clip")


class Schedule(Piece):
    """Subclass it with a `share`. After `steps` the value stays at `final`."""

    name = ""

    def __init__(self, steps: Count, final: Real, of: str) -> None:
        self.steps, self.final, self.of = torch.tensor(steps), final, of

    def share(self, progress: Tensor) -> Tensor:
        """How much of the configured value is left, when that part of `steps` is done."""
        raise NotImplementedError

    def keys(self, state: Tensors) -> list[str]:
        """Where the number is in a state. `lam` is every penalty's, and an intervention needs only its own name."""
        if self.of in _OWN_KEYS:
            return [self.of] * (self.of in state)
        owner, _, option = self.of.rpartition(".")
        if self.of == "lam":
            return [key for key in state if key.startswith("intervention.") and key.endswith("/lam")]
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
        state |= {key: own.final + (state[key] - own.final) * share for key in schedule.keys(state)}
    return state


def check(schedule: Schedule, numbers: dict[str, Tensor]) -> None:
    """`numbers` are the real options of a run and of its pieces, under their keys in its state."""
    if not (keys := schedule.keys(numbers)):
        choices = [key.replace("/", ".") for key in numbers]
        raise UserError(
            f"{schedule.name}.of={schedule.of} is no real number of this run. {nearest(schedule.of, choices)}"
        )
    if not all(numbers[key].isfinite() for key in keys):
        raise UserError(f"{schedule.name}.of={schedule.of} has no value to start from.")
    if schedule.of in _OWN_KEYS and schedule.final < 0:
        raise UserError(f"{schedule.name}.final={schedule.final:g} would make {schedule.of} negative.")
