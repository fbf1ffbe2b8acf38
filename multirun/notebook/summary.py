"""A row of numbers for each setting."""

import math

import pandas as pd
import scipy

from grokking.errors import UserError, nearest
from grokking.multirun import statistics
from grokking.multirun.report import settings
from grokking.multirun.report.outcomes import Outcomes
from grokking.multirun.report.sweep import Sweep, counted
from grokking.storage.events import EVENTS
from grokking.storage.results import Results

_USUAL = ("t_mem", "t90", "t95", "train_loss", "test_loss", "train_acc", "test_acc")


def summary(results: Results, columns: tuple[str, ...]) -> pd.DataFrame:
    if results.runs.empty:
        return pd.DataFrame()
    sweep = Sweep(results)
    runs, known = sweep.runs, [*EVENTS, *sweep.recorded]
    for name in (name for name in columns if name not in known):
        raise UserError(f"There is no column or event {name}. {nearest(name, known)}")
    has_events = "train_acc" in runs and runs.train_acc.notna().any()
    usual = [name for name in _USUAL if name in known and (has_events if name in EVENTS else runs[name].notna().any())]
    axes, rows = settings.named(sweep.options), {}
    for label, everyone in runs.groupby("label", sort=False):
        group, first = counted(everyone), everyone.iloc[0]
        row = {settings.short(axis): first[axis] for axis in axes} | {"setting": first.setting, "runs": len(group)}
        row |= {"left_out": len(everyone) - len(group), "budget": everyone.budget.max()}
        found = {name: _median(group, name) for name in columns or usual if len(group)}
        if has_events and len(group):
            stops = Outcomes.of(group, "t_stop")
            row["grokked"], found = int((~stops.never).sum()), {"share": _share(stops)} | found
        for name, estimate in found.items():
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
        rows[label] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def _median(runs: pd.DataFrame, column: str) -> statistics.Estimate:
    if column in EVENTS:
        found = Outcomes.of(runs, column)
        return statistics.median_step(found.steps, censored=found.censored)
    values = runs[column].dropna()
    return statistics.median_step(values) if len(values) else statistics.Estimate(math.nan)


def _share(found: Outcomes) -> statistics.Estimate:
    """With Clopper and Pearson's interval, in which a run that was cut short may have gone either way."""
    reached, unknown = int((~found.never).sum()), int((found.censored & (found.when < found.when.max())).sum())
    low, high = (scipy.stats.binomtest(k, len(found.when)).proportion_ci() for k in (reached, reached + unknown))
    return statistics.Estimate(found.share(), low.low, high.high)
