"""A CSV file of features: a line for each example, with its target in one column."""

import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np

from grokking.errors import UserError, nearest
from grokking.tasks import splits
from grokking.tasks.files import TITLE_LINES, Line, readings
from grokking.tasks.symbols import MISSING, PLACEHOLDER

Targets = Literal["classes", "real"]
TARGET_NAMES = ("y", "label", "target", "class", "answer")
_COUNTERS = ("id", "index", "idx")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+−-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][+-]?\d+)?")  # 1,000 may mean a thousand.
_TRUTH = {"true": 1.0, "false": 0.0}


def read_features(
    text: str, column: str | int | None, ignore: list[str], targets: Targets | None
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], Targets]:
    """Each split's features and targets, and what the targets are."""
    header, body, target = _find_header(text, column)
    if len(body) < 2:
        raise UserError("it needs at least two examples.")
    for line, cells in body:
        if len(cells) <= max(i for i, name in enumerate(header) if name) or any(cells[len(header) :]):
            raise UserError(f"line {line} has {len(cells)} cells, but there are {len(header)} columns.")
    features = _feature_columns(header, body, target, ignore)
    number = _number_reader([cells[i] for _, cells in body for i in (*features, target)])
    x = np.array([[number(cells[i]) for i in features] for _, cells in body])
    for row, i in np.argwhere(~np.isfinite(x))[:1]:
        (line, cells), name = body[row], header[features[i]]
        raise UserError(
            f"line {line} has {cells[features[i]]!r} in the column {name}, which is not a number. "
            "Correct it, delete the line, or list the column in task.ignore."
        )
    y, targets = _targets([(line, cells[target]) for line, cells in body], number, targets)
    if "split" not in header or "split" in map(str.lower, ignore):
        return {splits.UNSPLIT: (x, y)}, targets
    named = [(line, cells[header.index("split")].lower()) for line, cells in body]
    splits.check_column(named)
    assigned = np.array([name for _, name in named])
    return {name: (x[assigned == name], y[assigned == name]) for name in sorted(set(assigned.tolist()))}, targets


def _find_header(text: str, column: str | int | None) -> tuple[list[str], list[Line], int]:
    """The columns' names in lower case, the lines under them, and which is the target."""
    wanted = TARGET_NAMES if column is None else (str(column).lower(),)
    lines = max(readings(text), key=lambda lines: _width(lines) * _regular(lines), default=[])
    width = _width(lines) if lines else 0
    for at, (line, cells) in enumerate(lines[:TITLE_LINES]):
        has_numbers = any(_NUMBER.fullmatch(cell.replace(",", ".")) for cell in cells)
        if 2 * sum(map(bool, cells)) <= width and not has_numbers:
            continue  # A title.
        header, body = [cell.lower() for cell in cells], [other for other in lines[at + 1 :] if other[1] != cells]
        counts = header in ([str(i) for i in range(len(header))], ["", *map(str, range(len(header) - 1))])  # By pandas.
        if isinstance(column, int) and not (counts and str(column) in header):
            if not -len(header) <= column < len(header):
                raise UserError(f"task.column={column} is beyond its {len(header)} columns, which count from 0.")
            if has_numbers and not counts:
                header, body = [str(i) for i in range(len(header))], lines[at:]
            return header, body, column % len(header)
        if len(found := [i for i, name in enumerate(header) if name in wanted]) > 1:
            raise UserError(f"line {line} has several columns that could be the target. Choose one by task.column.")
        if found:
            return header, body, found[0]
    raise UserError(
        f"no header names a column {' or '.join(wanted)}. Give the target's name as task.column, "
        "or its position, as in task.column=-1 for the last."
    )


def _width(lines: list[Line]) -> int:
    return statistics.median_high([sum(map(bool, cells)) for _, cells in lines])


def _regular(lines: list[Line]) -> bool:
    """Cut at its decimal commas, a file has cells that still hold its true delimiter."""
    return not any(";" in cell or "\t" in cell for cell in lines[-1][1] if cell[:1].isdigit())


def _feature_columns(header: list[str], body: list[Line], target: int, ignore: list[str]) -> list[int]:
    """All but the target, the split, what is ignored, and the index that pandas or R writes first."""
    ignored = [name.lower() for name in ignore]
    for name in ignored:
        if name not in header:
            raise UserError(f"task.ignore names {name}, which is no column. {nearest(name, filter(None, header))}")
    features = []
    for i, name in enumerate(header):
        if i == target or name in (*ignored, "split") or (i == 0 and name in ("", "unnamed: 0")):
            continue
        if name in _COUNTERS:
            raise UserError(
                f"the column {name} would be a feature. Set task.ignore=[{name}], or rename it if it is one."
            )
        if name:
            features.append(i)
        elif line := next((line for line, cells in body if any(cells[i : i + 1])), None):
            raise UserError(f"line {line} has a value in column {i}, which has no name.")
    if not features:
        raise UserError("it has no column of features.")
    return features


def _number_reader(cells: list[str]) -> Callable[[str], float]:
    """It gives NaN for what is not a number. A comma is a decimal sign only if the file leaves no doubt."""
    commas = any(map(_DECIMAL_COMMA.fullmatch, cells)) and not any("." in c and _NUMBER.fullmatch(c) for c in cells)

    def number(cell: str) -> float:
        cell = (cell.replace(",", ".") if commas else cell).replace("−", "-")
        return float(cell) if _NUMBER.fullmatch(cell) else _TRUTH.get(cell.lower(), math.nan)

    return number


def _targets(
    cells: list[tuple[int, str]], number: Callable[[str], float], kind: Targets | None
) -> tuple[np.ndarray, Targets]:
    values = np.array([number(cell) for _, cell in cells])
    if (finite := np.isfinite(values)).all():
        whole, distinct = bool((values % 1 == 0).all()), len(np.unique(values))
        if kind is None and whole and distinct > max(10, len(values) / 4):
            raise UserError(
                f"its {len(values):,} targets are {distinct:,} different whole numbers. "
                "Set task.targets=classes or task.targets=real."
            )
        return values, kind or ("classes" if whole else "real")
    if kind == "real" or (kind is None and 2 * finite.sum() > len(cells)):
        line, cell = cells[int(finite.argmin())]
        raise UserError(f"line {line} has the target {cell!r}, which is not a number. Correct it or delete it.")
    names = [unicodedata.normalize("NFC", cell) for _, cell in cells]
    counts, spellings = Counter(names), dict[str, str]()
    dense = statistics.median(counts[name] for name in names) >= 8
    for (line, _), name in zip(cells, names, strict=True):
        if not name or (kind is None and (MISSING.fullmatch(name) or PLACEHOLDER.fullmatch(name))):
            problem = "looks like a missing value"
        elif kind is None and len(name) > 1 and (other := spellings.setdefault(_plainly(name), name)) != name:
            problem = f"is {other!r} on other lines"
        elif kind is None and dense and counts[name] == 1:
            problem = "no other line has"
        else:
            continue
        raise UserError(
            f"line {line} has the target {name!r}, which {problem}. Correct it or delete it. "
            "Under task.targets=classes, every text is a class."
        )
    return np.array(names), "classes"


def _plainly(name: str) -> str:
    """Without what a hand or a keyboard adds to a word: capitals, wide letters, spaces and a closing stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;。") or name
