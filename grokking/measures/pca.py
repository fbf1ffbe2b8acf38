"""PCA of a weight trajectory (Xu 2026, section 3.1), and its nulls.

Everything follows from the Gram matrix of the T snapshots, which is small enough to keep for good.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

Gram = Float[np.ndarray, "T T"]
Steps = np.ndarray


def gram(snapshots: Float[Tensor, "T n"]) -> Float[Tensor, "T T"]:
    precise = snapshots.double()
    return precise @ precise.T


def directions(snapshots: Float[Tensor, "T n"], count: int) -> Float[Tensor, "K n"]:
    """The leading principal directions, and zeros for those along which nothing moved."""
    centred = snapshots.double() - snapshots.double().mean(dim=0)
    variances, weights = torch.linalg.eigh(gram(centred).nan_to_num(0, 0, 0))
    result = torch.zeros(count, snapshots.shape[1])
    for k in range(min(count, len(variances))):
        if variances[-1 - k] > 1e-10 * variances[-1]:
            result[k] = weights[:, -1 - k] @ centred / variances[-1 - k].sqrt()
    return result


def shares(products: Float[np.ndarray, "*walks T T"]) -> Float[np.ndarray, "*walks T"]:
    """Each component's share of the variance, largest first."""
    centring = np.eye(products.shape[-1]) - 1 / products.shape[-1]
    variances = np.linalg.eigvalsh(centring @ products @ centring)[..., ::-1].clip(min=0)
    with np.errstate(invalid="ignore"):
        return variances / variances.sum(axis=-1, keepdims=True)


def expanding(products: Gram) -> dict[int, float]:
    """PC1's share of the first t snapshots, centred afresh, for up to 20 evenly spaced t."""
    count = len(products)
    sizes = np.unique(np.linspace(min(count, max(5, count // 20)), count, 20).astype(int))
    return {int(t): float(shares(products[:t, :t])[0]) for t in sizes}


def without_decay(products: Gram, steps: Steps, shrink: float) -> Gram:
    """The Gram matrix of W_t − shrinkᵗ·W_0: the trajectory, less the decay of its initial weights."""
    removal = np.eye(len(steps))
    removal[:, 0] -= shrink ** (steps - steps[0])
    return removal @ products @ removal.T


def null_pc1(
    products: Gram,
    steps: Steps,
    size: int,
    rng: np.random.Generator,
    shrink: float = 1.0,
    momentum: float = 0.0,
    walks: int = 100,
) -> Float[np.ndarray, " walks"]:
    """PC1's share in walks that move as far as the real one between snapshots, in random directions.

    With the defaults this is the paper's random walk. With `shrink` = 1 − lr·wd the walk also decays as
    the weights do, and with `momentum` = β₁ its moves are correlated as Adam's first moment makes them.
    """
    count, gaps = len(steps), np.diff(steps)
    moves = np.eye(count) - np.diag(shrink**gaps, k=-1)  # Snapshots → (W_0, what each interval added).
    lengths = np.sqrt(np.diag(moves @ products @ moves.T).clip(min=0))
    covariance = np.eye(count)
    covariance[1:, 1:] = _interval_covariance(steps, momentum)
    factor = np.linalg.cholesky(covariance) @ _gaussian_factor(count, size, walks, rng)
    factor *= lengths[:, None] / np.linalg.norm(factor, axis=-1, keepdims=True)
    walk = np.linalg.solve(moves, factor)
    return shares(walk @ walk.transpose(0, 2, 1))[:, 0]


def _interval_covariance(steps: Steps, momentum: float) -> np.ndarray:
    """Between the sums, over each interval, of a process whose correlation at lag n is momentumⁿ."""
    lag = np.abs(steps[:, None] - steps)
    variance = lag * (1 + momentum) / (1 - momentum) - 2 * momentum * (1 - momentum**lag) / (1 - momentum) ** 2
    return -np.diff(np.diff(variance, axis=0), axis=1) / 2


def _gaussian_factor(count: int, size: int, walks: int, rng: np.random.Generator) -> np.ndarray:
    """Rows with the inner products of `count` Gaussian vectors in `size` dimensions (Bartlett's method)."""
    if size <= count:
        return rng.standard_normal((walks, count, size))
    factor = np.tril(rng.standard_normal((walks, count, count)), k=-1)
    factor[:, range(count), range(count)] = np.sqrt(rng.chisquare(size - np.arange(count), (walks, count)))
    return factor
