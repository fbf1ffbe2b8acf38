"""A task: the examples of a run, in splits."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from jaxtyping import Int, Shaped
from torch import Tensor

from grokking.errors import UserError
from grokking.tasks.splits import slices

if TYPE_CHECKING:
    from torchmetrics import Metric

Kind = Literal["classes", "real", "sequence"]
IGNORED = -100  # A position of a sequence that does not count, as in `cross_entropy`.


@dataclass(frozen=True)
class Task:
    """Runs with the same data share one, so never change its tensors, and clone a metric before using it.

    In the default task, operands are the tokens below p; "=" and the operators follow.
    """

    tokens: Shaped[Tensor, "N ..."]  # The inputs: integer tokens [N, L], or real features in float32 or float64.
    labels: Shaped[Tensor, "N ..."]  # By `kind`: classes [N], real vectors [N, D], or a class for each token [N, L].
    kind: Kind
    splits: dict[str, slice]  # They follow one another: train, test, then any others.
    operands: Int[Tensor, "N 2"] | None  # None unless the task is a binary operation.
    operation: Int[Tensor, " N"]
    operations: tuple[str, ...]
    p: int  # The input symbols. Like `vocab`, it is 0 for real features.
    vocab: int
    classes: int  # The model's outputs, at each position of a sequence.
    # Bounds on N and on train_size that hold for every operation, so that all can share one step.
    capacity: int
    train_capacity: int
    metrics: dict[str, Metric] = field(default_factory=dict)
    symbols: str | None = None  # A digest of what the tokens stand for, where a file says so.

    @property
    def train_size(self) -> int:
        return self.splits["train"].stop

    @property
    def features(self) -> int:
        """The numbers in one real input, or 0 for tokens."""
        return math.prod(self.tokens.shape[1:]) if self.tokens.is_floating_point() else 0

    @cached_property
    def train_hashes(self) -> Tensor:
        return row_hashes(self.tokens[: self.train_size])

    def padded(self, real: torch.dtype) -> tuple[Tensor, Tensor]:
        """The inputs and targets at the size of the largest task that can share its step. Runs share these too."""
        if real not in (made := vars(self).setdefault("_padded", {})):
            parts = [part.to(real) if part.is_floating_point() else part for part in (self.tokens, self.labels)]
            extra = self.capacity - len(self.labels)
            made[real] = [
                torch.cat([part, part.new_zeros(extra, *part.shape[1:])]) if extra else part for part in parts
            ]
        return tuple(made[real])

    def data(self) -> dict[str, tuple[Tensor, Tensor]]:
        """A copy of each split's inputs and targets."""
        return {name: (self.tokens[part].clone(), self.labels[part].clone()) for name, part in self.splits.items()}

    def describe(self) -> str:
        sizes = ", ".join(f"{part.stop - part.start:,} {name}" for name, part in self.splits.items())
        inputs = f"{self.features:,} features" if self.features else f"{self.tokens.shape[1]} of {self.vocab:,} tokens"
        targets = {"classes": "classes", "real": "real outputs", "sequence": "classes at each position"}[self.kind]
        return f"{sizes} examples, from {inputs} to {self.classes:,} {targets}"

    def pairs(self, user: str) -> Int[Tensor, "N 2"]:
        if self.operands is None:
            raise UserError(f"{user} needs a task with two operands, which {self.operations[0]} is not.")
        return self.operands


def row_hashes(inputs: Shaped[Tensor, "N ..."] | np.ndarray) -> Int[Tensor, " N"]:
    """64 bits for each input. Real numbers count as float32, as a run may hold them."""
    rows = inputs.numpy(force=True) if isinstance(inputs, Tensor) else inputs
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    factors = np.frombuffer(hashlib.shake_128().digest(8 * rows.shape[1]), "<u8") | np.uint64(1)

    def hashed(part: np.ndarray) -> Tensor:
        # Adding 0 makes −0.0 equal 0.0.
        words = ((part.astype(np.float32) + 0).view(np.uint32) if part.dtype.kind == "f" else part).astype(np.uint64)
        return torch.from_numpy(((words ^ (words >> np.uint64(16))) @ factors).view(np.int64))

    return torch.cat([hashed(part) for part in np.array_split(rows, 1 + rows.size // 2**18)])


def without_trained(task: Task, trained_on: Int[Tensor, " T"]) -> Task:
    """The task of a branch: the inputs with these `row_hashes` count in none of its held-out splits.

    The bounds stay as they are, so the branch has the shape that it would have without a parent.
    """
    keep = ~torch.isin(row_hashes(task.tokens), trained_on)
    keep[: task.train_size] = True
    if keep.all():
        return task
    sizes = {name: int(keep[part].sum()) for name, part in task.splits.items()}
    for name, size in sizes.items():
        if not size:
            raise UserError(f"The branch's parent trained on every example of the split {name}, so none is held out.")
    return replace(
        task,
        tokens=task.tokens[keep],
        labels=task.labels[keep],
        splits=slices(sizes),
        operands=None if task.operands is None else task.operands[keep],
        operation=task.operation[keep],
    )


def few_examples(task: Task, count: int = 32) -> Task:
    """The first of each split."""
    parts = {name: torch.arange(part.start, part.stop)[:count] for name, part in task.splits.items()}
    index = torch.cat(list(parts.values()))
    return replace(
        task,
        tokens=task.tokens[index],
        labels=task.labels[index],
        splits=slices({name: len(part) for name, part in parts.items()}),
        operands=None if task.operands is None else task.operands[index],
        operation=task.operation[index],
        capacity=len(index),
        train_capacity=len(parts["train"]),
    )
