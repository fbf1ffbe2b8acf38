"""Errors that are the user's to fix, shown without a traceback."""

import difflib
import os
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause."""


class DamagedError(UserError):
    """A stored file cannot be read."""


def nearest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the closest choice, or all of them if none is close."""
    names, word = sorted(map(str, choices)), str(word).lower()

    def likeness(name: str) -> float:
        """A prefix that both have, such as `model.`, says nothing."""
        shared = os.path.commonprefix([word, name]).rfind(".") + 1  # noqa: RUF071
        return (
            1
            if name.endswith(f".{word}")
            else difflib.SequenceMatcher(None, word[shared:], name[shared:].lower()).ratio()
        )

    if names and likeness(best := max(names, key=likeness)) >= 0.65:
        return f"Did you mean {best}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
