"""Random numbers as functions of (seed, purpose, step), so that no draw depends on an earlier one."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch
from torch import Tensor

_MASK = 2**32 - 1


def key(*parts: object) -> int:
    """A 32-bit number that stands for the parts."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())


def generator(*parts: object) -> torch.Generator:
    """A CPU generator, so that the draws are the same on every device."""
    return torch.Generator().manual_seed(key(*parts))


@contextlib.contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch's own CPU generator for code that uses it, and put it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(key(*parts))
        yield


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
