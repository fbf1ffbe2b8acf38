"""What the page says of a sweep in words and tables: what was run, its terms, its settings and its runs."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from grokking.config import built_in
from grokking.multirun.report import overview, settings
from grokking.multirun.report.outcomes import Outcomes, span
from grokking.multirun.report.sweep import Sweep, as_key
from grokking.storage import cells as typed

_MAIN = ["setup", "task", "op", "table", "p", "train_frac", "train_size", "split", "model._target_", "model.width"]
_NEXT = ["model.layers", "optimizer._target_", "lr", "wd", "batch_size", "intervention", "curriculum", "schedule"]
_MOST_KEYS, _MOST_VALUES = 6, 12
_TAKEN = ("seed", "status", "steps", "seconds", "budget", "runs")  # Names that a key's short one must not have.
_STATUSES = {
    "stalled": "It used up its budget without grokking.",
    "finished": "It used up its budget, and has no accuracy by which to grok.",
    "gave_up": "It was cut short at give_up, for it showed no sign of grokking.",
    "diverged": "Its loss was no longer finite.",
    "failed": "It raised an error.",
    "interrupted": "It was stopped, and its command goes on from there.",
    "running": "It was still training.",
}


class Table(NamedTuple):
    """Text. The reader can filter by each of the `keys`."""

    cells: pd.DataFrame
    keys: list[str]
    caption: str = ""


def summary(sweep: Sweep) -> str:
    runs = sweep.runs
    statuses = ", ".join(f"{count:,} {status}" for status, count in runs.status.value_counts().items())
    text = f"{_counted(len(runs), 'run')} in {_counted(runs.setting.nunique(), 'setting')}: {statuses}. "
    text += f"They took {runs.steps.sum():,} steps and {_duration(runs.seconds.sum())} of computing in all"
    days = sorted({begun[:10] for each in sweep.results.readings.values() if (begun := each.summary.get("begun"))})
    return text + (
        f", and began {'on' if len(days) == 1 else 'from'} {' to '.join(days[:: len(days) - 1 or 1])}." if days else "."
    )


def failures(sweep: Sweep) -> list[str]:
    """The commonest errors, by their first lines."""
    failed = sweep.runs.run[sweep.runs.status == "failed"]
    errors = Counter(str(sweep.results.readings[run].summary.get("error") or "").partition("\n")[0] for run in failed)
    return [f"{_counted(n, 'run')} failed{f': {error}' if error else '.'}" for error, n in errors.most_common(3)]


def facts(sweep: Sweep) -> dict[str, list[str]]:
    runs = sweep.runs
    swept = [f"{settings.short(key)}={_listed(as_key(runs[key])[0].values)}" for key in sweep.keys]
    same = [key for key in (*_MAIN, *_NEXT) if key in runs and runs[key].nunique(dropna=False) == 1]
    same = [key for key in same if "task._target_" not in runs or key != "train_frac"]  # Its data may come split.
    values = {key: settings.show(runs[key].iloc[0]) for key in same}
    values |= {
        key: built_in.short_id(value).removeprefix(f"{typed.MODULE}.")
        for key, value in values.items()
        if key.endswith("_target_")
    }
    if "task._target_" in runs and runs["task._target_"].notna().all() and "op" in values:
        values = {"task" if key == "op" else key: value for key, value in values.items() if key != "task"}
    fixed = [f"{settings.short(key)}={value}" for key, value in values.items() if value not in ("–", "none")]
    seeds = _listed(as_key(runs.seed)[0].values)
    found = {"Swept": swept, "Seeds": [seeds], "Fixed": fixed, "Budget": [f"{span(runs.budget)} steps"]}
    return {name: words for name, words in found.items() if words}


def terms(sweep: Sweep, columns: Iterable[str]) -> dict[str, str]:
    """Those that the page uses, given its tables' columns."""
    runs, used = sweep.runs, {*columns, "setting", "budget"}

    def level(key: str) -> str:
        return f"{100 * runs[key].iloc[0]:g}%" if runs[key].nunique() == 1 else key

    found = {
        "setting": "The runs that differ only in their seed.",
        "budget": "The steps that a run was allowed. >N means not within N steps.",
        "t_mem": f"The first recorded step with training accuracy of {level('thresholds.t_mem')}.",
        "t90": f"The first with test accuracy of {level('thresholds.t90')}.",
        "t95": f"The first with test accuracy of {level('thresholds.t95')}: the time to grok.",
        "grokked": f"Test accuracy held grok_acc for three records in a row. grok_acc is {_percents(runs.grok_acc)}.",
        "t95 range": "From the earliest seed to the latest.",
        "onset": "The step at which the commutator defect rose: how much the order of two batches' updates matters.",
        "lead": "t90 less the onset.",
        "seconds": "Of one core, or a run's share of a GPU.",
    }
    statuses = {name: meaning for name, meaning in _STATUSES.items() if (runs.status == name).any()}
    return {name: meaning for name, meaning in found.items() if name in used} | statuses


def settings_table(sweep: Sweep, lines: pd.DataFrame) -> Table:
    """Its index is the settings' labels."""
    cells, caption = overview.telling(lines)
    cells = cells.set_index("setting")
    keys = _key_columns(sweep, sweep.runs.drop_duplicates("label").set_index("label", drop=False).loc[cells.index])
    return Table(pd.concat([keys, cells], axis=1), list(keys), caption + overview.levels(sweep.runs))


def runs_table(sweep: Sweep) -> Table:
    """Its index is the runs' names. A column that is empty for all is left out."""
    runs = sweep.runs.set_index("run", drop=False)
    cells = _key_columns(sweep, runs).assign(seed=runs.seed.map(str))
    cells["status"] = runs.status.mask(runs.untreated, runs.status + ", untreated")
    keys, cells["steps"] = list(cells), runs.steps.map("{:,}".format)
    for event in ("t_mem", "t90", "t95") if "test_acc" in sweep.measured else ():
        found = Outcomes.of(runs, event)
        cells[event] = [f"{'>' * bool(never)}{when:,.0f}" for when, never in zip(found.when, found.never, strict=True)]
        cells[event] = cells[event].mask(found.never & (runs.status == "failed"))
    for column in (name for name in ("train_acc", "test_acc", "train_loss", "test_loss") if name in sweep.measured):
        cells[column] = runs[column].map("{:.3f}".format if column.endswith("acc") else "{:.3g}".format, "ignore")
    cells["seconds"] = runs.seconds.map("{:,.1f}".format, "ignore")
    return Table(cells.dropna(axis=1, how="all").fillna("–"), keys, "Accuracies and losses are the last.")


def _key_columns(sweep: Sweep, runs: pd.DataFrame) -> pd.DataFrame:
    """A column for each swept key where those are few and tell the settings apart, and else the label."""
    is_enough = len(sweep.options.drop_duplicates(sweep.keys or None)) == len(sweep.options) and not runs.stale.any()
    if not (0 < len(sweep.keys) <= _MOST_KEYS and is_enough):
        return runs.label.to_frame("setting")
    names = [settings.short(key) for key in sweep.keys]
    names = names if len({*names, *_TAKEN}) == len(names) + len(_TAKEN) else sweep.keys
    return pd.DataFrame({name: runs[key].map(settings.show) for name, key in zip(names, sweep.keys, strict=True)})


def _percents(values: pd.Series) -> str:
    return " or ".join(f"{100 * value:g}%" for value in sorted(values.unique()))


def _listed(values: list[str]) -> str:
    if len(values) <= _MOST_VALUES:
        return ", ".join(values)
    return f"{', '.join(values[:3])}, …, {values[-1]} ({len(values):,} values)"


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
