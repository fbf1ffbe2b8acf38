"""Grokfast."""

import torch

from grokking.callbacks.intervention import Intervention
from grokking.config import Decay, NonNegative
from grokking.piece import Step, Vector
from grokking.run import Run


class Grokfast(Intervention):
    """Amplify the slow part of the gradient: μ ← αμ + (1 − α)g, then g ← g + gain·μ.

    Lee et al. (2024), arXiv:2405.20233, where `gain` is λ. As in their code, μ starts at the first gradient.
    """

    def __init__(self, alpha: Decay, gain: NonNegative) -> None:
        self.alpha, self.gain = alpha, gain

    def setup(self, run: Run) -> None:
        self.slow, self.begun = torch.zeros_like(run.params), torch.tensor(False)

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        self.slow = torch.where(self.begun, self.alpha * self.slow + (1 - self.alpha) * gradient, gradient)
        self.begun = torch.ones_like(self.begun)
        return gradient + self.gain * self.slow
