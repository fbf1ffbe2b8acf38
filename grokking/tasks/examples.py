"""What a task's `_target_` returns, checked and brought into one form."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, TensorDataset, default_collate
from torchmetrics import Metric

from grokking.errors import UserError
from grokking.tasks import splits
from grokking.tasks.splits import UNSPLIT
from grokking.tasks.task import IGNORED, Kind, row_hashes

MAX_NUMBERS, MAX_ITEMS, MAX_SYMBOLS = 250_000_000, 5_000_000, 100_000
_FORM = (
    'Return {"train": (inputs, targets), "test": (inputs, targets)}, or {"all": (inputs, targets)} to have it split.'
)


class Pair(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class Examples:
    parts: dict[str, Pair]  # `train` and `test`, or `all`; then any others.
    kind: Kind
    vocab: int
    classes: int
    metrics: dict[str, Metric]
    digest: str


def gather(returned: Any) -> Examples:
    if isinstance(returned, tuple | Dataset):
        returned = {UNSPLIT: returned}
    if not isinstance(returned, Mapping):
        raise UserError(f"it gives a {type(returned).__name__}. {_FORM}")
    names = [name for name in returned if name not in splits.RESERVED]
    if UNSPLIT in returned and (twice := set(splits.REQUIRED).intersection(names)):
        raise UserError(f"it gives both {UNSPLIT} and {min(twice)}. {_FORM}")
    splits.check_names([*splits.REQUIRED, *names] if UNSPLIT in returned else names)
    names = [UNSPLIT, *names] if UNSPLIT in returned else splits.in_order(names)
    parts = {name: _pair(returned[name], name) for name in names}
    if (size := sum(array.size for pair in parts.values() for array in pair)) > MAX_NUMBERS:
        raise UserError(f"it has {size:,} numbers; the limit is {MAX_NUMBERS:,}.")
    _refuse_unlike(parts)
    if UNSPLIT not in parts:
        _refuse_leak(parts["train"].inputs, parts["test"].inputs)
    targets = parts[names[0]].targets
    kind: Kind = "real" if _is_real(targets) else "classes" if targets.ndim == 1 else "sequence"
    vocab = _count(returned, "vocab", [pair.inputs for pair in parts.values()])
    classes = _count(returned, "classes", [pair.targets for pair in parts.values()]) or targets.shape[1]
    if kind != "real" and classes < 2:
        raise UserError("its targets are all 0, so there is nothing to learn.")
    digest = hashlib.sha256(repr((vocab, classes)).encode())
    for name, pair in parts.items():
        for array in pair:
            digest.update(repr((name, array.shape, array.dtype.str)).encode())
            digest.update(array.data)
    return Examples(parts, kind, vocab, classes, _metrics(returned.get("metrics", {})), digest.hexdigest()[:16])


def _is_real(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def _pair(value: Any, split: str) -> Pair:
    if isinstance(value, Dataset):
        value = value.tensors if type(value) is TensorDataset else _read(value, split)
    if not isinstance(value, tuple | list) or len(value) != 2:
        found = f"{len(value)} things" if isinstance(value, tuple | list) else f"a {type(value).__name__}"
        raise UserError(f"{split} must be (inputs, targets) or a Dataset of such pairs, not {found}.")
    inputs, targets = _array(value[0], f"the inputs of {split}"), _array(value[1], f"the targets of {split}")
    if len(inputs) != len(targets):
        raise UserError(f"{split} has {len(inputs):,} inputs but {len(targets):,} targets.")
    inputs = _inputs(inputs, f"the inputs of {split}")
    return Pair(inputs, _targets(targets, inputs, f"the targets of {split}"))


def _read(dataset: Any, split: str) -> Any:
    """Every item, once. A random transform is therefore drawn once, too."""
    items = iter(dataset) if isinstance(dataset, IterableDataset) else map(dataset.__getitem__, range(len(dataset)))
    if not (read := list(itertools.islice(items, 1))):
        raise UserError(f"the Dataset of {split} is empty.")
    if not isinstance(read[0], tuple | list) or len(read[0]) != 2:
        raise UserError(f"an item of the Dataset of {split} must be (input, target), not a {type(read[0]).__name__}.")
    size = sum(_array([part], f"the items of {split}").size for part in map(_plain, read[0]))
    limit = min(MAX_ITEMS, MAX_NUMBERS // size)
    read += itertools.islice(items, limit)
    if len(read) > limit:
        raise UserError(f"the Dataset of {split} has more than {limit:,} items, which is the limit at their size.")
    try:
        return default_collate([tuple(np.array(_plain(part)) for part in item) for item in read])
    except (RuntimeError, TypeError) as error:
        raise UserError(f"the items of the Dataset of {split} must be numbers of one shape: {error}") from None


def _plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(_plain(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name} do not make one array. Pad them to one shape. ({error})") from None
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} must be whole or real numbers, not {array.dtype}.")
    if not array.ndim or not array.size:
        raise UserError(f"{name} have the shape {list(array.shape)}, which holds no examples.")
    if _is_real(array):
        bad = ~(np.abs(array) <= np.finfo(np.float32).max)
        _refuse(bad, array, name, "Every number must be finite, in float32 too.")
    return array


def _refuse(bad: np.ndarray, array: np.ndarray, name: str, rule: str) -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise UserError(f"{name} hold {array[place]} in example {place[0]}. {rule}")


def _copied(array: np.ndarray) -> np.ndarray:
    dtype = np.int64 if not _is_real(array) else np.float64 if array.itemsize > 4 else np.float32
    return np.array(array, dtype, order="C")


def _inputs(array: np.ndarray, name: str) -> np.ndarray:
    array = array[:, None] if array.ndim == 1 else array
    if array.dtype == bool:
        array = array.astype(np.float32)
    if array.dtype == np.uint8:
        raise UserError(
            f"{name} are uint8. Divide them by 255 if they are pixels, or make them int64 if they are tokens."
        )
    if not _is_real(array):
        rule = "Whole numbers are tokens [N, L], from 0 up. Make them real if they are features."
        if array.ndim > 2:
            raise UserError(f"{name} are whole numbers of the shape {list(array.shape)}. {rule}")
        _refuse(array < 0, array, name, rule)
        _refuse(array >= MAX_SYMBOLS, array, name, f"The limit is {MAX_SYMBOLS:,} tokens. {rule}")
    return _copied(array)


def _targets(array: np.ndarray, inputs: np.ndarray, name: str) -> np.ndarray:
    shape = list(array.shape)
    if _is_real(array):
        if array.ndim > 2:
            raise UserError(f"{name} have the shape {shape}. Real targets are [N] or [N, D].")
        return _copied(array.reshape(len(array), -1))
    rule = "Whole numbers are classes, from 0 up. Make them real for regression."
    _refuse(array >= MAX_SYMBOLS, array, name, f"The limit is {MAX_SYMBOLS:,} classes. {rule}")
    array = _copied(array[:, 0] if shape[1:] == [1] else array)
    if array.ndim == 1:
        _refuse(array < 0, array, name, rule)
        return array
    if array.shape != inputs.shape or _is_real(inputs):
        raise UserError(
            f"{name} are whole numbers of the shape {shape}. They must be a class for each example, or one for each "
            "input token. Take the argmax if they are one-hot, or make them real for regression."
        )
    _refuse((array < 0) & (array != IGNORED), array, name, f"Only {IGNORED} marks a position that does not count.")
    _refuse((array == IGNORED).all(axis=1, keepdims=True), array, name, "Some position of each example must count.")
    return array


def _refuse_unlike(parts: dict[str, Pair]) -> None:
    def form(array: np.ndarray) -> str:
        return f"{'real' if _is_real(array) else 'whole'} numbers [{', '.join(['N', *map(str, array.shape[1:])])}]"

    (first, model), *others = parts.items()
    for name, pair in others:
        for role, expected, found in zip(Pair._fields, map(form, model), map(form, pair), strict=True):
            if found != expected:
                raise UserError(f"the {role} of {name} are {found}, but those of {first} are {expected}.")


def _refuse_leak(train: np.ndarray, test: np.ndarray) -> None:
    """A few inputs may come twice by chance. That one split holds all of the other is a mistake."""
    hashes = {"test": row_hashes(test), "train": row_hashes(train)}
    for inner, outer in itertools.permutations(hashes):
        if torch.isin(hashes[inner], hashes[outer]).all():
            raise UserError(f"every input of {inner} is in {outer} too, so the test would not measure generalisation.")


def _count(returned: Mapping[str, Any], key: str, arrays: list[np.ndarray]) -> int:
    """The number of tokens or classes: as declared, or else up to the greatest. Real numbers have none."""
    found = 0 if _is_real(arrays[0]) else 1 + max(int(array.max()) for array in arrays)
    if (declared := returned.get(key)) is None:
        return found
    if not found:
        raise UserError(f"it gives {key}, which has no meaning for real numbers.")
    if not isinstance(declared, int | np.integer) or not found <= declared <= MAX_SYMBOLS:
        raise UserError(f"it gives {key}={declared!r}, but needs a whole number from {found:,} to {MAX_SYMBOLS:,}.")
    return int(declared)


def _metrics(given: Any) -> dict[str, Metric]:
    if not isinstance(given, Mapping):
        raise UserError(f"its metrics must be a dict of torchmetrics metrics by name, not a {type(given).__name__}.")
    for name, metric in given.items():
        if not isinstance(name, str) or not splits.NAME.fullmatch(name):
            raise UserError(f"the name of the metric {name!r} {splits.NAME_RULE}.")
        if name.rpartition("_")[2] in ("loss", "acc"):
            raise UserError(f"a metric cannot be named {name}: every split has its own loss and acc.")
        if not isinstance(metric, Metric):
            raise UserError(f"the metric {name} must be an instance of torchmetrics.Metric, not {metric!r}.")
    return dict(given)
