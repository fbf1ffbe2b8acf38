"""Random numbers as functions of (seed, purpose, step), so that no draw depends on an earlier one."""

import contextlib
import hashlib
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MASK = 2**32 - 1


def key(*parts: object) -> int:
    """A 32-bit number that stands for the parts."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())


def generator(*parts: object) -> torch.Generator:
    """A CPU generator, so that the draws are the same on every device."""
    return torch.Generator().manual_seed(key(*parts))


def _torchs_generators() -> list[torch.Generator]:
    """The CPU's, and the current GPU's once it is in use."""
    gpu = [torch.cuda.default_generators[torch.cuda.current_device()]] if torch.cuda.is_initialized() else []
    return [torch.default_generator, *gpu]


def seed_all(seed: int) -> None:
    """The global generators of torch, of NumPy and of Python."""
    for each in _torchs_generators():
        each.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def seeded_with(seed: int) -> Iterator[None]:
    """Seed the global generators for code that uses them, and put them back afterwards."""
    before = [(each, each.get_state()) for each in _torchs_generators()], np.random.get_state(), random.getstate()
    seed_all(seed)
    try:
        yield
    finally:
        for each, state in before[0]:
            each.set_state(state)
        np.random.set_state(before[1])
        random.setstate(before[2])


def drew_outside_torch(seed: int) -> bool:
    """Whether NumPy's or Python's generator has been used since it was given this seed. Asking uses both."""
    return bool(
        random.random() != random.Random(seed).random() or np.random.random() != np.random.RandomState(seed).random()
    )


def seeded(*parts: object) -> contextlib.AbstractContextManager[None]:
    return seeded_with(key(*parts))


def words(stream: Tensor, step: Tensor, count: int) -> Tensor:
    """`count` uniform 32-bit numbers from a counter-based hash, which can be compiled and mapped over rows."""
    start = _mix(_mix(step & _MASK) ^ stream)
    return _mix((_mix(torch.arange(count, device=stream.device) ^ stream) + start) & _MASK)


def indices(stream: Tensor, step: Tensor, count: int, below: Tensor) -> Tensor:
    """`count` uniform indices under `below`, with replacement."""
    return (words(stream, step, count) * below) >> 32


def uniform(stream: Tensor, step: Tensor, count: int) -> Tensor:
    """In [0, 1), with the 24 bits that float32 holds."""
    return (words(stream, step, count) >> 8) / 2**24


def normal(stream: Tensor, step: Tensor, count: int) -> Tensor:
    """By Box and Muller's method, with a radius and an angle from each word."""
    bits = words(stream, step, (count + 1) // 2)
    radius, angle = (-2 * (((bits >> 12) + 0.5) / 2**20).log()).sqrt(), (bits & 4095) * (torch.pi / 2048)
    return torch.cat([radius * angle.cos(), radius * angle.sin()])[:count]


def shuffled(stream: Tensor, epoch: Tensor, count: int, below: Tensor) -> Tensor:
    """A random order of the indices under `below`, followed by the rest of those under `count`."""
    beyond = torch.arange(count, device=stream.device) >= below
    return (words(stream, epoch, count) + beyond * 2**32).argsort(stable=True)


class KeyedDraws(TorchFunctionMode):
    """Inside it, dropout, `torch.rand` and `torch.randn` depend only on the stream, the step and their order."""

    def __init__(self, stream: Tensor, step: Tensor, purpose: str) -> None:
        super().__init__()
        self.step, self.streams = step, (stream ^ key(purpose, n) for n in itertools.count())

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.dropout:
            return self._dropout(*args, **kwargs)
        if func in _DRAWS and kwargs.keys() <= {"size", "dtype", "device"}:
            blank, draw = _DRAWS[func]
            if (like := blank(*args, **kwargs)).is_floating_point():
                return draw(next(self.streams), self.step, like.numel()).view(like.shape).to(like.dtype)
        return func(*args, **kwargs)

    def _dropout(self, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not (training and 0 < p < 1):
            return F.dropout(x, p, training, inplace)
        kept = uniform(next(self.streams), self.step, x.numel()).view(x.shape) >= p
        return x.mul_(kept).div_(1 - p) if inplace else x * kept / (1 - p)


_DRAWS: dict[object, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    torch.rand: (torch.empty, uniform),
    torch.randn: (torch.empty, normal),
    torch.rand_like: (torch.empty_like, uniform),
    torch.randn_like: (torch.empty_like, normal),
}


def _mix(x: Tensor) -> Tensor:
    for _ in range(2):  # The multiplier has 27 bits, so int64 never overflows.
        x = (((x >> 16) ^ x) * 0x45D9F3B) & _MASK
    return (x >> 16) ^ x
