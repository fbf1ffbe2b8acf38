"""Record a function of tensors as a graph of ATen's operations, for one number of examples or for any."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_map

Function = Callable[..., Sequence[Tensor]]


class Trace(NamedTuple):
    """The graph takes the function's inputs, then the tensors that the function held."""

    graph: fx.GraphModule
    constants: list[Tensor]

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.graph.forward(*inputs, *self.constants)


class Size(NamedTuple):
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
            args, kwargs = tree_map(resolve, arguments, is_leaf=_is_leaf)
            values.append(operation(*args, **kwargs) if operation else args[0])
        return tuple(values[-1])


class _Value(NamedTuple):
    index: int  # type: ignore[assignment]


def _is_leaf(value: object) -> bool:
    return isinstance(value, Size | _Value)


def recipe(traced: Trace, inputs: Sequence[Tensor]) -> Recipe:
    nodes = list(traced.graph.graph.nodes)
    values = {node: _Value(i) for i, node in enumerate(nodes)}
    calls = [
        (None if node.op == "output" else node.target, fx.map_arg((node.args, node.kwargs), values.__getitem__))
        for node in nodes
        if node.op != "placeholder"
    ]
    return Recipe([(tuple(tensor.shape), tensor.dtype) for tensor in (*inputs, *traced.constants)], calls)


def for_any_count(here: Recipe, one_more: Recipe, count: int) -> Recipe:
    """Two traces show how each size grows with the examples. The result is `here` at `count`, by construction.

    Symbolic tracing would take longer, and a mere `len(x)` in a model would tie it to one count.
    """
    (first, structure), (second, other) = (tree_flatten(tuple(each), _is_leaf) for each in (here, one_more))
    if structure != other:
        raise ValueError("the operations depend on the number of examples")

    def joined(a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int and a != b:
            return Size(b - a, a - (b - a) * count)
        if repr(a) != repr(b):
            raise ValueError(f"{a} depends on the number of examples")
        return a

    return Recipe(*structure.unflatten(list(map(joined, first, second))))
