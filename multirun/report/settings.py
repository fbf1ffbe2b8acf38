"""Readable names for settings. A setting is the runs with one value of the column `setting`."""

import itertools
import math
from pathlib import PurePath

import numpy as np
import pandas as pd

from grokking.config import Role, built_in, keys_with
from grokking.multirun import statistics

_FIRST = ["setup", "task", "op", "table", "branch", "intervention", "curriculum", "lr", "wd"]
_FILES = {"data_digest": "table", "branch_digest": "branch"}  # Files count by content, and are known by path.
_FIXED_BY_OP = ("p", "skip_zero", "tokens", "parity", "table")
_MEASURING = ("probe", "eval_every", "onset_floor")
_UNSAID = {"curriculum=none"}


def setting_columns(runs: pd.DataFrame) -> list[str]:
    """The columns of the identity, less the seed."""
    keys = set(keys_with(Role.IDENTITY)) - {"seed"}
    place = {name: i for i, name in enumerate(_FIRST)}
    columns = [column for column in runs if column.partition(".")[0] in keys]
    return sorted(columns, key=lambda column: place.get(_FILES.get(column) or column, len(place)))


def options(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each setting, with the options that vary among them, as a reader would know them."""
    first, found = _first_runs(runs), {}
    for column in setting_columns(first):
        name, values = column, first[column]
        if column in _FILES:
            name, values = _FILES[column], _file_names(first[_FILES[column]], values)
        elif column == "probe":
            values = values.map(lambda names: "+".join(sorted(names.split("+"))))
        elif column.endswith("._target_"):
            values = values.map(built_in.short_id, na_action="ignore")
        if values.nunique(dropna=False) > 1:
            found[name] = values
    return pd.DataFrame(found, index=first.index)


def _first_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """One for each setting. A task is known by its name and its options, not by `op` or as a table."""
    first = runs.drop_duplicates("setting").set_index("setting")
    if "task.path" in first:
        first["task.path"] = _file_names(first["task.path"], first.data_digest.where(first["task.path"].notna()))
    if "task._target_" in first:
        is_modular = first["task._target_"].isna()
        first["task"] = first.op.mask(is_modular, "modular")
        first[["op", "data_digest"]] = first[["op", "data_digest"]].where(is_modular, axis=0)
    return first.drop(columns="groups", errors="ignore")  # It is empty; the groups are in `groups.0.match` and so on.


def _file_names(paths: pd.Series, digests: pd.Series) -> pd.Series:
    """A name for each content: its path less the folders that all share, and its digest if the path has had several."""
    files = {
        digest: PurePath(path if isinstance(path, str) else "")
        for digest, path in zip(digests, paths, strict=True)
        if isinstance(digest, str)
    }
    levels = zip(*(path.parent.parts for path in files.values()), strict=False)
    shared = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names = pd.Series({digest: PurePath(*path.parts[shared:]).as_posix() for digest, path in files.items()})
    return digests.map(names.mask(names.duplicated(keep=False), [f"{n}@{d[:6]}" for d, n in names.items()]))


def axes(options: pd.DataFrame) -> list[str]:
    """A short list of the options that tells the rows apart. Precision is never left to be inferred."""
    chosen: list[str] = []
    groups = np.zeros(len(options), dtype=int)
    for column in options:
        finer = pd.factorize(groups * (len(options) + 1) + pd.factorize(options[column])[0] + 1)[0]
        if finer.max() > groups.max() or column == "precision":
            chosen.append(column)
            groups = finer
    return chosen


def named(options: pd.DataFrame) -> list[str]:
    """The axes, and what else may cause a difference between the rows without being implied by a name among them.

    A grid that moves the rate and the optimiser together must not read as one of the rate alone.
    """
    codes = pd.DataFrame({column: pd.factorize(options[column])[0] for column in options})

    def is_implied(column: str) -> bool:
        root = column.partition(".")[0]
        choices = ["setup", "task", *["op"] * (root in _FIXED_BY_OP), root, f"{root}._target_"]
        names = [name for name in choices if name in codes and name != column]
        return (codes.groupby(names)[column].nunique().max() if names else codes[column].nunique()) <= 1

    needed = axes(options)
    return [
        column for column in options if column in needed or not (column.startswith(_MEASURING) or is_implied(column))
    ]


def describe(options: pd.DataFrame) -> pd.Series:
    """Each row's values of the named options, as text, with the rows in the order of those values."""
    columns = named(options)
    ordered = options.sort_values(columns, key=lambda c: c.map(show) if c.dtype == object else c, na_position="first")
    words = (
        [f"{short(column)}={show(value)}" for column, value in zip(columns, row[1:], strict=True) if pd.notna(value)]
        for row in ordered[columns].itertuples()
    )
    return pd.Series([" ".join(w for w in row if w not in _UNSAID) or "default" for row in words], ordered.index)


def labelled(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs in order, with a `label` that is equal exactly where `setting` is."""
    first, varying = _first_runs(runs), options(runs)
    kind = "task" if first.op.isna().any() else "op"
    labels = describe(varying) if len(varying.columns) else f"{kind}=" + first[kind].astype(str)
    labels = labels.mask(first.stale, labels + " (stale)")
    labels = labels.mask(
        labels.duplicated(keep=False), labels + " #" + (labels.groupby(labels).cumcount() + 1).map(str)
    )
    order = np.lexsort((runs.seed, labels.index.get_indexer(runs.setting)))
    return runs.assign(label=runs.setting.map(labels)).iloc[order]


def for_curves(runs: pd.DataFrame) -> pd.DataFrame:
    """As `labelled`, with the untreated runs of a setting under a label of their own."""
    runs = labelled(runs)
    return runs.assign(label=runs.label.mask(runs.untreated, runs.label + " (untreated)"))


def show(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def short(column: str) -> str:
    return (
        column.removeprefix("intervention.")
        .removeprefix("probe.")
        .removeprefix("curriculum.")
        .removesuffix("._target_")
    )


def median_step(steps: pd.Series) -> float:
    return statistics.median(steps)
