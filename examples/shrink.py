"""A user's own intervention."""

from torch import Tensor

from grokking.callbacks import Intervention
from grokking.piece import Step


class Shrink(Intervention):
    """Multiplies the weights by 1 − rate."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def weights(self, params: Tensor, step: Step) -> Tensor:
        return params * (1 - self.rate)
