"""Errors that are the user's to fix, shown without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause."""


class DamagedError(UserError):
    """A stored file cannot be read."""


def nearest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the closest choice, or all of them if none is close."""
    names = sorted(map(str, choices))
    if close := difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
