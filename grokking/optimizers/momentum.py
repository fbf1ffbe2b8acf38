"""The optimisers whose only state is a momentum."""

import torch

from grokking.config import Decay
from grokking.piece import Optimizer, Step, Vector
from grokking.training.run import Run


class Sgd(Optimizer):
    """v ← momentum·v + g + wd·θ, and Δθ = −lr·v, as in `torch.optim.SGD`."""

    def __init__(self, momentum: Decay) -> None:
        self.momentum = momentum

    def prepare(self, run: Run) -> None:
        self.velocity = torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        self.velocity = self.momentum * self.velocity + gradient + step.wd * step.params
        return -step.lr * self.velocity


class Lion(Optimizer):
    """Δθ = −lr·(sign(β₁m + (1 − β₁)g) + wd·θ), then m ← β₂m + (1 − β₂)g (Chen et al. 2023)."""

    def __init__(self, beta1: Decay, beta2: Decay) -> None:
        self.beta1, self.beta2 = beta1, beta2

    def prepare(self, run: Run) -> None:
        self.mean = torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        direction = (self.beta1 * self.mean + (1 - self.beta1) * gradient).sign()
        self.mean = self.beta2 * self.mean + (1 - self.beta2) * gradient
        return -step.lr * (direction + step.wd * step.params)
