"""Fourier structure in a matrix with one row per residue (Zhang, "Grokking and the Fourier Manifold")."""

import functools
import math
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from grokking.errors import UserError

# Modes 1, 2, …, each as a cosine and a sine over the residues. They are orthonormal, or zero where a
# wave does not exist, and all are orthogonal to the constant, so using them centres the rows.
Waves = Float[Tensor, "K 2 p"]
Matrix = Float[Tensor, "*batch p d"]
# Frequencies k and p − k are one mode, and two bins of the DFT. The study's published values count bins.
Counting = Literal["modes", "bins"]
TOP_MODES = 5


def is_prime(p: int) -> bool:
    return p > 1 and all(p % divisor for divisor in range(2, math.isqrt(p) + 1))


def bases_for(p: int) -> list[str]:
    return ["natural", "dlog"] if is_prime(p) and p > 2 else ["natural"]


def suffix(basis: str) -> str:
    """What a column's name ends in."""
    return "" if basis == "natural" else f"_{basis}"


def powers_of_generator(p: int) -> list[int]:
    """The non-zero residues in order of their discrete logarithm to the smallest primitive root."""
    if "dlog" not in bases_for(p):
        raise UserError(f"The dlog basis needs an odd prime, and p={p} is not one.")
    cycles = ([pow(g, n, p) for n in range(p - 1)] for g in range(2, p))
    return next(cycle for cycle in cycles if len(set(cycle)) == p - 1)


def waves(basis: str, p: int) -> Waves:
    """`natural` has period p. `dlog` drops residue 0 and has period p − 1 in the discrete logarithm."""
    return _waves_in_float64(basis, p).float()


@functools.lru_cache(maxsize=8)
def _waves_in_float64(basis: str, p: int) -> Waves:
    order = powers_of_generator(p) if basis == "dlog" else list(range(p))
    period = len(order)
    turns = torch.outer(torch.arange(1, period // 2 + 1), torch.arange(period)) % period
    angle = turns.double() * (2 * math.pi / period)
    pairs = torch.stack([angle.cos(), angle.sin()], dim=1)
    length = pairs.norm(dim=-1, keepdim=True)
    result = pairs.new_zeros(len(pairs), 2, p)
    result[..., order] = torch.where(length > 1e-6, pairs / length, 0)
    return result


def random_waves(p: int, generator: torch.Generator) -> Waves:
    """The natural basis under a uniformly random rotation that fixes the constant."""
    natural = waves("natural", p)
    gaussian = torch.randn(p, p - 1, generator=generator, dtype=torch.float64)
    rotated = torch.linalg.qr(gaussian - gaussian.mean(dim=0)).Q.T.float()
    return torch.cat([rotated, torch.zeros(1, p)])[: 2 * len(natural)].reshape(natural.shape)


def spectrum(matrix: Matrix, basis: Waves) -> Float[Tensor, "*batch K"]:
    """Each mode's share of the energy of the centred rows."""
    power = (basis.flatten(0, 1).to(matrix) @ matrix).square().sum(dim=-1).unflatten(-1, (-1, 2)).sum(dim=-1)
    return power / power.sum(dim=-1, keepdim=True).clamp(min=1e-30)


def top_share(shares: Float[Tensor, "*batch K"], basis: Waves, top: int, count: Counting) -> Float[Tensor, "*batch"]:
    """The sum of a spectrum's strongest modes, or bins.

    A real signal has half of a mode in each of its bins. The mode at half the period has no sine, and one bin.
    """
    if count == "bins":
        mirrored = shares * (basis[:, 1].to(shares) != 0).any(dim=-1) / 2
        shares = torch.cat([shares - mirrored, mirrored], dim=-1)
    return shares.topk(min(top, shares.shape[-1]), dim=-1).values.sum(dim=-1)


def energy(matrix: Matrix, basis: Waves, modes: int = TOP_MODES, count: Counting = "modes") -> Float[Tensor, "*batch"]:
    """The share of the strongest modes, or bins. One minus this is the study's manifold distance."""
    return top_share(spectrum(matrix, basis), basis, modes, count)


def singular_shares(matrix: Matrix) -> Float[Tensor, "*batch r"]:
    """The squared singular values of the centred rows, as shares of their sum, smallest first."""
    centred = matrix - matrix.mean(dim=-2, keepdim=True)
    if centred.shape[-2] > centred.shape[-1]:
        centred = centred.mT
    # The eigensolver raises on a diverged row, which must stay that row's own affair.
    gram = (centred @ centred.mT).nan_to_num(0, 0, 0)
    power = torch.linalg.eigvalsh(gram.cpu() if gram.is_mps else gram).to(gram.device).clamp(min=0)  # MPS has none.
    return power / power.sum(dim=-1, keepdim=True).clamp(min=1e-30)


def spectral_entropy(matrix: Matrix) -> Float[Tensor, "*batch"]:
    """The entropy of `singular_shares`. Its exponential is the effective rank."""
    shares = singular_shares(matrix)
    return -(shares * shares.clamp(min=1e-12).log()).sum(dim=-1)


def mean_by(values: Float[Tensor, "N d"], group: Tensor, p: int) -> Float[Tensor, "p d"]:
    """The mean of each group below p. A group with no member gets the mean of the others."""
    member = (group == torch.arange(p, device=group.device)[:, None]).to(values)
    counts = member.sum(dim=1, keepdim=True)
    means = member @ values / counts.clamp(min=1)
    return means.where(counts > 0, means.sum(dim=0) / (counts > 0).sum())


def site_means(sites: dict[str, Tensor], first_operand: Tensor, labels: Tensor, p: int) -> dict[str, Tensor]:
    """The study's three sites as [p, d]: the operand's stream by operand, and the last position by answer."""
    groups = {"operand": first_operand, "post_attention": labels, "post_mlp": labels}
    return {name: mean_by(sites[name], group.to(sites[name].device), p) for name, group in groups.items()}
