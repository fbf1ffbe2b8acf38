"""What made a run: digests of the source code, and a witness of the numbers that it gave."""

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grokking.config import Node
from grokking.storage.folder import write_atomically

# A checksum is exact text, or numbers of which the first is the size against which all are compared.
Witness = dict[str, str | list[float]]
KEYS = ("sources", "package", "witness")
TOLERANCE = 1e-4
OWN_PROBE = "own probe"  # Begins the keys that are compared only once the package has changed.
FAILED = "failed"  # The key of a witness that could not be completed.


def of(summary: Mapping[str, Any]) -> Node:
    return {key: summary.get(key) for key in KEYS}


def changed_source(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Each target has a list of digests: its own first, then any that format 1 may have given the same code."""
    for target, digests in (stored.get("sources") or {}).items():
        others = (current.get("sources") or {}).get(target, digests)
        if digests[0] not in others and others[0] not in digests:
            return f"the source of {target} has changed"
    return None


def changed_numbers(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Only the checksums that both have are compared, so a new column changes nothing."""
    old, new = stored.get("witness"), current.get("witness")
    if old is None or new is None:
        return None
    same_package = stored["package"] is not None and stored["package"] == current["package"]
    if (FAILED in old) != (FAILED in new) or (FAILED in old and not same_package):
        return f"the code has changed, and its numbers cannot be checked ({new.get(FAILED) or old[FAILED]})"
    for key in old:
        skipped = key == FAILED or key not in new or (same_package and key.startswith(OWN_PROBE))
        if not skipped and not _agree(old[key], new[key]):
            return f"the code or data now give other numbers ({key})"
    return None


def _agree(old: str | list[float], new: str | list[float]) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old == new
    margin = TOLERANCE * abs(old[0]) + 1e-12
    return all(math.isclose(a, b, rel_tol=0, abs_tol=margin) for a, b in zip(old, new, strict=False))


def differ(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return bool(changed_source(one, other) or changed_numbers(one, other))


def current(out: Path, setting: str) -> Node | None:
    """The provenance that the last command for a setting had, which tells its fresh runs from its stale ones."""
    try:
        return of(json.loads(_path(out, setting).read_bytes()))
    except (OSError, ValueError):
        return None


def set_current(out: Path, setting: str, made_by: Node) -> None:
    if current(out, setting) != made_by:
        with contextlib.suppress(OSError):  # A command that only reads may have a read-only `out`.
            _path(out, setting).parent.mkdir(exist_ok=True)
            write_atomically(_path(out, setting), json.dumps(made_by), durable=False)


def _path(out: Path, setting: str) -> Path:
    return out / ".current" / f"{setting}.json"
