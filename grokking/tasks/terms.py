"""A formula's syntax tree as a function of many operands at once, in exact integers.

An array is int64 where that is sure to hold the result, and holds Python's own integers elsewhere.
"""

import ast
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from grokking.errors import UserError

OPERANDS = "abcd"
MAX_DEPTH, MAX_BITS = 100, 50_000
_SAFE_BITS = 62


class Points(NamedTuple):
    """Some of the tuples of operands, by their place among all that are being evaluated."""

    operands: np.ndarray  # [operand, place]
    undefined: np.ndarray  # [place]. Terms mark it, and return any number there.
    places: np.ndarray
    p: int

    def where(self, chosen: np.ndarray) -> "Points":
        return self._replace(places=self.places[chosen])

    def constant(self, number: int) -> np.ndarray:
        return np.full(len(self.places), number, dtype=np.int64 if number.bit_length() <= _SAFE_BITS else object)


# Given moduli, a term may return anything congruent to its value, which keeps large powers cheap.
Moduli = np.ndarray | None
Term = Callable[[Points, Moduli], np.ndarray]

_RING: dict[type, Any] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}
_BITWISE: dict[type, Any] = {ast.BitAnd: np.bitwise_and, ast.BitOr: np.bitwise_or}
_COMPARE: dict[type, Any] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def compiled(node: ast.expr, depth: int = 0) -> Term:
    if depth > MAX_DEPTH:
        raise UserError(f"it is nested more than {MAX_DEPTH} deep.")

    def terms(*nodes: ast.expr) -> list[Term]:
        return [compiled(child, depth + 1) for child in nodes]

    match node:
        case ast.Name(id="a" | "b" | "c" | "d" as name):
            return lambda at, m: at.operands[OPERANDS.index(name), at.places]
        case ast.Name(id="p"):
            return lambda at, m: at.constant(at.p)
        case ast.Name(id=name):
            raise UserError(f"unknown name {name}. Use a, b, c, d and p, and write products with *.")
        case ast.Constant(value=int(number)):
            return lambda at, m: at.constant(number)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
            (inner,), factor = terms(node.operand), -1 if isinstance(sign, ast.USub) else 1
            return lambda at, m: factor * inner(at, m)
        case ast.UnaryOp(op=ast.Not()):
            (inner,) = terms(node.operand)
            return lambda at, m: (inner(at, None) == 0).astype(np.int64)
        case ast.BinOp():
            left, right = terms(node.left, node.right)
            if term := _binary(node.op, left, right):
                return term
        case ast.BoolOp():
            return _logical(terms(*node.values), go_on_if=isinstance(node.op, ast.And))
        case ast.Compare() if all(type(op) in _COMPARE for op in node.ops):
            return _chain(terms(node.left, *node.comparators), [_COMPARE[type(op)] for op in node.ops])
        case ast.IfExp():
            test, body, other = terms(node.test, node.body, node.orelse)
            return _conditional(test, body, other)
        case ast.Call(func=ast.Name(id="max" | "min" as name), args=[_, _, *_], keywords=[]):
            pick, choices = np.maximum if name == "max" else np.minimum, terms(*node.args)
            return lambda at, m: functools.reduce(pick, [choice(at, None) for choice in choices])
        case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
            (inner,) = terms(argument)
            return lambda at, m: np.abs(inner(at, None))
    raise UserError(
        f"{ast.unparse(node)} is not allowed. Use whole numbers, + - * / // % ^ & |, comparisons, "
        "and, or, not, max(x,y), min(x,y), abs(x) and 'x if test else y'."
    )


def _bits(x: np.ndarray) -> int:
    return int(np.abs(x).max(initial=0)).bit_length()


def _reduced(x: np.ndarray, m: np.ndarray) -> np.ndarray:
    return (x % m).astype(m.dtype, copy=False)


def _ring(operation: Any, x: np.ndarray, y: np.ndarray, m: Moduli) -> np.ndarray:
    def fits() -> bool:
        return (_bits(x) + _bits(y) if operation is np.multiply else max(_bits(x), _bits(y)) + 1) <= _SAFE_BITS

    if m is not None and not fits():
        x, y = _reduced(x, m), _reduced(y, m)
    return operation(x if fits() else x.astype(object), y)


def _divisor(x: np.ndarray, at: Points) -> np.ndarray:
    at.undefined[at.places[x == 0]] = True
    return np.where(x == 0, 1, x)


