"""Formulas in a, b and p: parsed into closures, and evaluated in exact integers."""

import ast
import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

from grokking.errors import UserError, nearest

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
PERMUTATIONS = {f"s{n}{kind}": (n, kind) for n in range(3, 7) for kind in ("", "conj", "aba")}
NAMES = [*OPERATIONS, *PERMUTATIONS, RANDOM_LABELS, PARITY]
MAX_LENGTH, MAX_DEPTH, MAX_BITS = 1000, 100, 50_000

# A term takes a, b and a modulus m. With m > 0 it may return anything congruent to its value, which is
# what keeps large powers cheap. With m = 0 it returns the value itself.
Term = Callable[[int, int, int], int]

_RING: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_EXACT: dict[type, Any] = {
    ast.FloorDiv: operator.floordiv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
_COMPARE: dict[type, Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


@functools.cache
def parse(op: str) -> ast.expr:
    """The syntax tree of a named operation or a formula, in lower case. Nothing is evaluated."""
    if len(op) > MAX_LENGTH:
        raise UserError(f"op has {len(op)} characters; the limit is {MAX_LENGTH}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(OPERATIONS.get(op, op).replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "nested too deeply")
        raise UserError(f"op={op} is neither an operation nor a formula ({reason}).") from None
    if isinstance(tree, ast.Name) and tree.id not in ("a", "b", "p"):
        raise UserError(f"Unknown operation op={op}. {nearest(op, NAMES)} A formula in a, b and p works too.")
    if "#" in op:
        raise UserError(f"op={op}: '#' is not allowed in a formula.")
    try:
        _term(tree, 2, 0)
    except UserError as error:
        raise UserError(f"op={op}: {error}") from None
    return tree


def canonical(op: str) -> str:
    """One spelling for formulas that differ only in spaces, brackets or `^`. Names stay names."""
    return op if op in NAMES else ast.unparse(parse(op))


@functools.lru_cache(maxsize=32)
def answers(op: str, p: int) -> list[int]:
    """The answer mod p for every pair, with a as the outer loop, and -1 where it is undefined."""
    term = _term(parse(op), p, 0)

    def answer(a: int, b: int) -> int:
        try:
            return term(a, b, p) % p
        except ZeroDivisionError:
            return -1
        except OverflowError:
            raise UserError(f"op={op} needs an exact number of over {MAX_BITS:,} bits at a={a}, b={b}.") from None

    descending = range(p - 1, -1, -1)  # The largest operands overflow soonest.
    return [answer(a, b) for a in descending for b in descending][::-1]


def _inverse(x: int, p: int) -> int:
    try:
        return pow(x, -1, p)
    except ValueError:
        raise ZeroDivisionError from None


def _power(base: Term, exponent: Term, p: int) -> Term:
    def power(a: int, b: int, m: int) -> int:
        n = exponent(a, b, 0)
        if n < 0:
            return pow(_inverse(base(a, b, p), p), -n, p)
        x = base(a, b, m)
        if m:
            return pow(x, n, m)
        if abs(x) > 1 and n * (abs(x).bit_length() - 1) > MAX_BITS:
            raise OverflowError
        return int(x**n)

    return power


def _binary(op: ast.operator, left: Term, right: Term, p: int) -> Term | None:
    def remainder(a: int, b: int, m: int) -> int:
        divisor = right(a, b, 0)
        return left(a, b, abs(divisor)) % divisor

    if ring := _RING.get(type(op)):
        return lambda a, b, m: ring(left(a, b, m), right(a, b, m))
    if exact := _EXACT.get(type(op)):
        return lambda a, b, m: exact(left(a, b, 0), right(a, b, 0))
    match op:
        case ast.Div():
            return lambda a, b, m: left(a, b, p) * _inverse(right(a, b, p), p) % p
        case ast.Mod():
            return remainder
        case ast.Pow():
            return _power(left, right, p)
    return None


def _chain(terms: list[Term], comparisons: list[Any]) -> Term:
    links = list(zip(comparisons, terms[1:], strict=True))

    def chain(a: int, b: int, m: int) -> int:
        left = terms[0](a, b, 0)
        for holds, term in links:
            if not holds(left, right := term(a, b, 0)):
                return 0
            left = right
        return 1

    return chain


def _logical(terms: list[Term], stop_at: bool) -> Term:
    def logical(a: int, b: int, m: int) -> int:
        for term in terms:
            if bool(value := term(a, b, 0)) == stop_at:
                break
        return value

    return logical


def _term(node: ast.expr, p: int, depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise UserError(f"it is nested more than {MAX_DEPTH} deep.")

    def terms(*nodes: ast.expr) -> list[Term]:
        return [_term(child, p, depth + 1) for child in nodes]

    match node:
        case ast.Name(id="a"):
            return lambda a, b, m: a
        case ast.Name(id="b"):
            return lambda a, b, m: b
        case ast.Name(id="p"):
            return lambda a, b, m: p
        case ast.Name(id=name):
            raise UserError(f"unknown name {name}. Use a, b and p, and write products with *.")
        case ast.Constant(value=int(number)):
            return lambda a, b, m: int(number)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
            (inner,), factor = terms(node.operand), -1 if isinstance(sign, ast.USub) else 1
            return lambda a, b, m: factor * inner(a, b, m)
        case ast.UnaryOp(op=ast.Not()):
            (inner,) = terms(node.operand)
            return lambda a, b, m: int(not inner(a, b, 0))
        case ast.BinOp():
            left, right = terms(node.left, node.right)
            if term := _binary(node.op, left, right, p):
                return term
        case ast.BoolOp():
            return _logical(terms(*node.values), stop_at=isinstance(node.op, ast.Or))
        case ast.Compare() if all(type(op) in _COMPARE for op in node.ops):
            return _chain(terms(node.left, *node.comparators), [_COMPARE[type(op)] for op in node.ops])
        case ast.IfExp():
            test, body, other = terms(node.test, node.body, node.orelse)
            return lambda a, b, m: (body if test(a, b, 0) else other)(a, b, m)
        case ast.Call(func=ast.Name(id="max" | "min" as name), args=[_, _, *_], keywords=[]):
            pick, choices = max if name == "max" else min, terms(*node.args)
            return lambda a, b, m: pick(choice(a, b, 0) for choice in choices)
        case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
            (inner,) = terms(argument)
            return lambda a, b, m: abs(inner(a, b, 0))
    raise UserError(
        f"{ast.unparse(node)} is not allowed. Use whole numbers, + - * / // % ^ & |, comparisons, "
        "and, or, not, max(x,y), min(x,y), abs(x) and 'x if c else y'."
    )
