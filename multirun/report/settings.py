"""Settings: the groups of runs that differ in nothing but the seed."""

import math

import numpy as np
import pandas as pd

from grokking.storage.events import EVENTS

_OUTCOMES = {
    "run",
    "status",
    "steps",
    *EVENTS,
    "lead",
    "seconds",
    "setup_seconds",
    "setting",
    "label",
    "stale",
    "untreated",
}
# Keys that leave a run's numbers as they are, or that are repeated in the options of its parts.
_INERT = {"seed", "out", "device", "compile", "checkpoint_seconds", "on_stale", "probe_every", "table"}
_INERT |= {
    "data_digest",
    "branch_digest",
    "budget",
    "early_stop",
    "tail",
    "score_seeds",
    "fuse",
    "objective",
    "fail_fast",
}
_FIRST = ["setup", "op", "intervention", "curriculum", "lr", "wd", "lam"]


def setting_columns(runs: pd.DataFrame) -> list[str]:
    columns = [c for c in runs if c not in _OUTCOMES | _INERT and not c.startswith(("logger", "analysis"))]
    return sorted(columns, key=lambda c: _FIRST.index(c) if c in _FIRST else len(_FIRST))


def axes(runs: pd.DataFrame) -> list[str]:
    """A short list of columns that tells all the settings apart."""
    chosen: list[str] = []
    groups = np.zeros(len(runs), dtype=int)
    for column in setting_columns(runs):
        finer = pd.factorize(groups * (len(runs) + 1) + pd.factorize(runs[column])[0] + 1)[0]
        if len(runs) and finer.max() > groups.max():
            chosen.append(column)
            groups = finer
    return chosen


def show(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def short(column: str) -> str:
    return column.removeprefix("intervention.").removeprefix("probe.").removeprefix("curriculum.")


def labelled(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs in order, with a `label` that is equal exactly when two differ in the seed alone."""
    columns = axes(runs) or ["op"]
    mixed = {c for c in columns if runs[c].dtype == object}
    unsaid = {(c, "–") for c in columns} | {("curriculum", "none")}
    runs = runs.sort_values(
        [*columns, "seed"], key=lambda c: c.map(show) if c.name in mixed else c, na_position="first"
    )
    labels = [
        " ".join(
            f"{short(c)}={show(value)}" for c, value in zip(columns, row, strict=True) if (c, show(value)) not in unsaid
        )
        for row in runs[columns].itertuples(index=False)
    ]
    return runs.assign(label=[label or "default" for label in labels])


def median_step(steps: pd.Series) -> float:
    """Runs that never reached the event count as infinitely late."""
    return float(np.median(steps.fillna(np.inf)))


def overview(runs: pd.DataFrame) -> pd.DataFrame:
    """A line for each setting, as text."""

    def step(value: float) -> str:
        return f"{value:,.0f}" if math.isfinite(value) else "–"

    lines = []
    for label, group in labelled(runs).groupby("label", sort=False):
        odd = group.status[~group.status.isin(["grokked", "stalled"])].value_counts()
        lines.append(
            {
                "setting": label,
                "grokked": f"{group.t_stop.notna().sum()}/{len(group)}" + "".join(f", {n} {s}" for s, n in odd.items()),
                "t90": step(median_step(group.t90)),
                "t95": step(median_step(group.t95)),
                "onset": step(median_step(group.t_onset)),
                "lead": step(group.lead.median() if group.lead.notna().any() else math.nan),
            }
        )
    return pd.DataFrame(lines)
