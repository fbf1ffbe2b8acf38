"""Random numbers as functions of (seed, purpose, step), so that no draw depends on an earlier one."""

import contextlib
import hashlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_MASK = 2**32 - 1


def key(*parts: object) -> int:
    """A 32-bit number that stands for the parts."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())


def generator(*parts: object) -> torch.Generator:
    """A CPU generator, so that the draws are the same on every device."""
    return torch.Generator().manual_seed(key(*parts))


def seed_all(seed: int) -> None:
    """The global generators of torch on the CPU, of NumPy and of Python."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def seeded_with(seed: int) -> Iterator[None]:
    """Seed the global generators for code that uses them, and put them back afterwards."""
    before = torch.get_rng_state(), np.random.get_state(), random.getstate()
    seed_all(seed)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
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


def normal(stream: Tensor, step: Tensor, count: int) -> Tensor:
    """By Box and Muller's method, with a radius and an angle from each word."""
    bits = words(stream, step, (count + 1) // 2)
    radius, angle = (-2 * (((bits >> 12) + 0.5) / 2**20).log()).sqrt(), (bits & 4095) * (torch.pi / 2048)
    return torch.cat([radius * angle.cos(), radius * angle.sin()])[:count]


def shuffled(stream: Tensor, epoch: Tensor, count: int, below: Tensor) -> Tensor:
    """A random order of the indices under `below`, followed by the rest of those under `count`."""
    beyond = torch.arange(count, device=stream.device) >= below
    return (words(stream, epoch, count) + beyond * 2**32).argsort(stable=True)


def _mix(x: Tensor) -> Tensor:
    for _ in range(2):  # The multiplier has 27 bits, so int64 never overflows.
        x = (((x >> 16) ^ x) * 0x45D9F3B) & _MASK
    return (x >> 16) ^ x