@functools.lru_cache(maxsize=4)
def _inverses(p: int) -> np.ndarray:
    return np.array([pow(x, -1, p) if math.gcd(x, p) == 1 else 0 for x in range(p)])


def _inverse(term: Term, at: Points) -> np.ndarray:
    p = at.constant(at.p)
    return _divisor(_inverses(at.p)[_reduced(term(at, p), p)], at)


def _binary(op: ast.operator, left: Term, right: Term) -> Term | None:
    def divide(at: Points, m: Moduli) -> np.ndarray:
        p = at.constant(at.p)
        return _reduced(left(at, p), p) * _inverse(right, at) % p

    def remainder(at: Points, m: Moduli) -> np.ndarray:
        divisor = _divisor(right(at, None), at)
        return _reduced(left(at, np.abs(divisor)), divisor)

    if ring := _RING.get(type(op)):
        return lambda at, m: _ring(ring, left(at, m), right(at, m), m)
    if bitwise := _BITWISE.get(type(op)):
        return lambda at, m: _ring(bitwise, left(at, None), right(at, None), None)
    match op:
        case ast.Div():
            return divide
        case ast.FloorDiv():
            return lambda at, m: left(at, None) // _divisor(right(at, None), at)
        case ast.Mod():
            return remainder
        case ast.Pow():
            return _power(left, right)
    return None


def _power(base: Term, exponent: Term) -> Term:
    def power(at: Points, m: Moduli) -> np.ndarray:
        n = exponent(at, None)
        up, down = at.where(rises := n >= 0), at.where(~rises)
        if m is None:
            rising = _exact_power(base(up, None), n[rises], up)
        else:
            rising = _modular_power(base(up, m[rises]), n[rises], m[rises])
        return _merged(rises, rising, _modular_power(_inverse(base, down), -n[~rises], down.constant(at.p)))

    return power


def _modular_power(x: np.ndarray, n: np.ndarray, m: np.ndarray) -> np.ndarray:
    if _bits(n) > _SAFE_BITS or 2 * _bits(m) > _SAFE_BITS:
        return np.frompyfunc(pow, 3, 1)(x, n, m).astype(m.dtype)
    x, result = _reduced(x, m), 1 % m
    for bit in range(_bits(n)):
        result, x = np.where((n >> bit) & 1 == 1, result * x % m, result), x * x % m
    return result


def _exact_power(x: np.ndarray, n: np.ndarray, at: Points) -> np.ndarray:
    n = np.where(at.undefined[at.places], 0, n)
    if _bits(x) * int(n.max(initial=0)) <= _SAFE_BITS:
        return x**n
    for place, base, times in zip(at.places[::-1], x.tolist()[::-1], n.tolist()[::-1], strict=True):
        if times * (abs(base).bit_length() - 1) > MAX_BITS:
            operands = ", ".join(
                f"{name}={value}" for name, value in zip(OPERANDS, at.operands[:, place], strict=False)
            )
            raise UserError(f"it needs an exact number of over {MAX_BITS:,} bits at {operands}.")
    return x.astype(object) ** n.astype(object)


def _merged(chosen: np.ndarray, these: np.ndarray, others: np.ndarray) -> np.ndarray:
    result = np.empty(len(chosen), np.result_type(these, others))
    result[chosen], result[~chosen] = these, others
    return result


# As in Python, the three terms below evaluate a part only where it is needed.


def _conditional(test: Term, body: Term, other: Term) -> Term:
    def conditional(at: Points, m: Moduli) -> np.ndarray:
        true = test(at, None) != 0
        sides = [term(at.where(side), m if m is None else m[side]) for term, side in ((body, true), (other, ~true))]
        return _merged(true, *sides)

    return conditional


def _logical(terms: list[Term], go_on_if: bool) -> Term:
    def logical(at: Points, m: Moduli) -> np.ndarray:
        value = terms[0](at, None)
        for term in terms[1:]:
            undecided = (value != 0) == go_on_if
            value = _merged(undecided, term(at.where(undecided), None), value[~undecided])
        return value

    return logical


def _chain(terms: list[Term], comparisons: list[Any]) -> Term:
    def chain(at: Points, m: Moduli) -> np.ndarray:
        holding, left = at, terms[0](at, None)
        for holds, term in zip(comparisons, terms[1:], strict=True):
            true = holds(left, right := term(holding, None))
            holding, left = holding.where(true), right[true]
        return np.isin(at.places, holding.places).astype(np.int64)

    return chain
