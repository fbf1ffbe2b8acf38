"""Optimisers, each as the update of one run. Weight decay applies to every parameter."""

import torch
from torch import Tensor

from grokking.config import Decay, Positive
from grokking.errors import UserError
from grokking.piece import Optimizer, Step, Vector
from grokking.run import Run


class AdamW(Optimizer):
    """Δθ = −lr·(m̂ / (√v̂ + ε) + wd·θ) (Loshchilov and Hutter 2019, Algorithm 2)."""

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


class Muon(AdamW):
    """Orthogonalised Nesterov momentum on the hidden matrices, and AdamW on the rest (Jordan et al. 2024).

    The matrices' learning rate, which also sets their decay, is `matrix_lr_ratio` times lr.
    """

    def __init__(self, momentum: Decay, matrix_lr_ratio: Positive, beta1: Decay, beta2: Decay, eps: Positive) -> None:
        super().__init__(beta1, beta2, eps)
        self.momentum, self.ratio = momentum, matrix_lr_ratio

    def check(self, run: Run) -> None:
        if not run.network.hidden_matrices:
            raise UserError("optimizer=muon needs a model with a hidden matrix.")

    def prepare(self, run: Run) -> None:
        super().prepare(run)
        self.velocity = torch.zeros_like(run.params)

    def update(self, gradient: Vector, step: Step) -> Vector:
        updates = step.named(super().update(gradient, step))
        self.velocity = self.momentum * self.velocity + (1 - self.momentum) * gradient
        ahead = self.momentum * self.velocity + (1 - self.momentum) * gradient
        for name, block in step.network.hidden_matrices.items():
            direction = _orthogonalise(block.of(ahead)) * max(1, block.shape[0] / block.shape[1]) ** 0.5
            updates[name] = -step.lr * self.ratio * (direction + step.wd * block.of(step.params))
        return step.flat(updates)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton–Schulz steps in bfloat16, which bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-7)).bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.to(matrix.dtype)
