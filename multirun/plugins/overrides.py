"""Command-line overrides and grid blocks, as axes of values."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from grokking.config.values import MAX_JOBS, unknown_key
from grokking.errors import UserError

Axes = dict[str, list[Any]]
Point = dict[str, Any]
_QUOTED = re.compile(r"""(['"])((?:(?!\1).)*)\1""", re.DOTALL)


def parse_arguments(arguments: list[str]) -> Axes:
    axes: Axes = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        key = key.lstrip("+")  # Any valid key can be set, whether or not a file mentions it.
        if key.startswith("~"):
            raise UserError(f"{argument}: keys cannot be deleted. Set a list to [] or a value to null instead.")
        if not equals or not key:
            raise UserError(f"{argument} is not of the form KEY=VALUE. Lists take no spaces: lr=1e-3,1e-4.")
        if key in axes:
            raise UserError(f"{key} is given twice. To sweep it, write -m {key}=x,y.")
        if key.lower() in ("lambda", "λ"):
            raise unknown_key(key, [])
        axes[key] = parse_values(key, text)
    return axes


def parse_values(key: str, text: str) -> list[Any]:
    """Hydra's grammar, except that paths and formulas need no quotes of Hydra's."""
    if not text.strip():
        raise UserError(f"{key}= has no value.")
    if key == "out" or (key in ("table", "branch") and Path(text).is_file()):
        return [_unquote(text)]
    if key in ("op", "table", "branch"):
        return [_term(part) for part in _split(text)]
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={text}"])
        if not override.is_sweep_override():
            return [override.value()]
        values = list(itertools.islice(override.sweep_iterator(lambda value: value), MAX_JOBS + 1))
    except HydraException as error:
        raise UserError(f"{key}={text} cannot be read: {str(error).splitlines()[0]}") from None
    return [type(override)._convert_value(value) for value in values]


def _unquote(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return quoted[2] if quoted else text


def _term(text: str) -> Any:
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return [_unquote(part.strip()) for part in _split(text[1:-1])]
    return None if text == "null" else _unquote(text)


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for character in text:
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        depth += 0 if quote else (character in "([") - (character in ")]")
        if character == "," and not depth and not quote:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def parse_block(block: object) -> Axes:
    """In a block a list is an axis, and so is text such as `range(8)` or `0,1,2`."""
    if not isinstance(block, dict):
        raise UserError(f"Each block of `grid` must map keys to values, not be {block!r}.")
    axes: Axes = {}
    for key, value in block.items():
        key = str(key).lstrip("+")
        if key == "name":
            axes[key] = value if isinstance(value, list) else [value]
        elif isinstance(value, dict):
            axes |= {f"{key}.{inner}": values for inner, values in parse_block(value).items()}
        else:
            axes[key] = (
                parse_values(key, value) if isinstance(value, str) else value if isinstance(value, list) else [value]
            )
    return axes


def count(axes: Axes) -> int:
    for key, values in axes.items():
        if not values:
            raise UserError(f"{key} is swept over no values. For one value that is an empty list, write [[]].")
    return math.prod(map(len, axes.values()))


def points(axes: Axes) -> Iterator[Point]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
