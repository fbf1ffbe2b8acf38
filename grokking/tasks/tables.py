"""A user's own examples, from a CSV file of a, b and the answer."""

import csv
import hashlib
import io
import re
import statistics
import unicodedata
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import Path

from grokking.config import Config
from grokking.errors import UserError

MAX_SYMBOLS, MAX_BYTES = 2000, 100_000_000
Row = tuple[int, list[str]]  # A line number and that line's cells.

_WHOLE = re.compile(r"(-?\d{1,200})")
_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{1,2}|\.\d{4,30})?([eE][+-]?\d{1,2})?")  # 1.000 may mean a thousand.
_MISSING = re.compile(r"(?i)n/?a|nan|null|#[a-z/0]+[!?]?")


@dataclass(frozen=True)
class Table:
    """Examples sorted by their operands, so that the file's order of lines does not matter."""

    rows: tuple[tuple[str, str, str], ...]

    @cached_property
    def operands(self) -> list[str]:
        return sorted({symbol for row in self.rows for symbol in row[:2]}, key=_order)

    @cached_property
    def answers(self) -> list[str]:
        """The operands, then any symbol that is only ever an answer."""
        return self.operands + sorted({row[2] for row in self.rows} - set(self.operands), key=_order)

    @cached_property
    def text(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows([("a", "b", "answer"), *self.rows])
        return buffer.getvalue()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


def with_table(config: Config) -> tuple[Config, Table | None]:
    """The config's table, if it names one, and the config with the keys that follow from it."""
    if not config.table:
        return config, None
    path = Path(config.table).expanduser()
    table = read_table(path)
    return config.replace(op=path.name, p=len(table.operands), skip_zero=False, data_digest=table.digest), table


def read_table(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"the file is over the limit of {MAX_BYTES // 10**6} MB.")
        return parse_table(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"table={path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise UserError(f"table={path} cannot be read: {error.strerror}.") from None
    except (UserError, csv.Error) as error:
        raise UserError(f"table={path}: {error}") from None


@lru_cache(maxsize=4)
def parse_table(text: str) -> Table:
    rows, columns, width = _find_columns(text)
    seen: dict[tuple[str, str], tuple[int, str]] = {}
    for line, cells in rows:
        a, b, answer = example = [_symbol(cells[i]) if i < len(cells) else "" for i in columns]
        if not all(example) or any(map(_MISSING.fullmatch, example)):
            raise UserError(f"line {line} lacks a, b or the answer: {cells}. Complete it or delete it.")
        if any(cells[width:]):
            raise UserError(f"line {line} has more cells than the header: {cells}.")
        first, earlier = seen.setdefault((a, b), (line, answer))
        if earlier != answer:
            raise UserError(f"lines {first} and {line} give a={a}, b={b} the answers {earlier} and {answer}.")
    _refuse_strays(seen)
    ordered = sorted(seen, key=lambda pair: (_order(pair[0]), _order(pair[1])))
    table = Table(tuple((a, b, seen[a, b][1]) for a, b in ordered))
    if len(table.rows) < 2:
        raise UserError("it needs at least two examples.")
    if len(table.answers) > MAX_SYMBOLS:
        raise UserError(f"it has {len(table.answers)} symbols; the limit is {MAX_SYMBOLS}.")
    return table


def _find_columns(text: str) -> tuple[list[Row], list[int], int]:
    """The data lines, where a, b and the answer stand in them, and how many cells they may have."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        rows = [(line, cells) for line, cells in rows if any(cells)]
        if rows and len(rows[0][1]) == 3 and all(map(_NUMBER.fullmatch, rows[0][1])):
            return rows, [0, 1, 2], 3
        for at, (line, header) in enumerate(rows[:20]):
            names = [cell.lower() for cell in header]
            if "a" not in names or "b" not in names:
                continue
            operands = [names.index("a"), names.index("b")]
            others = [i for i, name in enumerate(names) if name and i not in operands]
            others = [i for i in others if names[i] == "answer"] or others
            if len(others) != 1:
                raise UserError(f"the header on line {line} must name a, b and answer, not {header}.")
            symbols = {cell for _, cells in rows[at + 1 :] if cells != header for cell in cells}
            if symbols.issuperset(header):
                raise UserError(f"line {line} could be a header or an example. Begin with a,b,answer.")
            return [row for row in rows[at + 1 :] if row[1] != header], operands + others, len(header)
    raise UserError("it needs the header line a,b,answer.")


def _refuse_strays(seen: dict[tuple[str, str], tuple[int, str]]) -> None:
    """Text that stands on one line of a dense table is a typo, a unit or a total, not a symbol of its own."""
    lines = Counter(symbol for pair, (_, answer) in seen.items() for symbol in {*pair, answer})
    if not lines or statistics.median(lines[symbol] for symbol in lines.elements()) < 8:
        return
    for pair, (line, answer) in seen.items():
        for symbol in (*pair, answer):
            if lines[symbol] == 1 and not _WHOLE.fullmatch(symbol):
                raise UserError(f"line {line} has {symbol!r}, which no other line has. Correct it or delete it.")


def _symbol(cell: str) -> str:
    """Whole numbers in any spelling become one, and so do the Unicode forms of a text."""
    cell = unicodedata.normalize("NFKC", cell)
    if (
        _NUMBER.fullmatch(number := cell.replace("−", "-"))
        and (value := Fraction(number.replace(",", "."))).denominator == 1
    ):
        return str(value)
    return cell


def _order(symbol: str) -> tuple[bool, int, str]:
    whole = _WHOLE.fullmatch(symbol)
    return (not whole, int(whole[1]) if whole else 0, symbol)
