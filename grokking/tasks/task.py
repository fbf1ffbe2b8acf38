"""A task: the examples of a run, split into training and test."""

from dataclasses import dataclass

from jaxtyping import Int
from torch import Tensor

from grokking.errors import UserError


@dataclass(frozen=True)
class Task:
    """The training examples come first. Operands are the tokens below p; "=" and the operators follow."""

    tokens: Int[Tensor, "N L"]
    labels: Int[Tensor, " N"]
    operands: Int[Tensor, "N 2"] | None  # None unless the task is a binary operation.
    operation: Int[Tensor, " N"]
    operations: tuple[str, ...]
    train_size: int
    p: int
    vocab: int
    classes: int
    # Bounds on N and on train_size that hold for every operation, so that all can share one step.
    capacity: int
    train_capacity: int

    def pairs(self, user: str) -> Int[Tensor, "N 2"]:
        if self.operands is None:
            raise UserError(f"{user} needs a task with two operands, which op={self.operations[0]} is not.")
        return self.operands
