"""The precision of a computation: strict float32 on a GPU, and float64 for code that was written for float32."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_WIDER = dict.fromkeys([torch.float32, torch.bfloat16, torch.float16], torch.float64) | {torch.cfloat: torch.cdouble}
_CASTS = (Tensor.float, Tensor.bfloat16, Tensor.half)
_REINTERPRETING = ("view", "frombuffer")  # Their dtype says what the bytes are.
_ASSIGNMENTS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


@contextlib.contextmanager
def tensor_cores(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 on a GPU. PyTorch's own default allows it in convolutions."""
    products, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    operations: list[Any] = [products, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]

    def use(precisions: list[str]) -> None:
        # torch has an old switch and a new one, and reading the old one raises unless they agree.
        products.allow_tf32, cudnn.allow_tf32 = (precision == "tf32" for precision in precisions[:2])
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision

    before = [operation.fp32_precision for operation in operations]
    use(["tf32" if allowed else "ieee"] * len(operations))
    try:
        yield
    finally:
        use(before)


def allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def widen(value: Any) -> Any:
    """Real and complex tensors and dtypes in double precision, in lists too. Anything else is left alone."""
    if isinstance(value, Tensor):
        return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return type(value)(map(widen, value)) if type(value) in (list, tuple) else value


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__", "backward"):
            return func(*args, **(kwargs or {}))
        if name in _REINTERPRETING:
            return widen(func(*args, **(kwargs or {})))
        options = {key: widen(value) for key, value in (kwargs or {}).items()}
        if name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__")):
            return func(*args[:1], *widen(args[1:]), **options)
        return widen((Tensor.double if func in _CASTS else func)(*widen(args), **options))


@contextlib.contextmanager
def float64(wanted: bool = True) -> Iterator[None]:
    """Compute in float64, even where the code says `.float()` or holds a float32 tensor."""
    if not wanted:
        yield
        return
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(before)
