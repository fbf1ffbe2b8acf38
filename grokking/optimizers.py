"""Optimisers, each as the update of one run."""

import torch

from grokking.config import Decay, Positive
from grokking.piece import Optimizer, Step, Vector
from grokking.run import Run


class AdamW(Optimizer):
    """Δθ = −lr·(m̂ / (√v̂ + ε) + wd·θ), on every parameter (Loshchilov and Hutter 2019, Algorithm 2)."""

    def __init__(self, beta1: Decay, beta2: Decay, eps: Positive) -> None:
        # 1 − β is what matters, and float32 holds it better than it holds β.
        self.rate1, self.rate2, self.eps = torch.tensor([1 - beta1, 1 - beta2, eps])

    def setup(self, run: Run) -> None:
        self.mean, self.square = torch.zeros_like(run.params), torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        self.mean = self.mean + self.rate1 * (gradient - self.mean)
        self.square = self.square + self.rate2 * (gradient * gradient - self.square)
        seen1, seen2 = (-torch.expm1(step.t * torch.log1p(-rate)) for rate in (self.rate1, self.rate2))
        direction = self.mean / seen1 / ((self.square / seen2).sqrt() + self.eps)
        return -step.lr * (direction + step.wd * step.params)
