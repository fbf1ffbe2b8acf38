"""Search examples for characters.

If the answer c is a·b in some group, up to a relabelling of a, b and c, then there are functions with
F(a)·G(b) = H(c) on every example. For an abelian group they can be phases; otherwise they are small
orthogonal matrices. Alternating updates from random starts converge to them.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

Examples = Int[Tensor, "3 N"]  # a, b and the answer.
SWEEPS = 30


@dataclass
class Solutions:
    """`values[i]` is F, G or H of each solution: [symbols, solutions, k, k], complex if k is 1."""

    values: list[Tensor]
    fits: Float[Tensor, " solutions"]  # The mean of tr(F·G·Hᵀ) / k over the examples. 1 is exact.

    def take(self, chosen: list[int] | Tensor) -> "Solutions":
        return Solutions([value[:, chosen] for value in self.values], self.fits[chosen])

    def columns(self, role: int) -> Float[Tensor, "symbols n"]:
        """The real functions of a, of b or of the answer that the solutions are made of."""
        value = self.values[role]
        return (torch.view_as_real(value) if value.is_complex() else value).flatten(1)


def times(x: Tensor, y: Tensor) -> Tensor:
    return x * y if x.is_complex() else (x[..., None] * y[..., None, :, :]).sum(-2)


def _nearest_unitary(x: Tensor) -> Tensor:
    if x.is_complex():
        return x.sgn()
    u, _, v = torch.linalg.svd(x)
    return u @ v


def agreement(values: list[Tensor], examples: Examples) -> Float[Tensor, "N solutions"]:
    f, g, h = (value[index] for value, index in zip(values, examples, strict=True))
    return (times(f, g) * h.conj()).real.sum((-2, -1)) / f.shape[-1]


def search(
    examples: Examples,
    symbols: int,
    size: int,
    starts: int,
    generator: torch.Generator,
    known: list[Tensor] | None = None,
) -> Solutions:
    """Solutions of one size, best first. They avoid the constant, which fits any task, and the `known` functions."""
    a, b, c = examples
    dtype = torch.cfloat if size == 1 else torch.float32
    seen = [torch.bincount(index, minlength=symbols) > 0 for index in examples]
    avoided = [
        orthonormal(
            torch.cat([torch.ones(symbols, 1), *([known[role]] if known else [])], dim=1) * seen[role][:, None]
        ).to(dtype)
        for role in range(3)
    ]

    def best(role: int, votes: Tensor) -> Tensor:
        total = votes.new_zeros(symbols, votes[0].numel()).index_add_(0, examples[role], votes.flatten(1))
        total -= avoided[role] @ (avoided[role].T @ total)
        return _nearest_unitary(total.view(symbols, starts, size, size)) * seen[role][:, None, None, None]

    f, g = _nearest_unitary(torch.randn(2, symbols, starts, size, size, dtype=dtype, generator=generator))
    f_a, g_b = f[a], g[b]
    for _ in range(SWEEPS):
        h_c = (h := best(2, times(f_a, g_b)))[c]
        f_a = (f := best(0, times(h_c, g.mH.resolve_conj()[b])))[a]
        g_b = (g := best(1, times(f.mH.resolve_conj()[a], h_c)))[b]
    found = Solutions([f, g, h], agreement([f, g, h], examples).mean(dim=0))
    return found.take(found.fits.argsort(descending=True, stable=True))


def orthonormal(columns: Float[Tensor, "symbols n"], cut: float = 0.2) -> Float[Tensor, "symbols r"]:
    """A basis of the span, without the directions that are only noise."""
    u, s, _ = torch.linalg.svd(columns, full_matrices=False)
    return u[:, s > cut * s[0]]
