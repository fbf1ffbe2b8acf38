"""How far the right answer's logit stands out, which it does long before it is the greatest."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from grokking.measures.losses import one_hot

_TINY = 1e-12


def each(logits: Float[Tensor, "B C"], labels: Int[Tensor, " B"]) -> Float[Tensor, " B"]:
    """The right logit less the mean of the others, over their standard deviation, if there are several."""
    right, others = one_hot(labels, logits), max(logits.shape[1] - 1, 1)
    centred = logits - (logits * (1 - right)).sum(dim=1, keepdim=True) / others
    ahead = (centred * right).sum(dim=1)
    if others == 1:
        return ahead
    return ahead / ((centred * (1 - right)).square().sum(dim=1) / (others - 1)).sqrt().clamp(min=_TINY)


def median(margins: Float[Tensor, " B"], classes: int) -> Float[Tensor, ""]:
    """One wrong logit has no spread, so with two classes the unit is the margins' own standard deviation."""
    if not len(margins):
        return margins.new_tensor(torch.nan)
    middle = (margins.median() - (-margins).median()) / 2  # Of an even number, `median` gives the lower.
    return middle if classes > 2 else middle / margins.std(correction=0).clamp(min=_TINY)
