"""Muon."""

from typing import ClassVar

import torch
from torch import Tensor

from grokking.config import Decay, Positive
from grokking.errors import UserError
from grokking.optimizers.adam import AdamW
from grokking.piece import Held, Step, Vector
from grokking.training.run import Run


class Muon(AdamW):
    """Orthogonalised Nesterov momentum on the hidden matrices, and AdamW on the rest (Jordan et al. 2024).

    The matrices' learning rate, which also sets their decay, is `matrix_lr_ratio` times lr.
    """

    held_as: ClassVar[dict[str, Held]] = AdamW.held_as | {"matrix_lr_ratio": Held("ratio")}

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
            lr, wd = (block.of(rate) if torch.as_tensor(rate).ndim else rate for rate in (step.lr, step.wd))
            updates[name] = -lr * self.ratio * (direction + wd * block.of(step.params))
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
