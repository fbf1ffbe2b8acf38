"""The sweep's output, which must never end it: the terminal may be closed, or a pipe's reader gone."""

import os
import sys
from typing import Any, TextIO, cast

from rich.console import Console


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError:  # Whatever else writes there, up to the flush at exit, goes nowhere too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def console(stderr: bool = False) -> Console:
    file = cast(TextIO, _Forgiving(sys.stderr if stderr else sys.stdout))
    plain: Any = {"force_jupyter": False, "force_terminal": False} if in_notebook() else {}
    made = Console(file=file, highlight=False, markup=False, emoji=False, soft_wrap=True, **plain)
    if not made.is_terminal:
        made.width = 200  # A log file has no edge to wrap the table at.
    return made
