"""Adam, with decoupled or coupled decay."""

from typing import ClassVar

import torch

from grokking.config import Decay, Positive
from grokking.piece import Held, Optimizer, Step, Vector
from grokking.training.run import Run


class AdamW(Optimizer):
    """Δθ = −lr·(m̂ / (√v̂ + ε) + wd·θ) (Loshchilov and Hutter 2019, Algorithm 2)."""

    held_as: ClassVar[dict[str, Held]] = {f"beta{i}": Held(f"rate{i}", complement=True) for i in (1, 2)}

    def __init__(self, beta1: Decay, beta2: Decay, eps: Positive) -> None:
        # 1 − β is what matters, and float32 holds it better than it holds β.
        self.rate1, self.rate2, self.eps = torch.tensor([1 - beta1, 1 - beta2, eps])

    def prepare(self, run: Run) -> None:
        self.mean, self.square = torch.zeros_like(run.params), torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        return -step.lr * (self._direction(gradient, step) + step.wd * step.params)

    def _direction(self, gradient: Vector, step: Step) -> Vector:
        self.mean = self.mean + self.rate1 * (gradient - self.mean)
        self.square = self.square + self.rate2 * (gradient * gradient - self.square)
        seen1, seen2 = (-torch.expm1(step.t * torch.log1p(-rate)) for rate in (self.rate1, self.rate2))
        return self.mean / seen1 / ((self.square / seen2).sqrt() + self.eps)


class Adam(AdamW):
    """Adam with coupled decay: wd·θ joins the gradient, as in `torch.optim.Adam`."""

    def update(self, gradient: Vector, step: Step) -> Vector:
        return -step.lr * self._direction(gradient + step.wd * step.params, step)
