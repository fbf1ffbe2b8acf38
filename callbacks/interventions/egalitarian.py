"""Egalitarian gradient descent."""

import torch
from torch import Tensor

from grokking.callbacks.intervention import Intervention
from grokking.config import Count, Positive
from grokking.errors import UserError
from grokking.measures.layout import Block
from grokking.piece import Step, Vector
from grokking.training.network import Network
from grokking.training.run import Run


def _mlp_matrices(network: Network) -> dict[str, Block]:
    return {
        name: block for name, block in network.hidden_matrices.items() if block.span not in network.layout.attention
    }


class Egalitarian(Intervention):
    """G ← U·diag(1 / max(s, floor))·UᵀG for each MLP matrix's gradient G = USVᵀ (arXiv:2510.04930).

    With a `rank`, U and S come from a randomised SVD with two power iterations.
    """

    def __init__(self, rank: Count | None, floor: Positive) -> None:
        self.rank, self.floor = rank, floor

    def check(self, run: Run) -> None:
        if not (blocks := _mlp_matrices(run.network)):
            raise UserError(f"{self.name} needs a model with a hidden matrix outside attention.")
        if self.rank and self.rank > (most := min(min(block.shape) for block in blocks.values())):
            raise UserError(f"{self.name}.rank={self.rank} is more than the matrices' rank of {most}.")

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        parts = step.named(gradient)
        return step.flat(parts | {name: self._level(parts[name]) for name in _mlp_matrices(step.network)})

    def _level(self, matrix: Tensor) -> Tensor:
        sketch = sound = matrix.nan_to_num(0, 0, 0)  # The solvers raise on a diverged row.
        if self.rank:
            right = torch.randn(matrix.shape[1], self.rank, device=matrix.device)
            for _ in range(2):
                right = torch.linalg.qr(sound.T @ torch.linalg.qr(sound @ right).Q).Q
            sketch = sound @ right
        u, s, _ = torch.linalg.svd(sketch, full_matrices=False)
        return (u / torch.maximum(s, self.floor * torch.ones_like(s))) @ (u.T @ matrix)
