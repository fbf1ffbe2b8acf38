"""Grokfast, with either of its two filters."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field

from grokking.callbacks.intervention import Intervention
from grokking.config import Decay, Node, NonNegative, Whole
from grokking.piece import Step, Vector
from grokking.rows import Rows
from grokking.training.run import Run


class Grokfast(Intervention):
    """Amplify the slow part of the gradient: μ ← αμ + (1 − α)g, then g ← g + gain·μ.

    Lee et al. (2024), arXiv:2405.20233, where `gain` is λ. As in their code, μ starts at the first gradient.
    """

    def __init__(self, alpha: Decay, gain: NonNegative) -> None:
        self.alpha, self.gain = alpha, gain

    def prepare(self, run: Run) -> None:
        self.slow, self.begun = torch.zeros_like(run.params), torch.tensor(False)

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        self.slow = torch.where(self.begun, self.alpha * self.slow + (1 - self.alpha) * gradient, gradient)
        self.begun = torch.ones_like(self.begun)
        return gradient + self.gain * self.slow


class GrokfastAverage(Intervention):
    """g ← g + gain·(the mean of the last `length` gradients), once there are that many (the same paper)."""

    brief: ClassVar[Node] = {"length": 2}

    def __init__(self, length: Annotated[Whole, Field(ge=2, le=1000)], gain: NonNegative) -> None:
        self.copies, self.gain = length, gain

    def first_step(self, after: int) -> int | None:
        return next(iter(self.window.after(after)[self.copies - 1 :]), None)

    def prepare(self, run: Run) -> None:
        self.past = torch.zeros(self.copies, len(run.params))
        self.total, self.newest, self.oldest = torch.zeros(3, len(run.params))
        self.count = torch.tensor(0)

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        self.total, self.newest, self.count = (
            self.total + gradient - self.oldest,
            gradient + 0,
            self.count + 1,
        )
        return gradient + self.gain * (self.count >= self.copies) * self.total / self.copies

    def between(self, params: Vector, rows: Rows) -> Vector:
        """The ring of past gradients turns here, in place: inside the step it would be copied whole."""
        slot = int(self.count) % self.copies
        self.past[slot - 1] = self.newest
        self.oldest = self.past[slot]
        if not slot:  # Large early gradients must not leave their rounding errors in the running sum.
            self.total = self.past.sum(dim=0)
        return params
