"""Losses for each example. Cross-entropy has two forms, which differ only in their rounding."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor


def plain(logits: Float[Tensor, "B C"], labels: Int[Tensor, " B"]) -> Float[Tensor, " B"]:
    """PyTorch's own. In float32 it rounds losses under 1e-7 to zero, and their gradient with them."""
    return F.cross_entropy(logits, labels, reduction="none")


def stable(logits: Float[Tensor, "B C"], labels: Int[Tensor, " B"]) -> Float[Tensor, " B"]:
    """softplus(logsumexp of the wrong logits − the right one), which never forms 1 − p.

    Tiny losses and their gradients keep float32's relative precision, as a float64 softmax would give.
    """
    right = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    wrong = logits.masked_fill(right, -1e30).logsumexp(dim=1)
    return F.softplus(wrong - logits.where(right, 0).sum(dim=1), threshold=50)


def one_hot(labels: Int[Tensor, " B"], like: Float[Tensor, "B C"]) -> Float[Tensor, "B C"]:
    """`F.one_hot` looks at its input, which no compiled or mapped function may do."""
    return (labels[:, None] == torch.arange(like.shape[1], device=like.device)).to(like.dtype)


def squared_error(outputs: Float[Tensor, "B D"], targets: Float[Tensor, "B D"]) -> Float[Tensor, " B"]:
    """The mean over the outputs, as in `F.mse_loss`."""
    return (outputs - targets).square().mean(dim=1)


def hinge(logits: Float[Tensor, "B C"], labels: Int[Tensor, " B"]) -> Float[Tensor, " B"]:
    """Σ max(0, 1 − z_right + z_i) over the wrong classes, divided by C, as in `F.multi_margin_loss`."""
    right = one_hot(labels, logits)
    return ((1 - (logits * right).sum(dim=1, keepdim=True) + logits).relu() * (1 - right)).mean(dim=1)
