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
from grokking.tasks import splits, symbols
from grokking.tasks.files import reading
from grokking.tasks.layouts import find_examples
from grokking.tasks.symbols import Example, order, symbol

MAX_SYMBOLS = 2000
_HEADER = ("a", "b", "answer")
# What a spreadsheet would run, with any apostrophes before it, so that adding one can be undone.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


@dataclass(frozen=True)
class Table:
    """Examples sorted by their operands, so that the file's order of lines does not matter."""

    rows: tuple[tuple[str, str, str], ...]
    splits: tuple[str, ...] = ()  # The split of each row, if the file gives them.
    ignored: tuple[str, ...] = field(default=(), compare=False)  # The file's other columns.

    @cached_property
    def operands(self) -> list[str]:
        return sorted({name for row in self.rows for name in row[:2]}, key=order)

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
        escaped = {name: "'" * bool(_FORMULA.match(name)) + name for name in self.answers}
        return self._written([escaped[name] for name in row] for row in self.rows)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    def describe(self) -> str:
        parts = [f"{len(self.rows):,} examples of {len(self.answers):,} symbols"]
        if extra := len(self.answers) - len(self.operands):
            parts.append(f"{extra:,} of them only in answers")
        if self.splits:
            parts += [f"{self.splits.count(name):,} in {name}" for name in splits.in_order(sorted(set(self.splits)))]
        if self.ignored:
            parts.append(f"ignoring the column{'s' * (len(self.ignored) > 1)} {', '.join(self.ignored)}")
        return ", ".join(parts)

    def _written(self, rows: Iterable[Iterable[str]]) -> str:
        buffer, lines = io.StringIO(), [_HEADER, *rows]
        if self.splits:
            lines = [[*cells, split] for cells, split in zip(lines, ("split", *self.splits), strict=True)]
        csv.writer(buffer, lineterminator="\n").writerows(lines)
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
        if tuple(header) not in (_HEADER, (*_HEADER, "split")) or any(len(row) != len(header) for row in rows):
            raise ValueError("its columns are wrong")
        examples = tuple((unescaped(a), unescaped(b), unescaped(answer)) for a, b, answer, *_ in rows)
        return Table(examples, tuple(split for row in rows for split in row[3:]))
    except (OSError, ValueError, csv.Error) as error:
        raise DamagedError(f"{path} cannot be read: {error}") from None


@lru_cache(maxsize=4)
def parse_table(text: str) -> Table:
    written, ignored = find_examples(text)
    symbols.refuse_merges(written)
    examples = [Example(e.line, symbol(e.a), symbol(e.b), symbol(e.answer), e.split.lower()) for e in written]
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
        if first.split != example.split:
            raise UserError(
                f"lines {first.line} and {example.line} put one example in {first.split} and {example.split}."
            )
    symbols.refuse_strays(examples)
    if examples[0].split:
        splits.check_column([(example.line, example.split) for example in examples])
    ordered = sorted(seen.values(), key=lambda example: (order(example.a), order(example.b)))
    table = Table(tuple(e.cells for e in ordered), tuple(e.split for e in ordered if e.split), ignored)
    if len(table.answers) > MAX_SYMBOLS:
        raise UserError(f"it has {len(table.answers)} symbols; the limit is {MAX_SYMBOLS}.")
    return table
