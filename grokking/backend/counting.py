"""Count the work in a call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class Work(NamedTuple):
    operations: float = 0
    flops: float = 0  # In products and convolutions.
    numbers: float = 0  # Written to memory.


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.work = Work()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        formula = flop_registry.get(op.overloadpacket)
        flops = formula(*args, **(kwargs or {}), out_val=result) if formula else 0
        outputs = () if op.is_view else result if isinstance(result, tuple | list) else [result]
        numbers = sum(tensor.numel() for tensor in outputs if isinstance(tensor, Tensor))
        self.work = Work(self.work.operations + 1, self.work.flops + flops, self.work.numbers + numbers)
        return result


def count(call: Callable[[], object]) -> Work:
    with _Counter() as counter:
        call()
    return counter.work
