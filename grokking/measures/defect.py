"""The commutator defect: how much two gradient steps depend on their order (Xu 2026, section 3.2).

With g_A and g_B the gradients on two batches, δ = θ_AB − θ_BA and D = ‖δ‖ / (‖ηg_A‖·‖ηg_B‖).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from grokking.measures.landscape import gradient_and_hessian

Params = Float[Tensor, "M P"]
Minibatch = tuple[Any, ...]  # Passed to the gradient after the weights.
Gradient = Callable[..., Tensor]
# float32 stands in for float64 while its rounding noise, as a vector, is under this share of δ.
# Noise adds to ‖δ‖ in quadrature, so D itself is then off by far less.
NOISE_ALLOWED = 0.03


class Commutator(NamedTuple):
    delta: Tensor  # [M, P]
    step_a: Tensor  # ‖ηg_A‖, [M]
    step_b: Tensor

    @property
    def defect(self) -> Tensor:
        return norm(self.delta) / (self.step_a * self.step_b).clamp(min=torch.finfo(self.step_a.dtype).tiny)


def norm(vectors: Tensor) -> Tensor:
    """In float64, where the squares of tiny gradients do not underflow."""
    return torch.linalg.vector_norm(vectors, dim=-1, dtype=None if vectors.is_mps else torch.float64)


def stable(gradient: Gradient, params: Params, a: Minibatch, b: Minibatch, eta: float) -> Commutator:
    """δ = η[(g_A(θ − ηg_B) − g_A) − (g_B(θ − ηg_A) − g_B)]: the definition, with θ cancelled on paper."""
    g_a, g_b = gradient(params, *a), gradient(params, *b)
    change = (gradient(params - eta * g_b, *a) - g_a) - (gradient(params - eta * g_a, *b) - g_b)
    return Commutator(eta * change, eta * norm(g_a), eta * norm(g_b))


def exact(
    gradient: Gradient, params: Params, pairs: Sequence[tuple[Minibatch, Minibatch]], eta: float
) -> list[Commutator]:
    """The stable form for each pair of batches, in float64 for the samples that need it.

    A row's float32 noise is measured, not assumed: it is how far the gradient moves when the weights
    are nudged by about their own rounding error. The batches' tensors have the rows as their first axis.
    """
    probe = pairs[0][0]
    sign = torch.randint(2, params.shape[1:], generator=torch.Generator().manual_seed(0)).to(params) * 2 - 1
    here = gradient(params, *probe)
    noise = norm(gradient(params.nextafter(params + sign), *probe) - here) / norm(here)

    def remembering(at: Tensor, *batch: Any) -> Tensor:
        return here if at is params and batch[0] is probe[0] else gradient(at, *batch)

    def judged(a: Minibatch, b: Minibatch) -> tuple[Commutator, Tensor]:
        sample = stable(remembering, params, a, b, eta)
        return sample, ~(noise * sample.step_a.hypot(sample.step_b) < NOISE_ALLOWED * norm(sample.delta))

    first, hopeless = judged(*pairs[0])  # Where float32 fails the first pair, it is not tried on the others.
    found = [(first, hopeless), *((first, hopeless) if hopeless.all() else judged(*pair) for pair in pairs[1:])]
    return [
        _redo_in_float64(sample, doubted | hopeless, gradient, params, a, b, eta)
        for (sample, doubted), (a, b) in zip(found, pairs, strict=True)
    ]


def _redo_in_float64(
    sample: Commutator, doubted: Tensor, gradient: Gradient, params: Tensor, a: Minibatch, b: Minibatch, eta: float
) -> Commutator:
    if not len(rows := doubted.nonzero()[:, 0]):
        return sample
    place = "cpu" if params.is_mps else params.device  # MPS has no float64.
    a, b = (tuple(part[rows].to(place) for part in batch) for batch in (a, b))
    better = stable(gradient, params[rows].to(place).double(), a, b, eta)
    return Commutator(*(old.index_copy(0, rows, new.to(old)) for old, new in zip(sample, better, strict=True)))


def literal(gradient: Gradient, params: Params, a: Minibatch, b: Minibatch, eta: float) -> Tensor:
    """D as the paper's code computes it: both end points are formed in float32, then subtracted.

    Rounding θ dominates the result whenever the gradients are small.
    """
    step_a, step_b = eta * gradient(params, *a), eta * gradient(params, *b)
    ab = (params - step_a) - eta * gradient(params - step_a, *b)
    ba = (params - step_b) - eta * gradient(params - step_b, *a)
    return norm(ab - ba) / (norm(step_a) * norm(step_b) + 1e-12)


def limit(loss: Callable[..., Tensor], params: Float[Tensor, " P"], a: Minibatch, b: Minibatch) -> Tensor:
    """D of one run as η → 0: ‖H_B g_A − H_A g_B‖ / (‖g_A‖·‖g_B‖), from Hessian-vector products."""
    g_a, hessian_a = gradient_and_hessian(lambda at: loss(at, *a), params)
    g_b, hessian_b = gradient_and_hessian(lambda at: loss(at, *b), params)
    return norm(hessian_b(g_a) - hessian_a(g_b)) / (norm(g_a) * norm(g_b))


def median(values: Sequence[Tensor]) -> Tensor:
    """Over the samples, for each row. With an even number it is the mean of the middle two."""
    return torch.stack(list(values)).cpu().quantile(0.5, dim=0)


def summarise(samples: Sequence[Commutator], eta: float, attention: Sequence[slice]) -> dict[str, Tensor]:
    """The median and quartiles of D, and the medians of what it is made of."""
    defects = torch.stack([sample.defect for sample in samples]).cpu()
    columns = {
        "defect": defects.quantile(0.5, dim=0),
        "defect_p25": defects.quantile(0.25, dim=0),
        "defect_p75": defects.quantile(0.75, dim=0),
        "commutator_norm": median([norm(sample.delta) for sample in samples]),
        "grad_norm": median([step for sample in samples for step in (sample.step_a, sample.step_b)]) / eta,
    }
    if attention:
        inside = [torch.cat([sample.delta[:, span] for span in attention], dim=1) for sample in samples]
        shares = [norm(part) / norm(sample.delta) for part, sample in zip(inside, samples, strict=True)]
        columns["attention_fraction"] = median(shares)
    return columns


def alignment(moved: Params, samples: Sequence[Commutator]) -> dict[str, Tensor]:
    """Mean |cos(Δθ, δ)| (Xu 2026, equation 7), with two nulls.

    `alignment_ratio` is over the isotropic null √(2/πP). `alignment_null` is the ratio to expect if the
    signs of Δθ's entries were random, which allows for both vectors being large in the same places.
    """
    unit = moved / norm(moved)[:, None]
    products = torch.stack([unit * sample.delta / norm(sample.delta)[:, None] for sample in samples])
    cosine, size = products.sum(dim=-1).abs().nanmean(dim=0), moved.shape[1]
    return {
        "alignment": cosine,
        "alignment_ratio": cosine / (2 / (torch.pi * size)) ** 0.5,
        "alignment_null": norm(products).nanmean(dim=0) * size**0.5,
    }
