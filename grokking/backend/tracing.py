"""Record a function of tensors as a graph of ATen's operations, for one number of examples or for any."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate

Function = Callable[..., Sequence[Tensor]]


class Trace(NamedTuple):
    """The graph takes the function's inputs, then the tensors that the function held."""

    graph: fx.GraphModule
    constants: list[Tensor]

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.graph.forward(*inputs, *self.constants)


@dataclass(frozen=True)
class Size:
    """In a graph's arguments: slope · n + offset, for n examples."""

    slope: int
    offset: int


def trace(function: Function, inputs: Sequence[Tensor]) -> Trace:
    """On a CPU the function sees no values, so one that looks at them raises, and none is recorded as a constant."""
    mode: Literal["fake", "real"] = "fake" if inputs[0].is_cpu else "real"
    module = make_fx(function, tracing_mode=mode, _allow_non_fake_inputs=True)(*(tensor.clone() for tensor in inputs))
    graph, constants = module.graph, []
    graph.eliminate_dead_code()
    last = graph.find_nodes(op="placeholder")[-1]
    for node in graph.find_nodes(op="get_attr"):
        constants.append(getattr(module, str(node.target)).detach())
        with graph.inserting_after(last):
            last = graph.placeholder(f"constant{len(constants)}")
        node.replace_all_uses_with(last)
        graph.erase_node(node)
    graph.set_codegen(fx.CodeGen())
    return Trace(fx.GraphModule(torch.nn.Module(), graph), constants)


class Recipe(NamedTuple):
    """A graph as plain data. Its `repr` is equal for graphs that the same machine code can serve."""

    inputs: list[tuple[tuple[int | Size, ...], torch.dtype]]
    calls: list[tuple[Any, Any]]  # Each operation with its arguments. The last has no operation, and gives the results.

    def replay(self, count: Any, *inputs: Tensor) -> Sequence[Tensor]:
        values = list(inputs)

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                return leaf.slope * count + leaf.offset
            return values[leaf.index] if isinstance(leaf, _Value) else leaf

        for operation, arguments in self.calls:
            args, kwargs = cast(Any, map_aggregate(arguments, resolve))
            values.append(operation(*args, **kwargs) if operation else args[0])
        return tuple(values[-1])


@dataclass(frozen=True)
class _Value:
    index: int


def recipe(traced: Trace, inputs: Sequence[Tensor]) -> Recipe:
    nodes = list(traced.graph.graph.nodes)
    values: dict[fx.Node, Any] = {node: _Value(i) for i, node in enumerate(nodes)}
    calls = [
        (None if node.op == "output" else node.target, fx.map_arg((node.args, node.kwargs), values.__getitem__))
        for node in nodes
        if node.op != "placeholder"
    ]
    return Recipe([(tuple(tensor.shape), tensor.dtype) for tensor in (*inputs, *traced.constants)], calls)


def for_any_count(here: Any, one_more: Any, count: int) -> Recipe:
    """Two recipes show how each size grows with the examples. The result is `here` at `count`, by construction.

    Symbolic tracing would take longer, and a mere `len(x)` in a model would tie it to one count.
    """
    if repr(map_aggregate(here, lambda _: None)) != repr(map_aggregate(one_more, lambda _: None)):
        raise ValueError("the operations depend on the number of examples")
    others: deque[Any] = deque()
    map_aggregate(one_more, others.append)

    def joined(a: Any) -> Any:
        if type(b := others.popleft()) is int and type(a) is int and a != b:
            return Size(b - a, a - (b - a) * count)
        if repr(a) != repr(b):
            raise ValueError(f"{a} depends on the number of examples")
        return a

    return map_aggregate(here, joined)
