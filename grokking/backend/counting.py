"""Count the work in a call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Work(NamedTuple):
    operations: float = 0
    flops: float = 0  # In products and convolutions.
    numbers: float = 0  # Written to memory.


def count(call: Callable[[], object]) -> Work:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import flop_registry

    found = [Work()]

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            formula = flop_registry.get(op.overloadpacket)
            flops = formula(*args, **(kwargs or {}), out_val=result) if formula else 0
            outputs = () if op.is_view else result if isinstance(result, tuple | list) else [result]
            found.append(Work(1, flops, sum(tensor.numel() for tensor in outputs if isinstance(tensor, Tensor))))
            return result

    with Counter():
        call()
    return Work(*map(sum, zip(*found, strict=True)))
