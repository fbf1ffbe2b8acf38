"""Finite groups as operations: cyclic, dihedral, alternating and symmetric. A product applies its left factor first."""

import functools
import itertools
import math
import re
from typing import NamedTuple

import numpy as np

from grokking.config.values import MAX_P
from grokking.errors import UserError

_NAME = re.compile(r"([cdas])([1-9][0-9]{0,8})(conj|aba|)")
_RANGES = {"c": (2, MAX_P), "d": (2, MAX_P // 2), "a": (3, 6), "s": (3, 6)}
EXAMPLES = ["c12", "d59", "a5", "s5", "s5conj", "s5aba"]


class Group(NamedTuple):
    family: str
    n: int
    word: str  # Empty for a·b, `conj` for a·b·a⁻¹, and `aba` for a·b·a.

    @property
    def order(self) -> int:
        if self.family in "cd":
            return self.n * (2 if self.family == "d" else 1)
        return math.factorial(self.n) // (2 if self.family == "a" else 1)


def named(op: str) -> Group | None:
    if not (match := _NAME.fullmatch(op)):
        return None
    group = Group(match[1], int(match[2]), match[3])
    low, high = _RANGES[group.family]
    if not low <= group.n <= high:
        raise UserError(f"op={op} is out of range: those groups go from {group.family}{low} to {group.family}{high}.")
    return group


@functools.lru_cache(maxsize=4)
def answers(group: Group) -> np.ndarray:
    """The answer for every pair, with a as the outer loop. The identity is element 0."""
    product = (_rotations if group.family in "cd" else _permutations)(group)
    if group.word:
        last = product.argmin(axis=1) if group.word == "conj" else np.arange(group.order)
        product = product[product, last[:, None]]
    return product.ravel()


def _rotations(group: Group) -> np.ndarray:
    """Element k is x → k + x mod n, and element n + k is x → k − x."""
    flip, shift = np.divmod(np.arange(group.order), group.n)
    return (flip[:, None] ^ flip) * group.n + (shift + (1 - 2 * flip) * shift[:, None]) % group.n


def _permutations(group: Group) -> np.ndarray:
    """The elements are in lexicographic order."""
    elements = np.array(list(itertools.permutations(range(group.n))))
    if group.family == "a":
        inversions = np.triu(elements[:, :, None] > elements[:, None, :]).sum(axis=(1, 2))
        elements = elements[inversions % 2 == 0]
    digits = group.n ** np.arange(group.n)[::-1]
    return np.searchsorted(elements @ digits, elements[:, elements] @ digits).T
