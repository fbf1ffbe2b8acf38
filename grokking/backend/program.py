"""A pure function from named tensors to named tensors, built once for each set of shapes."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from grokking.backend.compiler import Function, compile_function

Tensors = dict[str, Tensor]
log = logging.getLogger("grokking")


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class Program:
    def __init__(self, function: Callable[[Tensors], Tensors], compiled: bool) -> None:
        self.function, self.compiled = function, compiled
        self._built: dict[object, tuple[Function, list[str]]] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        if not self.compiled:
            return self.function(inputs)
        shapes = tuple((name, value.shape, value.dtype) for name, value in inputs.items())
        if shapes not in self._built:
            self._build(inputs, shapes)
            return self(inputs)
        run, outputs = self._built[shapes]
        return dict(zip(outputs, run(*inputs.values()), strict=True))

    def _build(self, inputs: Tensors, shapes: object) -> None:
        def positional(*values: Tensor) -> tuple[Tensor, ...]:
            return tuple(self.function(dict(zip(inputs, values, strict=True))).values())

        with torch.random.fork_rng(devices=[]):
            outputs = list(self.function(inputs))  # The function's own errors are raised here, not swallowed.
            try:
                self._built[shapes] = compile_function(positional, list(inputs.values())), outputs
            except Exception as error:
                if out_of_memory(error):
                    raise
                log.warning("Running uncompiled, which is slower: %s", str(error).strip().split("\n")[0][:200])
                self.compiled = False
