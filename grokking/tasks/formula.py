"""Formulas in up to four operands and p: parsed, never executed, and evaluated in exact integers."""

import ast
import functools
import warnings
from collections.abc import Callable

import numpy as np

from grokking.errors import UserError, nearest
from grokking.tasks import groups
from grokking.tasks.terms import OPERANDS, Points, compiled

OPERATIONS = {
    "add": "a+b",
    "sub": "a-b",
    "mul": "a*b",
    "div": "a/b",
    "x2_y2": "a**2+b**2",
    "x2_xy_y2": "a**2+a*b+b**2",
    "x3_xy": "a**3+a*b",
    "max": "max(a,b)",
    "greater": "a>b",
    # The names of openai/grok.
    "addition": "a+b",
    "subtraction": "a-b",
    "multiplication": "a*b",
    "division": "a/b",
    "squarepoly": "a**2+b",
    "cubepoly": "a**3+b",
    "quad1": "a**2+b**2",
    "quad2": "a**2+a*b+b**2",
    "quad3": "a**2+a*b+b**2+a",
    "cube1": "a**3+a*b",
    "cube2": "a**3+a*b**2+b",
    "mix1": "a/b if b%2 else a-b",
    "even-addition_odd-multiplication": "a*b if a%2 else a+b",
    "even-addition_odd-subtraction": "a-b if a%2 else a+b",
}
RANDOM_LABELS, PARITY = "random_labels", "parity"
NAMES = [*OPERATIONS, *groups.EXAMPLES, RANDOM_LABELS, PARITY]
MAX_LENGTH = 1000
_CHUNK = 2**13  # Examples that are evaluated together. Each may hold numbers of several kilobytes.


@functools.cache
def parse(text: str, key: str = "op") -> ast.expr:
    """The syntax tree of a named operation or a formula, in lower case. Nothing is evaluated."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"{key} has {len(text)} characters; the limit is {MAX_LENGTH}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(OPERATIONS.get(text, text).replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "nested too deeply")
        raise UserError(f"{key}={text} is neither an operation nor a formula ({reason}).") from None
    if key == "op" and isinstance(tree, ast.Name) and tree.id not in (*OPERANDS, "p"):
        raise UserError(f"Unknown operation op={text}. {nearest(text, NAMES)} A formula in a, b and p works too.")
    if "#" in text:
        raise UserError(f"{key}={text}: '#' is not allowed in a formula.")
    try:
        compiled(tree)
    except UserError as error:
        raise UserError(f"{key}={text}: {error}") from None
    return tree


def is_name(op: str) -> bool:
    return op in NAMES or groups.named(op) is not None


def canonical(text: str, key: str = "op") -> str:
    """One spelling for formulas that differ only in spaces, brackets or `^`. Names stay names."""
    return text if key == "op" and is_name(text) else ast.unparse(parse(text, key))


def arity(text: str, key: str = "op") -> int:
    """The number of operands: two, or as many as it takes to reach the last that is used."""
    if key == "op" and is_name(text):
        return 2
    used = {node.id for node in ast.walk(parse(text, key)) if isinstance(node, ast.Name)}
    return 4 if "d" in used else 3 if "c" in used else 2


@functools.lru_cache(maxsize=32)
def answers(op: str, p: int) -> np.ndarray:
    """The answer mod p for all operands, with a as the outermost loop, and -1 where it is undefined."""
    term = compiled(parse(op))
    return _everywhere(lambda at: term(at, at.constant(p)) % p, p, arity(op), f"op={op}")


@functools.lru_cache(maxsize=8)
def holds(split: str, p: int, operands: int) -> np.ndarray:
    """Where a formula is true, in the order of `answers`. It is not reduced mod p, and not true where undefined."""
    term = compiled(parse(split, "split"))
    return _everywhere(lambda at: term(at, None) != 0, p, operands, f"split={split}") > 0


def _everywhere(function: Callable[[Points], np.ndarray], p: int, operands: int, name: str) -> np.ndarray:
    values = np.empty(p**operands, np.int16)
    for start in reversed(range(0, len(values), _CHUNK)):  # The largest operands overflow soonest.
        places = np.arange(min(_CHUNK, len(values) - start))
        at = Points(np.stack(np.unravel_index(start + places, [p] * operands)), np.zeros_like(places, bool), places, p)
        try:
            found = function(at)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        values[start + places] = np.where(at.undefined, -1, found)
    return values
