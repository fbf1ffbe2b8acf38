"""Interventions that hold the weights to something: a norm, or their earlier values."""

from typing import Literal

import torch
from torch import Tensor

from grokking.callbacks.intervention import Intervention
from grokking.config import NonNegative, Positive
from grokking.piece import Step, Vector
from grokking.training.network import Network
from grokking.training.run import Run


def _row_norms(weight: Tensor) -> Tensor:
    return weight.norm(dim=-1, keepdim=True).clamp(min=1e-8)


def _is_end(network: Network, name: str) -> bool:
    return network.layout.blocks[name] in (network.embedding, network.unembedding)


class RowClip(Intervention):
    """After each step, cut every row to at most `norm`, except in the token embedding and the read-out.

    From NiftyliuS/cliptogrok. A bias or a gain is one row. At the start, the rows of `all` parameters are
    scaled to that norm, or, as its authors advise from four layers on, only those at the model's `ends`.
    """

    def __init__(self, norm: Positive, rescale: Literal["all", "ends"]) -> None:
        self.norm, self.rescale = norm, rescale

    def initial(self, params: Vector, run: Run) -> Vector:
        network, weights = run.network, run.network.layout.named(params)
        for name, weight in weights.items():
            if self.rescale == "all" or _is_end(network, name) or name.startswith("ln."):
                weights[name] = weight * self.norm / _row_norms(weight)
        return self._clip(network.layout.flat(weights), network)

    def weights(self, params: Vector, step: Step) -> Vector:
        return self._clip(params, step.network)

    def _clip(self, params: Vector, network: Network) -> Vector:
        weights = network.layout.named(params)
        inner = {
            name: w * (self.norm / _row_norms(w)).clamp(max=1)
            for name, w in weights.items()
            if not _is_end(network, name)
        }
        return network.layout.flat(weights | inner)


class FixedNorm(Intervention):
    """θ ← θ·‖θ₀‖ / ‖θ‖ after each step (Liu et al. 2023, "Omnigrok"). Set the norm with `init_scale`."""

    def prepare(self, run: Run) -> None:
        self.norm = run.params.norm()

    def weights(self, params: Vector, step: Step) -> Vector:
        return params * self.norm / params.norm()


class DecayToInit(Intervention):
    """θ ← θ + lr·rate·(θ₀ − θ) (Power et al. 2022). It adds to ordinary decay, so it usually goes with wd=0."""

    def __init__(self, rate: NonNegative) -> None:
        self.rate = rate

    def prepare(self, run: Run) -> None:
        self.origin = run.params.clone()

    def update(self, update: Vector, step: Step) -> Vector:
        return update + step.lr * step.lr_scale * self.rate * (self.origin - step.params)


class Freeze(Intervention):
    """Holds the parameters that match any of the shell-style patterns, against decay too."""

    def __init__(self, parameters: list[str] | str) -> None:
        self.parameters = [parameters] if isinstance(parameters, str) else parameters

    def check(self, run: Run) -> None:
        run.network.layout.select(self.parameters)

    def prepare(self, run: Run) -> None:
        self.frozen = torch.zeros_like(run.params, dtype=torch.bool)
        for name in run.network.layout.select(self.parameters).blocks:
            self.frozen[run.network.layout.blocks[name].span] = True

    def weights(self, params: Vector, step: Step) -> Vector:
        return torch.where(self.frozen, step.params, params)
