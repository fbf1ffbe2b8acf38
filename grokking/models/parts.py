"""The activations, norms and dropout that the built-in models' options name."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

from torch import Tensor, nn

Activation = Literal["relu", "gelu", "silu", "tanh", "sigmoid", "square", "identity"]
Norm = Literal["none", "layer", "rms"]


class Square(nn.Module):
    def forward(self, h: Tensor) -> Tensor:
        return h * h


class Quadratic(nn.Module):
    """h + εh²/2, as in Kumar et al. (2024), arXiv:2310.06110."""

    def __init__(self, curvature: float) -> None:
        super().__init__()
        self.curvature = curvature

    def forward(self, h: Tensor) -> Tensor:
        return h + self.curvature / 2 * h * h


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "square": Square,
    "identity": nn.Identity,
}
NORMS: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "layer": nn.LayerNorm,
    "rms": functools.partial(nn.RMSNorm, eps=1e-5),  # PyTorch's default depends on the precision.
    "batch": nn.BatchNorm1d,
}


def dropping(rate: float) -> nn.Module:
    return nn.Dropout(rate) if rate else nn.Identity()


class Options(NamedTuple):
    """What an attention model hands on to each of its layers."""

    dropout: float
    activation: Activation
    norm: Norm
