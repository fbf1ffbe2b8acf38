"""A step's examples and their loss, for both kinds of step."""

import contextlib
from collections.abc import Callable

import torch
from torch import Tensor

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.piece import LOSS_HOOKS, Batch, Step
from grokking.training.chain import Chain
from grokking.training.trainee import Trainee

Forward = Callable[[Tensor], Tensors]  # From inputs to `logits` and, if a penalty looks inside, all activations.


class BatchLoss:
    """Serves every run with the shapes of the one that it was built from."""

    def __init__(self, run: Trainee) -> None:
        self.size, self.train_capacity = run.config.batch_size, run.task.train_capacity
        self.in_epochs, self.bfloat16 = run.config.sampling == "epochs", run.config.precision == "bf16"
        self.loss = run.loss
        self.pieces = [piece for piece in run.interventions if piece.defines(*LOSS_HOOKS)]
        self.looks_inside = any(piece.defines("batch_penalty") for piece in self.pieces)

    def draw(self, state: Tensors, drawn: Tensor, capacity: int = 0) -> tuple[Tensor, Tensor]:
        """The batch that follows `drawn` others: its examples, and weights that are 0 where it cannot be filled."""
        capacity = capacity or self.train_capacity
        size, stream, dtype = state["train_size"], state["stream"], state["params"].dtype
        if self.size and not self.in_epochs:
            index = randomness.indices(stream, drawn + 1, self.size, size)
            return index, torch.ones_like(index, dtype=dtype)
        place = torch.arange(self.size or capacity, device=size.device)
        if not self.size:
            return torch.minimum(place, size - 1), (place < size).to(dtype)
        batches = (size + self.size - 1) // self.size
        place = place + drawn % batches * self.size
        order = randomness.shuffled(stream, drawn // batches, capacity, size)
        return order[torch.minimum(place, size - 1)], (place < size).to(dtype)

    def of(
        self, index: Tensor, weights: Tensor, chain: Chain, step: Step
    ) -> Callable[[Forward], tuple[Tensor, Tensor]]:
        """As a function of the model: what is differentiated, and the weighted loss of those examples within it."""
        batch = Batch(index, chain.state["tokens"][index], chain.state["labels"][index])
        weights = chain.apply("examples", weights, batch, step)
        if self.loss.kind == "sequence":
            weights = weights * self.loss.weights(batch.labels)
        weights = weights / weights.sum().clamp(min=1e-12)

        def loss(forward: Forward) -> tuple[Tensor, Tensor]:
            with (
                torch.autocast(index.device.type, torch.bfloat16, cache_enabled=False)
                if self.bfloat16
                else contextlib.nullcontext()
            ):
                found = forward(batch.tokens)
            found = {
                name: value.to(weights.dtype) if value.is_floating_point() else value for name, value in found.items()
            }
            value = (self.loss(chain.apply("logits", found["logits"], step), batch.labels) * weights).sum()
            return value + chain.batch_penalty(found, batch, weights, step) if self.looks_inside else value, value

        return loss
