"""The model's passes for measuring: never in reduced precision, and on the task loss alone."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.func import grad

from grokking.backend.kernel import Kernel, Tensors
from grokking.measures.losses import LOSSES, stable
from grokking.training.network import Network


class Evaluator:
    def __init__(self, network: Network, compiled: bool) -> None:
        self.network = network
        self._gradients = {name: Kernel(self._gradient(name), compiled) for name in LOSSES}
        self._scores = Kernel(self._score, compiled)

    def gradient(
        self,
        params: Float[Tensor, "M P"],
        tokens: Int[Tensor, "M B L"],
        labels: Int[Tensor, "M B"],
        loss: str = "stable",
    ) -> Float[Tensor, "M P"]:
        """The raw gradient of each row's mean loss, in the precision of `params`."""
        return self._gradients[loss]({"params": params, "tokens": tokens, "labels": labels})["gradient"]

    def score(
        self, params: Float[Tensor, "M P"], tokens: Int[Tensor, "M N L"], labels: Int[Tensor, "M N"]
    ) -> tuple[Float[Tensor, "M N"], Tensor]:
        """Each example's loss, and whether it is answered correctly."""
        count = labels.shape[1]
        chunks = -(-count // (1024 if params.device.type == "cpu" else 16384))  # What fits in the cache.
        index = torch.arange(-(-count // chunks) * chunks, device=params.device).clamp(max=count - 1)
        parts = [
            self._scores({"params": params, "tokens": tokens[:, chunk], "labels": labels[:, chunk]})
            for chunk in index.chunk(chunks)
        ]
        loss, correct = (torch.cat([part[name] for part in parts], dim=1)[:, :count] for name in parts[0])
        return loss, correct

    def _score(self, row: Tensors) -> Tensors:
        logits = self.network.logits(row["params"], row["tokens"])
        return {"loss": stable(logits, row["labels"]), "correct": logits.argmax(dim=1) == row["labels"]}

    def _gradient(self, loss: str) -> Callable[[Tensors], Tensors]:
        def mean_loss(params: Tensor, row: Tensors) -> Tensor:
            return LOSSES[loss](self.network.logits(params, row["tokens"]), row["labels"]).mean()

        return lambda row: {"gradient": grad(mean_loss)(row["params"], row)}
