"""Noise in the update."""

import torch

from grokking import randomness
from grokking.callbacks.intervention import Intervention
from grokking.config import NonNegative
from grokking.piece import Step, Vector
from grokking.training.run import Run


class UpdateNoise(Intervention):
    """Adds N(0, σ²) to each entry of the optimiser's normalised update (Power et al. 2022)."""

    def __init__(self, sigma: NonNegative) -> None:
        self.sigma = sigma

    def prepare(self, run: Run) -> None:
        self.stream = torch.tensor(randomness.key(run.seed, self.name))

    def update(self, update: Vector, step: Step) -> Vector:
        return update + step.lr * step.lr_scale * self.sigma * randomness.normal(self.stream, step.t, len(update))
