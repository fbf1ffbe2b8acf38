"""One training step of one run, as two pure functions of its state.

The first holds the model and the second the optimiser. They are compiled apart, so that the costly
first one is shared by every optimiser and by most interventions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import grad

from grokking import randomness
from grokking.backend.arithmetic import Arithmetic
from grokking.backend.kernel import Kernel, Tensors
from grokking.errors import UserError
from grokking.measures.losses import LOSSES
from grokking.piece import Batch, Hooks, Piece, Step
from grokking.training.trainee import Trainee

_CORE = ("params", "done", "lr", "wd", "warmup")
_DATA = ("tokens", "labels", "train_size", "stream")


class _Chain:
    """The interventions of one row, applied in order, each only inside its window."""

    def __init__(self, pieces: Sequence[Hooks], state: Tensors) -> None:
        self.state, self.t = state, state["done"] + 1
        self.pieces = [piece.bound(state, f"{piece.name}/") for piece in pieces]

    def active(self, piece: Hooks) -> Tensor:
        start, end, every = self.state[f"{piece.name}/window"].unbind()
        return (self.t >= start) & (self.t <= end) & ((self.t - start) % every == 0)

    def apply(self, hook: str, value: Tensor, *context: Any) -> Tensor:
        for piece in self.pieces:
            if piece.defines(hook):
                result = getattr(piece, hook)(value, *context)
                _require_shape(piece, hook, result, value.shape)
                value = torch.where(self.active(piece), result.to(value.dtype), value)
        return value

    def penalty(self, params: Tensor, step: Step) -> Tensor:
        total = params.new_zeros(())
        for piece in self.pieces:
            if piece.defines("penalty"):
                _require_shape(piece, "penalty", value := piece.penalty(params, step), ())
                total = total + torch.where(self.active(piece), value, 0)
        return total

    def changes(self) -> Tensors:
        return {
            key: torch.where(self.active(piece), value, self.state[key])
            for piece in self.pieces
            for key, value in _changes(piece, self.state, f"{piece.name}/").items()
        }


def _require_shape(piece: Hooks, hook: str, result: object, shape: tuple[int, ...]) -> None:
    if not isinstance(result, Tensor) or result.shape != shape:
        found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise UserError(f"{type(piece).__name__}.{hook} must return a tensor of shape {list(shape)}, not {found}.")


def _changes(piece: Piece, state: Tensors, prefix: str) -> Tensors:
    values = {prefix + name: value for name, value in piece.tensors().items()}
    if new := sorted(values.keys() - state.keys()):
        raise UserError(f"{type(piece).__name__} first assigns {new[0]} in a hook. Create it in `prepare`.")
    return {key: value for key, value in values.items() if value is not state[key]}


class FusedStep:
    """Serves every run whose shapes and constants are those of the run that it was built from."""

    def __init__(self, run: Trainee, arithmetic: Arithmetic) -> None:
        self.network, self.optimizer, self.pieces = run.network, run.optimizer, run.interventions
        self.batch_size, self.train_capacity = run.config.batch_size, run.task.train_capacity
        self.loss, self.bfloat16 = LOSSES[run.config.loss], arithmetic.products == "bf16"
        self.in_epochs = run.config.sampling == "epochs"
        self.in_loss = [piece for piece in self.pieces if piece.defines("examples", "logits")]
        prefixes = tuple(f"{piece.name}/" for piece in self.in_loss)
        self.loss_keys = [*_CORE, *_DATA, *(key for key in run.state if key.startswith(prefixes))]
        self.update_keys = [key for key in run.state if key not in _DATA]
        self.kernels = Kernel(self._gradient, arithmetic.compiled), Kernel(self._update, arithmetic.compiled)
        self._rehearse(run.state)

    def __call__(self, state: Tensors, stacked: bool = False) -> None:
        """Advance one row, or a stack of rows, in place."""
        gradient, update = (kernel.stacked if stacked else kernel.one for kernel in self.kernels)
        found = gradient({key: state[key] for key in self.loss_keys})
        found |= update({key: found.get(key, state[key]) for key in self.update_keys} | {"g": found.pop("g")})
        for key, value in found.items():
            state[key].copy_(value)

    def _view(self, state: Tensors) -> Step:
        ramp = torch.where(state["done"] < state["warmup"], state["done"] / state["warmup"].clamp(min=1), 1)
        return Step(state["done"] + 1, state["params"], state["lr"] * ramp, state["wd"], self.network)

    def _draw(self, state: Tensors, step: Step) -> tuple[Tensor, Tensor]:
        """The step's examples and their weights. Places that a batch cannot fill have weight 0."""
        size, stream, dtype = state["train_size"], state["stream"], step.params.dtype
        if self.batch_size and not self.in_epochs:
            index = randomness.indices(stream, step.t, self.batch_size, size)
            return index, torch.ones_like(index, dtype=dtype)
        place = torch.arange(self.batch_size or self.train_capacity, device=size.device)
        if not self.batch_size:
            return torch.minimum(place, size - 1), (place < size).to(dtype)
        batches = (size + self.batch_size - 1) // self.batch_size
        place = place + state["done"] % batches * self.batch_size
        order = randomness.shuffled(stream, state["done"] // batches, self.train_capacity, size)
        return order[torch.minimum(place, size - 1)], (place < size).to(dtype)

    def _gradient(self, state: Tensors, chain: _Chain | None = None) -> Tensors:
        step, chain = self._view(state), chain or _Chain(self.in_loss, state)
        index, weights = self._draw(state, step)
        batch = Batch(index, state["tokens"][index], state["labels"][index])
        weights = chain.apply("examples", weights, batch, step)
        weights = weights / weights.sum().clamp(min=1e-12)

        def loss(params: Tensor) -> Tensor:
            with torch.autocast(params.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
                logits = self.network.logits(params, batch.tokens, training=True)
            return (self.loss(chain.apply("logits", logits, step), batch.labels) * weights).sum()

        return {"g": grad(loss)(step.params)} | chain.changes()

    def _update(self, state: Tensors, chain: _Chain | None = None) -> Tensors:
        step, chain, gradient = self._view(state), chain or _Chain(self.pieces, state), state["g"]
        optimizer = self.optimizer.bound(state, "optimizer/")
        if any(piece.defines("penalty") for piece in self.pieces):
            gradient = gradient + grad(chain.penalty)(step.params, step)
        gradient = gradient * (state["clip"] / (gradient.norm() + 1e-6)).clamp(max=1)
        gradient = chain.apply("gradient", gradient, step)
        update = chain.apply("update", optimizer.update(gradient, step), step)
        params = chain.apply("weights", step.params + update, step)
        return _changes(optimizer, state, "optimizer/") | chain.changes() | {"params": params, "done": step.t}

    def _rehearse(self, state: Tensors) -> None:
        """Refuse hooks whose side effects a compiled or fused step would silently lose."""
        scratch = {key: value.clone() for key, value in state.items()} | {"g": state["params"].clone()}
        chain = _Chain(self.pieces, scratch)
        with torch.random.fork_rng(devices=[]):
            if self.in_loss:
                self._gradient(scratch, chain)
            self._update(scratch, chain)
        if touched := [key for key, value in scratch.items() if value._version]:
            raise UserError(f"A hook changes {touched[0]} in place. Assign or return a new tensor instead.")
        for before, after in zip(self.pieces, chain.pieces, strict=True):
            if before.constants() != after.constants():
                raise UserError(
                    f"A hook of {type(before).__name__} changes an attribute that is neither a float nor a "
                    "tensor. Make it a tensor in `prepare`."
                )
