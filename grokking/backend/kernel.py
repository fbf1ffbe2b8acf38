"""A function of one row, made to run on many."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap

from grokking.backend.compiler import Function, compile_function

Tensors = dict[str, Tensor]
log = logging.getLogger("grokking")


def stacks_rows(device: torch.device) -> bool:
    """An accelerator takes all rows in one call. A CPU core is faster taking them in turn."""
    return device.type != "cpu"


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class Kernel:
    """Wraps a pure function from named tensors to named tensors, compiling it once for each set of shapes."""

    def __init__(self, function: Callable[[Tensors], Tensors], compiled: bool, stackable: bool = True) -> None:
        self.function, self.compiled, self.stackable = function, compiled, stackable
        self._built: dict[object, tuple[Function, list[str]]] = {}

    def one(self, row: Tensors) -> Tensors:
        return self._run(self.function, row)

    def stacked(self, rows: Tensors) -> Tensors:
        return self._run(vmap(self.function), rows)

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

    def _run(self, function: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        if not self.compiled:
            return function(inputs)
        shapes = tuple((name, value.shape, value.dtype) for name, value in inputs.items())
        if shapes not in self._built:
            self._build(function, inputs, shapes)
            return self._run(function, inputs)
        run, outputs = self._built[shapes]
        return dict(zip(outputs, run(*inputs.values()), strict=True))

    def _build(self, function: Callable[[Tensors], Tensors], inputs: Tensors, shapes: object) -> None:
        def positional(*values: Tensor) -> tuple[Tensor, ...]:
            return tuple(function(dict(zip(inputs, values, strict=True))).values())

        with torch.random.fork_rng(devices=[]):
            outputs = list(function(inputs))  # The function's own errors are raised here, not swallowed.
            try:
                self._built[shapes] = compile_function(positional, list(inputs.values())), outputs
            except Exception as error:
                if out_of_memory(error):
                    raise
                log.warning("Running uncompiled, which is slower: %s", str(error).strip().split("\n")[0][:200])
                self.compiled = False


def changed_in_place(tensor: Tensor) -> bool:
    """Since it was made."""
    return bool(tensor._version)
