"""Examples from a file of arrays: an .npz, or a CSV of features. Nothing here imports torch."""

import math
import zipfile
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from grokking.errors import UserError
from grokking.tasks import splits
from grokking.tasks.features import read_features
from grokking.tasks.files import MAX_CSV_BYTES, reading
from grokking.tasks.splits import UNSPLIT

MAX_BYTES, MAX_NUMBERS = 2_000_000_000, 250_000_000
Parts = dict[str, tuple[np.ndarray, np.ndarray]]
_LAYOUT = "It needs x_train, y_train, x_test and y_test, or x and y."


def arrays(
    path: str,
    inputs: Literal["tokens", "real"] | None = None,
    targets: Literal["classes", "real"] | None = None,
    column: str | int | None = None,
    ignore: list[str] | None = None,
) -> dict[str, Any]:
    """`inputs` and `targets` say what the numbers are, where their type does not. The rest is for a CSV file."""
    file = Path(path).expanduser()
    is_npz = file.suffix.lower() == ".npz"
    with reading("task.path", file, MAX_BYTES if is_npz else MAX_CSV_BYTES):
        if is_npz and (column is not None or ignore):
            raise UserError("task.column and task.ignore have no effect on an .npz file.")
        if is_npz:
            parts = _read_npz(file)
        elif file.suffix.lower() in (".csv", ".tsv", ".txt"):
            parts, targets = read_features(file.read_text(encoding="utf-8-sig"), column, ignore or [], targets)
        else:
            raise UserError("it must be an .npz, .csv, .tsv or .txt file.")
        labels = _targets([y for _, y in parts.values()], targets)
        return {name: (_inputs(x, inputs, name), y) for (name, (x, _)), y in zip(parts.items(), labels, strict=True)}


def version(path: str) -> Hashable:
    """It changes when the file does."""
    file = Path(path).expanduser()
    with reading("task.path", file, MAX_BYTES):
        status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_npz(file: Path) -> Parts:
    try:
        with zipfile.ZipFile(file) as archive:
            members = _members(archive)
            _check_headers(archive, members)
            found = {}
            for name, member in members.items():
                with archive.open(member) as stream:
                    found[name] = np.lib.format.read_array(stream, allow_pickle=False)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise UserError(f"it is damaged, or not from numpy.savez ({error}).") from None
    pixels = [name for name, array in found.items() if name[0] == "x" and array.dtype == np.uint8]
    for name, array in found.items():
        if pixels and name[0] == "x" and name not in pixels:
            raise UserError(f"{name} is {array.dtype}, but {pixels[0]} is uint8, which alone is divided by 255.")
    suffixes = sorted(name[1:] for name in found if name[0] == "x")
    return {suffix[1:] or UNSPLIT: (found[f"x{suffix}"], found[f"y{suffix}"]) for suffix in suffixes}


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """The arrays x, y, x_NAME and y_NAME, in either case, by their names in lower case."""
    names = {member: member.removesuffix(".npy") for member in archive.namelist()}
    wanted = [member for member, name in names.items() if name.lower().partition("_")[0] in ("x", "y")]
    members = {names[member].lower(): member for member in wanted}
    if not members or len(members) < len(wanted):
        raise UserError(f"it holds {', '.join(names.values()) or 'nothing'}. {_LAYOUT}")
    for name, member in members.items():
        if (partner := {"x": "y", "y": "x"}[name[0]] + name[1:]) not in members:
            raise UserError(f"it has {names[member]} but no {partner}. {_LAYOUT}")
        if name[1:] == "_" or name[2:] in splits.RESERVED:
            raise UserError(f"the array {names[member]} does not name a split. {_LAYOUT}")
    return members


def _check_headers(archive: zipfile.ZipFile, members: dict[str, str]) -> None:
    """Before anything is unpacked, since a small file may hold a huge array."""
    total, npy = 0, np.lib.format
    for name, member in members.items():
        with archive.open(member) as stream:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read(stream)
        if dtype.hasobject:
            raise UserError(f"the array {name} holds Python objects, which are never loaded. Save it as numbers.")
        if dtype.kind not in ("biuf" if name[0] == "x" else "biufUS"):
            raise UserError(f"the array {name} must hold whole or real numbers, not {dtype}.")
        if not shape or min(shape) < 1:
            raise UserError(f"the array {name} has the shape {list(shape)}, which holds no examples.")
        if (total := total + math.prod(shape) * max(1, dtype.itemsize // 8)) > MAX_NUMBERS:
            raise UserError(f"with the array {name} it has {total:,} numbers; the limit is {MAX_NUMBERS:,}.")


def _inputs(x: np.ndarray, kind: str | None, split: str) -> np.ndarray:
    if kind == "tokens":
        if not (whole := np.isfinite(x) & (x == x // 1)).all():
            raise UserError(f"task.inputs=tokens needs whole numbers, but the inputs of {split} hold {x[~whole][0]}.")
        return x.astype(np.int64)
    if x.dtype == np.uint8:
        return x / np.float32(255)
    return x.astype(np.float32) if kind == "real" and x.dtype.kind != "f" else x


def _targets(parts: list[np.ndarray], kind: str | None) -> list[np.ndarray]:
    """Named classes are numbered in their order, and so are numbers under `targets=classes`."""
    text = [y.dtype.kind in "US" for y in parts]
    if any(text) and (kind == "real" or not all(text)):
        raise UserError("some targets are text, but others are numbers or task.targets is real.")
    if kind == "real":
        return [y if y.dtype.kind == "f" else y.astype(np.float64) for y in parts]
    if kind is None and not any(text):
        return parts
    if any(y.size != len(y) or (y != y).any() for y in parts):
        raise UserError("to be numbered as classes, the targets must be one value for each example, and none NaN.")
    names = np.unique(np.concatenate([y.ravel() for y in parts]))
    return [np.searchsorted(names, y.ravel()) for y in parts]
