"""The interventions of one run, as pure functions of its state. Both kinds of step go through them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import grad

from grokking import randomness
from grokking.backend.kernel import Tensors, changed_in_place
from grokking.errors import UserError
from grokking.piece import Batch, Hooks, Optimizer, Piece, Step
from grokking.training.network import Network


def learning_rate(state: Tensors) -> Tensor:
    """Of the next step, after warm-up."""
    return state["lr"] * torch.where(state["done"] < state["warmup"], state["done"] / state["warmup"].clamp(min=1), 1)


def next_step(state: Tensors, network: Network) -> Step:
    return Step(
        state["done"] + 1, state["params"], learning_rate(state), state["wd"], network, state.get("lr_scale", 1.0)
    )


class Chain:
    """Applies interventions in order, each only inside its window. It lasts for one step."""

    def __init__(self, pieces: Sequence[Hooks], state: Tensors) -> None:
        self.state, self.t = state, state["done"] + 1
        self.pieces = [piece.bound(state, f"{piece.name}/") for piece in pieces]

    def active(self, piece: Hooks) -> Tensor:
        start, end, every = self.state[f"{piece.name}/window"].unbind()
        return (self.t >= start) & (self.t <= end) & ((self.t - start) % every == 0)

    def defines(self, *hooks: str) -> bool:
        return any(piece.defines(*hooks) for piece in self.pieces)

    def apply(self, hook: str, value: Tensor, *context: Any) -> Tensor:
        for piece in self.pieces:
            if piece.defines(hook):
                result = getattr(piece, hook)(value, *context)
                _require_shape(piece, hook, result, value.shape)
                value = torch.where(self.active(piece), result.to(value.dtype), value)
        return value

    def with_penalties(self, gradient: Tensor, step: Step) -> Tensor:
        return gradient + grad(self._penalty)(step.params, step) if self.defines("penalty") else gradient

    def batch_penalty(self, activations: Tensors, batch: Batch, weights: Tensor, step: Step) -> Tensor:
        total = weights.new_zeros(())
        for piece in self.pieces:
            if piece.defines("batch_penalty"):
                value = piece.batch_penalty(activations, batch, step)
                _require_shape(piece, "batch_penalty", value, weights.shape if getattr(value, "ndim", 0) else ())
                total = total + torch.where(self.active(piece), (value * weights).sum() if value.ndim else value, 0)
        return total

    def changes(self) -> Tensors:
        """What the hooks have assigned."""
        return {
            key: torch.where(self.active(piece), value, self.state[key]).contiguous()
            for piece in self.pieces
            for key, value in _changes(piece, self.state, f"{piece.name}/").items()
        }

    def _penalty(self, params: Tensor, step: Step) -> Tensor:
        total = params.new_zeros(())
        for piece in self.pieces:
            if piece.defines("penalty"):
                _require_shape(piece, "penalty", value := piece.penalty(params, step), ())
                total = total + torch.where(self.active(piece), value, 0)
        return total


def optimise(optimizer: Optimizer, state: Tensors, gradient: Tensor, step: Step) -> tuple[Tensor, Tensors]:
    """The update, and what the optimiser has assigned. It counts the steps from when its state began."""
    optimizer = optimizer.bound(state, "optimizer/")
    lr, wd = (step.lr * state["lr_scale"], step.wd * state["wd_scale"]) if "lr_scale" in state else (step.lr, step.wd)
    own = Step(step.t - state["optimizer_start"], step.params, lr, wd, step.network)
    return optimizer.update(gradient, own), _changes(optimizer, state, "optimizer/")


def assign(state: Tensors, changes: Tensors) -> None:
    for key, value in changes.items():
        state[key].copy_(value)


def rehearse(pieces: Sequence[Hooks], state: Tensors, take_step: Callable[[Tensors, Chain], object]) -> None:
    """Refuse hooks with side effects, which a compiled step or a checkpoint would silently lose."""
    scratch = {key: value.clone() for key, value in state.items()}
    chain = Chain(pieces, scratch)
    with randomness.seeded_with(0):
        take_step(scratch, chain)
        if randomness.drew_outside_torch(0):
            raise UserError("A hook draws from NumPy or `random` inside the step. Use torch.randn and its kin.")
    chain.changes()
    if touched := [key for key, value in scratch.items() if changed_in_place(value, state[key])]:
        raise UserError(f"A hook changes {touched[0]} in place. Assign or return a new tensor instead.")
    for before, after in zip(pieces, chain.pieces, strict=True):
        if before.constants() != after.constants():
            raise UserError(
                f"A hook of {type(before).__name__} changes an attribute that is neither a float nor a "
                "tensor. Make it a tensor in `prepare`."
            )


def _require_shape(piece: Hooks, hook: str, result: object, shape: tuple[int, ...]) -> None:
    if not isinstance(result, Tensor) or result.shape != shape:
        found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise UserError(f"{type(piece).__name__}.{hook} must return a tensor of shape {list(shape)}, not {found}.")


def _changes(piece: Piece, state: Tensors, prefix: str) -> Tensors:
    values = {prefix + name: value for name, value in piece.tensors().items()}
    if new := sorted(values.keys() - state.keys()):
        raise UserError(f"{type(piece).__name__} first assigns {new[0]} in a hook. Create it in `prepare`.")
    # Each is as if it had been written into the state, and so stays as it is when another part is.
    changed = {
        key: value.to(state[key].dtype).expand_as(state[key])
        for key, value in values.items()
        if value is not state[key]
    }
    return (
        changed
        if piece.is_built_in()
        else {key: value.clone(memory_format=torch.contiguous_format) for key, value in changed.items()}
    )
