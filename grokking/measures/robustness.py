"""Ways to damage a model's weights, to see how much of its accuracy is left."""

import torch
from jaxtyping import Float
from torch import Tensor

from grokking.measures.layout import Layout
from grokking.measures.subspaces import Subspace

Weights = Float[Tensor, " P"]


def quantised(params: Weights, layout: Layout, bits: int) -> Weights:
    """Each matrix rounded to the 2^bits − 1 levels that lie evenly between ± its largest entry. Vectors are kept."""
    params = params.clone()
    for matrix in _matrices(params, layout):
        gap = matrix.abs().max().clamp(min=1e-30) / (2 ** (bits - 1) - 1)
        matrix.copy_((matrix / gap).round() * gap)
    return params


def with_noise(params: Weights, layout: Layout, size: float, generator: torch.Generator) -> Weights:
    """Each matrix moved in a random direction, by `size` times its norm. So a model's scale does not matter."""
    params = params.clone()
    for matrix in _matrices(params, layout):
        noise = torch.randn(matrix.shape, generator=generator)
        matrix += size * matrix.norm() * noise / noise.norm()
    return params


def moved_within(params: Weights, subspace: Subspace, size: float, generator: torch.Generator) -> Weights:
    """Likewise for the matrices of a subspace, in a random direction inside it."""
    params, noise = params.clone(), subspace.project(torch.randn(len(params), generator=generator))
    for span in subspace.spans:
        params[span] += size * params[span].norm() * noise[span] / noise[span].norm().clamp(min=1e-30)
    return params


def _matrices(params: Weights, layout: Layout) -> list[Tensor]:
    return [weight for weight in layout.named(params).values() if weight.ndim >= 2]
