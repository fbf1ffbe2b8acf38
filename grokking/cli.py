"""What the entry points share."""

import io
import sys
from collections.abc import Callable
from typing import NoReturn

from grokking.errors import UserError

Main = Callable[[list[str]], int]


def status(main: Main, arguments: list[str]) -> int:
    """`main`'s exit status. A user's mistake is one line on standard error, and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # Not every console can show λ.
    try:
        return main(arguments)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def run(main: Main) -> NoReturn:
    sys.exit(status(main, sys.argv[1:]))
