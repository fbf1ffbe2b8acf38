"""A task: the examples of a run, in splits."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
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

    @property
    def train_size(self) -> int:
        return self.splits["train"].stop

    @property
    def features(self) -> int:
        """The numbers in one real input, or 0 for tokens."""
        return math.prod(self.tokens.shape[1:]) if self.tokens.is_floating_point() else 0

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


def among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of the rows is one of the others. Real numbers are compared in float32, as a run may hold them."""

    def whole(array: np.ndarray) -> np.ndarray:
        flat = np.ascontiguousarray(array.reshape(len(array), -1), np.float32 if rows.dtype.kind == "f" else np.int32)
        return (flat + 0).view(f"V{flat[0].nbytes}")[:, 0]  # Adding 0 makes −0.0 equal 0.0.

    known = set(whole(others).tolist())
    return np.fromiter(map(known.__contains__, whole(rows).tolist()), bool, len(rows))


def without_trained(task: Task, parent_tokens: Shaped[Tensor, "T ..."]) -> Task:
    """The task of a branch: inputs that its parent trained on count in none of its held-out splits.

    The bounds stay as they are, so the branch has the shape that it would have without a parent.
    """
    if parent_tokens.shape[1:] != task.tokens.shape[1:] or parent_tokens.is_floating_point() != bool(task.features):
        raise UserError("The branch's inputs are of another shape or type than those that its parent trained on.")
    keep = torch.from_numpy(~among(task.tokens.numpy(), parent_tokens.numpy(force=True)))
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
