"""A function of one row, made to run on many."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap

from grokking.backend.program import Program, out_of_memory

Tensors = dict[str, Tensor]


def stacks_rows(device: torch.device) -> bool:
    """An accelerator takes all rows in one call. A CPU core is faster taking them in turn."""
    return device.type != "cpu"


class Kernel:
    """A pure function of one row's named tensors. `one` takes a row, and `stacked` all rows in one call."""

    def __init__(self, function: Callable[[Tensors], Tensors], compiled: bool, stackable: bool = True) -> None:
        self.one, self.stacked, self.stackable = (
            Program(function, compiled),
            Program(vmap(function), compiled),
            stackable,
        )

    def __call__(self, rows: Tensors) -> Tensors:
        """Apply the function to each index of the leading axis."""
        first = next(iter(rows.values()))
        if stacks_rows(first.device) and self.stackable:
            try:
                return self.stacked(rows)
            except RuntimeError as error:
                if out_of_memory(error):
                    raise
                self.stackable = False  # vmap cannot take it. A real fault shows again below.
        results = [self.one({name: value[i] for name, value in rows.items()}) for i in range(len(first))]
        return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def changed_in_place(tensor: Tensor) -> bool:
    """Since it was made."""
    return bool(tensor._version)
