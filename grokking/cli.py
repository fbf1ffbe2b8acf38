"""What the entry points share."""

import io
import sys
from collections.abc import Callable
from typing import NoReturn

from grokking.errors import UserError


def run(main: Callable[[list[str]], int]) -> NoReturn:
    """Exit with `main`'s status. A user's mistake is one line on standard error, and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console can show λ.
    try:
        status = main(sys.argv[1:])
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)
