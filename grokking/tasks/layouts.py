"""Where a CSV file keeps its examples: one a line, or one a cell of a Cayley table."""

from typing import NamedTuple

from grokking.errors import UserError
from grokking.tasks.files import TITLE_LINES, Line, readings
from grokking.tasks.symbols import NUMBER, Example, symbol

_BEGIN = "Begin with the line a,b,answer"
_BORDER = "give a Cayley table the same symbols as first row and first column, with an empty corner"
_PANDAS = ["0", "1", "2"]  # The header of a frame whose columns have no names.


class Found(NamedTuple):
    examples: list[Example]  # As they are written.
    ignored: tuple[str, ...] = ()  # The names of the columns that were not read.


def find_examples(text: str) -> Found:
    for lines in readings(text):
        if found := _bare_square(lines) or _without_header(lines):
            return found
        for at in range(min(len(lines), TITLE_LINES)):
            if found := _cayley(lines[at:]) or _with_header(lines[at:]):
                return found
    raise UserError(f"it has no header. {_BEGIN}, or {_BORDER}.")


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(i for i, cell in enumerate(cells) if cell) + 1]


def _bare_square(lines: list[Line]) -> Found | None:
    """A Cayley table without a border, whose n symbols count from 0, as NumPy writes it, or from 1, as GAP does."""
    n = len(lines)
    if n < 2 or any(len(_trimmed(cells)) != n for _, cells in lines):
        return None
    entries = [symbol(cell) for _, cells in lines for cell in cells[:n]]
    for names in ([str(start + i) for i in range(n)] for start in (0, 1)):
        if entries[0] in names and set(entries[1:]) == set(names):
            if n == 3:
                raise UserError(f"its lines could be three examples or a Cayley table. {_BEGIN}, or {_BORDER}.")
            return _grid([(number, [name, *cells]) for name, (number, cells) in zip(names, lines, strict=True)], names)
    return None


def _cayley(lines: list[Line]) -> Found | None:
    """The first row and the first column hold much the same symbols, and their corner is none of them."""
    (top, header), body = lines[0], [line for line in lines[1:] if line[1] != lines[0][1]]
    corner, *names = _trimmed(header)
    across, down = set(map(symbol, names)), {symbol(cells[0]) for _, cells in body}
    if len(across) < 2 or 2 * len(across & down) <= max(len(across), len(down)) or NUMBER.fullmatch(corner):
        return None
    if "answer" in map(str.lower, header) or (corner and any(corner in cells for _, cells in body)):
        return None
    if "" in names or len(across) < len(names):
        raise UserError(f"line {top} must name each column of the Cayley table, and each once.")
    for number, cells in body:
        if symbol(cells[0]) not in across:
            raise UserError(f"line {number} begins with {cells[0]!r}, which the Cayley table's line {top} lacks.")
    if spare := sorted(across - down):
        raise UserError(f"line {top} has the column {spare[0]!r}, but the Cayley table has no such row.")
    return _grid(body, names)


def _grid(body: list[Line], names: list[str]) -> Found:
    """The row is a and the column is b. An empty cell is a pair on which the operation is undefined."""
    examples = []
    for number, (a, *cells) in body:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise UserError(f"line {number} must have its symbol and {len(names)} cells, one for each column.")
        examples += [Example(number, a, b, cell) for b, cell in zip(names, cells, strict=False) if cell]
    return Found(examples)


def _without_header(lines: list[Line]) -> Found | None:
    (top, first), rest = lines[0], lines[1:]
    if first == ["", *_PANDAS] and len({cells[0] for _, cells in rest}) > 3:
        return Found(_examples(rest, [1, 2, 3], 4))
    if len(first) != 3 or not all(map(NUMBER.fullmatch, first)):
        return None
    if first != _PANDAS:
        return Found(_examples(lines, [0, 1, 2], 3))
    examples = _examples(rest, [0, 1, 2], 3)
    pairs = {(symbol(example.a), symbol(example.b)) for example in examples}
    if ("0", "1") not in pairs and any(NUMBER.fullmatch(name) for pair in pairs for name in pair):
        raise UserError(f"line {top}, 0,1,2, could be pandas' header or an example. {_BEGIN}.")
    return Found(examples)


def _with_header(lines: list[Line]) -> Found | None:
    (top, header), body = lines[0], [line for line in lines[1:] if line[1] != lines[0][1]]
    names = [cell.lower() for cell in header]
    if "a" not in names or "b" not in names:
        return None
    if {cell for _, cells in body for cell in cells}.issuperset(header):
        raise UserError(f"line {top} could be a header or an example. {_BEGIN}, or {_BORDER}.")
    others = [i for i, name in enumerate(names) if name not in ("", "a", "b", "split")]
    answers = [i for i in others if names[i] == "answer"] or others
    if len(answers) != 1 or any(names.count(name) > 1 for name in ("a", "b", "split")):
        raise UserError(f"the header on line {top} must name a, b and answer, each once, not {header}.")
    ignored = [i for i in others if i not in answers]
    for i in ignored:
        if names[i] in ("c", "d"):
            raise UserError(
                f"line {top} names a column {header[i]}, but a table has two operands. Rename or delete it."
            )
        if "split" not in names and {"train", "test"} <= {cells[i].lower() for _, cells in body if i < len(cells)}:
            raise UserError(f"the column {header[i]} on line {top} holds a split. Name it split, or delete it.")
    columns = [names.index("a"), names.index("b"), *answers, *(i for i, name in enumerate(names) if name == "split")]
    return Found(_examples(body, columns, len(header)), tuple(header[i] for i in ignored))


def _examples(lines: list[Line], columns: list[int], width: int) -> list[Example]:
    examples = []
    for number, cells in lines:
        if not all(values := [cells[i] if i < len(cells) else "" for i in columns]):
            lacking = Example._fields[1 + values.index("")]
            raise UserError(f"line {number} lacks its {lacking}: {cells}. Complete it or delete it.")
        if any(cells[width:]):
            raise UserError(f"line {number} has more cells than the header: {cells}.")
        examples.append(Example(number, *values))
    return examples
