"""What every data file needs: a limit on its size, errors that name it, and for CSV its lines of cells."""

import contextlib
import csv
import io
from collections.abc import Iterator
from pathlib import Path

from grokking.errors import UserError

MAX_CSV_BYTES = 100_000_000
TITLE_LINES = 20  # A header is looked for among so many lines.
Line = tuple[int, list[str]]  # A line's number and its cells.


@contextlib.contextmanager
def reading(key: str, path: Path, limit: int = MAX_CSV_BYTES) -> Iterator[None]:
    """Whatever goes wrong with the file inside this block is a `UserError` that names it."""
    try:
        if path.stat().st_size > limit:
            raise UserError(f"the file is over the limit of {limit // 10**6:,} MB.")
        yield
    except UnicodeDecodeError:
        raise UserError(f"{key}={path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise UserError(f"{key}={path} cannot be read: {error.strerror or error}.") from None
    except (UserError, csv.Error) as error:
        raise UserError(f"{key}={path}: {error}") from None


def readings(text: str) -> Iterator[list[Line]]:
    """The lines that are not blank, as cut by each delimiter that the text has."""
    for delimiter in filter(text.__contains__, ",;\t"):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        if lines := [(number, cells) for number, cells in lines if any(cells)]:
            yield lines
