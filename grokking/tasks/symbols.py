"""The symbols of a table: their one spelling, their order, and the cells that are mistakes rather than symbols."""

import functools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from grokking.errors import UserError

NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{1,2}|\.\d{4,30})?([eE][+-]?\d{1,2})?")  # 1.000 may mean a thousand.
# What programs write for a missing value, and what people do.
MISSING = re.compile(r"NA|na|(?i:n/a|<na>|nan|null|#[a-z/0]+[!?]?)")
PLACEHOLDER = re.compile(r"(?i)[-–—?._]+|none|nil|undef(ined)?|missing|unknown|error|tbd|n\.a\.?|\\n")
_WHOLE = re.compile(r"-?\d{1,200}")
_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,/]*([eE][+-]?\d+)?")
_DENSE, _COMMON, _FEW = 8, 4, 3  # Lines for the usual symbol of a dense table, and for its rarest; lone symbols.


class Example(NamedTuple):
    line: int
    a: str
    b: str
    answer: str
    split: str = ""

    @property
    def cells(self) -> tuple[str, str, str]:
        return self.a, self.b, self.answer


@functools.lru_cache(maxsize=2**14)
def symbol(cell: str) -> str:
    """Whole numbers in any spelling become one, and so do the Unicode forms of a text."""
    cell = unicodedata.normalize("NFKC", cell)
    if (
        NUMBER.fullmatch(number := cell.replace("−", "-"))
        and (value := Fraction(number.replace(",", "."))).denominator == 1
    ):
        return str(value)
    return cell


@functools.lru_cache(maxsize=2**14)
def order(name: str) -> tuple[bool, int, str]:
    whole = _WHOLE.fullmatch(name)
    return (not whole, int(name) if whole else 0, name)


def is_numeric(name: str) -> bool:
    return bool(_NUMERIC.fullmatch(name))


def refuse_merges(written: list[Example]) -> None:
    """01 and 1, or r² and r2, would become one symbol, but may be meant as two."""
    lines = {cell: example.line for example in reversed(written) for cell in example.cells}
    first: dict[str, str] = {}
    for cell in sorted(lines, key=lines.__getitem__):
        if _marks(other := first.setdefault(symbol(cell), cell)) != _marks(cell):
            raise UserError(
                f"line {lines[other]} has {other!r} and line {lines[cell]} has {cell!r}. If they are one symbol, "
                "write them alike. If they are two, tell them apart with a letter."
            )


def _marks(cell: str) -> tuple[int, list[str]]:
    """The leading zeros, and the raised, lowered or styled characters."""
    zeros = re.match(r"[+−-]?(0*)\d", cell)
    styles = [unicodedata.decomposition(character).partition(" ")[0] for character in cell]
    return len(zeros[1]) if zeros else 0, [s for s in styles if s in ("<super>", "<sub>", "<font>", "<circle>")]


def refuse_placeholders(examples: list[Example]) -> None:
    """A cell that stands for "no value" must not become a class. One that is used like any operand is a symbol."""
    operands = Counter(name for example in examples for name in {example.a, example.b})
    answers = {example.answer for example in examples}
    marked = {name for name in {*operands, *answers} if MISSING.fullmatch(name) or PLACEHOLDER.fullmatch(name)}
    in_words = any(not is_numeric(name) for name in operands.keys() - marked)
    often = max(2, statistics.median(operands.values()) / 2)
    squared = {example.a for example in examples if example.a == example.b}

    def stands_for_nothing(name: str) -> bool:
        if name not in operands:  # None is a fair answer beside others that are no operands either.
            return bool(MISSING.fullmatch(name)) or answers - marked <= operands.keys()
        if in_words:
            return bool(MISSING.fullmatch(name)) and operands[name] < often
        return operands[name] < often or name not in squared

    suspects = set(filter(stands_for_nothing, marked))
    words = {name for name in answers - operands.keys() if not is_numeric(name)}
    if len(words - marked) <= 2 and len(words) < sum(map(is_numeric, answers)):
        suspects |= words
    if found := _first(examples, suspects):
        raise UserError(
            f"line {found[0]} has {found[1]!r}, which looks like a missing value. Delete the examples that have none. "
            "If it is a symbol, give it a name or a number like the others'."
        )


def refuse_strays(examples: list[Example]) -> None:
    """A symbol that stands on one line of a dense table is a typo, a unit or a total, unless the line is repeated."""
    copies = Counter(example.cells for example in examples)
    repeated = {name for cells, count in copies.items() if count > 1 for name in cells}
    anywhere, as_operand = (Counter(name for cells in copies for name in set(cells[:n])) for n in (3, 2))
    if statistics.median(anywhere[name] for name in anywhere.elements()) < _DENSE:
        return
    strays = {name for name, count in anywhere.items() if count == 1 and not _WHOLE.fullmatch(name)}
    strays |= {*_stray_numbers(anywhere), *_stray_numbers(as_operand)}
    if found := _first(examples, strays - repeated):
        raise UserError(
            f"line {found[0]} has {found[1]!r}, which no other line has in that role. Correct it or delete it. "
            "If it is right, write the line twice."
        )


def _stray_numbers(counts: Counter[str]) -> Iterable[str]:
    """Sums and products thin out towards their ends, so a lone number is suspect only if it stands apart."""
    lone = [name for name, count in counts.items() if count == 1 and _WHOLE.fullmatch(name)]
    usual = [count for count in counts.values() if count > 1]
    if len(lone) > _FEW or not usual:
        return
    numbers = {int(name) for name, count in counts.items() if count > 1 and _WHOLE.fullmatch(name)}
    low, high = min(numbers, default=0), max(numbers, default=0)
    sudden = min(usual) >= _COMMON and statistics.median(usual) >= _DENSE
    for name in lone:
        n = int(name)
        far = len(numbers) >= _DENSE and not 2 * low - high <= n <= 2 * high - low
        if far or (sudden and not {n - 1, n + 1} <= numbers):
            yield name


def _first(examples: list[Example], names: set[str]) -> tuple[int, str] | None:
    return next(((e.line, name) for e in examples for name in e.cells if name in names), None) if names else None
