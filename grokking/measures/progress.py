"""The progress measures of Nanda et al. (2023), arXiv:2301.05217, section 5."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from grokking.measures import fourier, losses
from grokking.measures.fourier import Waves


def key_frequencies(logit_map: Float[Tensor, "p n"], waves: Waves) -> Bool[Tensor, " K"]:
    """The modes with at least half of an even share of the map's energy. The paper gives no threshold."""
    return fourier.spectrum(logit_map, waves) >= 0.5 / len(waves)


def gini(matrix: Float[Tensor, "p n"], waves: Waves) -> Float[Tensor, ""]:
    """Of the norms of the cosine and sine components: 0 if all are equal, and near 1 if one has it all."""
    components = waves.flatten(0, 1).to(matrix)
    norms = (components[components.any(dim=1)] @ matrix).norm(dim=1).sort().values
    count = len(norms)
    return ((2 * torch.arange(1, count + 1, device=norms.device) - count - 1) * norms).sum() / (count * norms.sum())


def restricted_and_excluded(
    logits: Float[Tensor, "N p"],
    labels: Int[Tensor, " N"],
    train_size: int,
    key_waves: Waves,
    loss: Callable[[Tensor, Tensor], Tensor] = losses.stable,
) -> tuple[Tensor, Tensor]:
    """The loss over all pairs with only the key part of the logits, and on training pairs without it.

    The key part is what varies as cos and sin of ω·answer. For addition that is the paper's ω(a + b); stated
    by the answer, it serves subtraction too, and multiplication and division in the dlog basis.
    """
    mean = logits.mean(dim=0)
    key = _key_part(logits - mean, labels, key_waves)
    return loss(mean + key, labels).mean(), loss(logits - key, labels)[:train_size].mean()


def circuit_share(logits: Float[Tensor, "N p"], labels: Int[Tensor, " N"], key_waves: Waves) -> Float[Tensor, ""]:
    """The share of the logits' variance that their key part explains. It is ours, and does not depend on their scale.

    On held-out pairs it is near 0 for a model that has only memorised, and 1 for a pure Fourier circuit.
    """
    logits = logits - logits.mean(dim=1, keepdim=True)
    logits = logits - logits.mean(dim=0)
    return (1 - (logits - _key_part(logits, labels, key_waves)).square().sum() / logits.square().sum()).clamp(min=0)


def _key_part(centred: Float[Tensor, "N p"], labels: Int[Tensor, " N"], key_waves: Waves) -> Float[Tensor, "N p"]:
    directions = key_waves.flatten(0, 1).to(centred)
    return (directions.T @ (directions @ fourier.mean_by(centred, labels, centred.shape[1])))[labels]


def softmax_collapse(logits: Float[Tensor, "N C"]) -> Float[Tensor, ""]:
    """The share of examples whose softmax denominator rounds to its largest term (Prieto et al. 2025)."""
    return ((logits - logits.amax(dim=1, keepdim=True)).exp().sum(dim=1) == 1).float().mean()
