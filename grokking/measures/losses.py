"""Cross-entropy per example, in two forms that differ only in their rounding."""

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


LOSSES = {"plain": plain, "stable": stable}
