"""Subspaces of weight space in which each direction lies inside one block, such as one matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from grokking.measures.layout import Block


class Subspace(NamedTuple):
    """Row k of `vectors` holds the k-th direction of every block, each within its own span.

    A block's directions are orthonormal, or zero where it has fewer, and the spans are in order and disjoint.
    """

    vectors: Tensor  # [K, P]
    spans: Sequence[slice]

    @property
    def dimension(self) -> int:
        return sum(int(self.vectors[:, span].any(dim=1).sum()) for span in self.spans)

    def project(self, x: Tensor) -> Tensor:
        """BBᵀx for one vector [P]."""
        parts, at = [], 0
        for span in self.spans:
            inside = self.vectors[:, span]
            parts += [
                x.new_zeros(span.start - at),
                ((inside * x[span]).sum(dim=1, keepdim=True) * inside).sum(0),
            ]
            at = span.stop
        return torch.cat([*parts, x.new_zeros(len(x) - at)])

    def fraction(self, x: Tensor) -> Tensor:
        """‖Bᵀx‖ / ‖x‖ for vectors [S, P]."""
        x = x.double()
        inside = torch.cat([x[:, span] @ self.vectors[:, span].double().T for span in self.spans], dim=1)
        return inside.norm(dim=1) / x.norm(dim=1)


def random_subspace(size: int, spans: Sequence[slice], each: int, generator: torch.Generator) -> Subspace:
    """`each` uniformly random orthonormal directions in every span."""
    vectors = torch.zeros(each, size)
    for span in spans:
        directions = torch.linalg.qr(torch.randn(span.stop - span.start, each, generator=generator)).Q.T
        vectors[: len(directions), span] = directions
    return Subspace(vectors, spans)


def weight_svd(params: Float[Tensor, " P"], blocks: Sequence[Block], pairs: int) -> Subspace:
    """The rank-one matrices u_i v_iᵀ of each block's leading singular pairs."""
    vectors = torch.zeros(pairs, len(params))
    for block in blocks:
        u, _, v = torch.linalg.svd(block.of(params).flatten(1), full_matrices=False)
        directions = (u.T[:pairs, :, None] * v[:pairs, None, :]).flatten(1)
        vectors[: len(directions), block.span] = directions
    return Subspace(vectors, [block.span for block in blocks])


def chance_fraction(
    x: Float[Tensor, "S P"], spans: Sequence[slice], each: int, rng: np.random.Generator, draws: int = 1000
) -> Float[Tensor, " S"]:
    """The mean of `fraction` over random subspaces with `each` directions in every span.

    No basis is built: k random directions of n capture a Beta(k/2, (n − k)/2) share of any vector's energy.
    """
    x = x.double()
    energies = torch.stack([x[:, span].square().sum(dim=1) for span in spans], dim=1)
    rest = np.array([max(span.stop - span.start - each, 1e-9) for span in spans])
    shares = torch.from_numpy(rng.beta(each / 2, rest / 2, size=(draws, len(spans))))
    return (energies @ shares.T).sqrt().mean(dim=1) / x.norm(dim=1)
