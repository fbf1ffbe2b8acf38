"""A user's own examples, from a CSV file of a, b and the answer, or from a Cayley table."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from grokking.config import Config
from grokking.errors import DamagedError, UserError
from grokking.tasks import symbols
from grokking.tasks.files import reading
from grokking.tasks.layouts import find_examples
from grokking.tasks.symbols import Example, order

MAX_SYMBOLS = 2000
_HEADER = ("a", "b", "answer")
# What a spreadsheet would run, with any apostrophes before it, so that adding one can be undone.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


@dataclass(frozen=True)
class Table:
    """Examples sorted by their operands, so that the file's order of lines does not matter."""

    rows: tuple[tuple[str, str, str], ...]
    ignored: tuple[str, ...] = field(default=(), compare=False)  # The file's other columns.

    @cached_property
    def operands(self) -> list[str]:
        return sorted({symbol for row in self.rows for symbol in row[:2]}, key=order)

    @cached_property
    def answers(self) -> list[str]:
        """The operands, then any symbol that is only ever an answer."""
        return self.operands + sorted({row[2] for row in self.rows} - set(self.operands), key=order)

    @cached_property
    def text(self) -> str:
        """The canonical form. Stored runs are known by its hash, so it must never change."""
        return self._written(self.rows)

    @cached_property
    def stored_text(self) -> str:
        """A run's `table.csv`, in which an apostrophe keeps a spreadsheet from running a symbol as a formula."""
        escaped = {symbol: "'" * bool(_FORMULA.match(symbol)) + symbol for symbol in self.answers}
        return self._written([escaped[symbol] for symbol in row] for row in self.rows)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    def describe(self) -> str:
        parts = [f"{len(self.rows):,} examples of {len(self.answers):,} symbols"]
        if extra := len(self.answers) - len(self.operands):
            parts.append(f"{extra:,} of them only in answers")
        if self.ignored:
            parts.append(f"ignoring the column{'s' * (len(self.ignored) > 1)} {', '.join(self.ignored)}")
        return ", ".join(parts)

    def _written(self, rows: Iterable[Iterable[str]]) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows([_HEADER, *rows])
        return buffer.getvalue()


def with_table(config: Config) -> tuple[Config, Table | None]:
    """The config's table, if it names one, and the config with the keys that follow from it."""
    if not config.table:
        return config, None
    path = Path(config.table).expanduser()
    table = read_table(path)
    return config.replace(op=path.name, p=len(table.operands), skip_zero=False, data_digest=table.digest), table


def read_table(path: Path) -> Table:
    with reading("table", path):
        return parse_table(path.read_text(encoding="utf-8-sig"))


def read_stored(path: Path, escaped: bool) -> Table:
    """The very table whose `stored_text` is in the file, or whose `text` if it is not `escaped`."""

    def unescaped(cell: str) -> str:
        return cell[1:] if escaped and cell.startswith("'") and _FORMULA.match(cell) else cell

    try:
        header, *rows = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
        if tuple(header) != _HEADER:
            raise ValueError("its header is wrong")
        return Table(tuple((unescaped(a), unescaped(b), unescaped(answer)) for a, b, answer in rows))
    except (OSError, ValueError, csv.Error) as error:
        raise DamagedError(f"{path} cannot be read: {error}") from None


@lru_cache(maxsize=4)
def parse_table(text: str) -> Table:
    written, ignored = find_examples(text)
    symbols.refuse_merges(written)
    examples = [Example(example.line, *map(symbols.symbol, example.cells)) for example in written]
    if len({example.cells for example in examples}) < 2:
        raise UserError("it needs at least two examples.")
    symbols.refuse_placeholders(examples)
    seen: dict[tuple[str, str], Example] = {}
    for example in examples:
        if (first := seen.setdefault((example.a, example.b), example)).answer != example.answer:
            raise UserError(
                f"lines {first.line} and {example.line} give a={first.a}, b={first.b} "
                f"the answers {first.answer} and {example.answer}."
            )
    symbols.refuse_strays(examples)
    ordered = sorted(seen.values(), key=lambda example: (order(example.a), order(example.b)))
    table = Table(tuple(example.cells for example in ordered), ignored)
    if len(table.answers) > MAX_SYMBOLS:
        raise UserError(f"it has {len(table.answers)} symbols; the limit is {MAX_SYMBOLS}.")
    return table
