"""The geometry paper's grids, as the tables that its figures and its claims both use."""

import math
from typing import Any

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import Bounds, Outcomes, outcome, span
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, PAPER_OPS, MissingRunsError, Study

STRENGTH, BASIS = "intervention.project.strength", "intervention.project.basis"
WITH_CONTROL = [*PAPER_OPS, "random_labels"]


def by_op(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("op", key=lambda ops: ops.map(WITH_CONTROL.index), kind="stable")


def timed(study: Study, op: Any = GROKKING_OPS, **conditions: Any) -> pd.DataFrame:
    return by_op(study.timed(study.select(op=op, having="defect", **conditions)))


def analysed(study: Study, table: str, op: Any = PAPER_OPS, wd: Any = (1, 0), **equal: Any) -> pd.DataFrame:
    runs = study.select(op=op, wd=list(wd) if isinstance(wd, tuple) else wd, having=table)
    return by_op(study.rows(table, runs, **equal))


def pca(study: Study, op: Any = PAPER_OPS, wd: Any = (1, 0), window: str = "run") -> pd.DataFrame:
    return with_layers(analysed(study, "pca", op, wd, window=window))


def with_layers(table: pd.DataFrame) -> pd.DataFrame:
    """Splits `L1.W_Q` into `layer` and `matrix`, and marks the `last` layer."""
    layer = table.matrix.str.extract(r"L(\d+)")[0].astype(int)
    return table.assign(layer=layer, name=table.matrix, matrix=table.matrix.str[-3:], last=layer == layer.max())


def projection(study: Study, basis: str, op: Any = GROKKING_OPS, wd: Any = 1) -> pd.DataFrame:
    return analysed(study, "projection", op, wd, basis=basis, pairs=2 if basis == "trajectory" else 3)


def at_last_step(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.step == table.groupby("run").step.transform("max")]


def first_seed(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.seed == (42 if (table.seed == 42).any() else table.seed.min())]


def rates(study: Study, op: Any = PAPER_OPS) -> pd.DataFrame:
    runs = timed(study, op, lr=ANY)
    if runs.lr.nunique() < 2:
        raise MissingRunsError
    return runs


def phases(study: Study) -> pd.DataFrame:
    """The four points of each run's path through defect and alignment."""
    runs, parts = study.select(op=["add", "mul"], lr=ANY, having="alignment_ratio"), []
    curves = study.curves(runs).dropna(subset="alignment_ratio")
    for run in runs.itertuples():
        curve = curves[curves.run == run.run].set_index("step", drop=False)
        points = statistics.phase_points(list(curve.step), run.t_mem, run.t90)
        parts.append(curve.loc[list(points.values())].assign(phase=list(points)))
    return pd.concat(parts, ignore_index=True)


def intervened(study: Study, intervention: str, **conditions: Any) -> pd.DataFrame:
    """With the `outcome` `stop_step`, and that of the `baseline` of the same operation and seed."""
    runs = outcome(study.select(intervention=intervention, **conditions), "t_stop", "stop_step")
    baseline = outcome(study.select(op=GROKKING_OPS), "t_stop", "baseline")[["op", "seed", "baseline", "never"]]
    runs = runs.merge(baseline.rename(columns={"never": "baseline_never"}), on=["op", "seed"])
    if runs.empty:
        raise MissingRunsError
    return by_op(runs)


def mean_step(runs: pd.DataFrame, event: str) -> tuple[Bounds, str]:
    """The mean over seeds, also as text. A run that did not get there makes it a lower bound."""
    found = Outcomes.of(runs, event)
    mean = statistics.mean(found.when, runs.seed)
    if not found.never.any():
        return Bounds(mean.value, mean.value), f"{mean:,.0f}"
    text = f"not within {span(found.when)}" if found.never.all() else f">{mean.value:,.0f}{found.missed()}"
    return Bounds(mean.value, math.inf), text


def mean_delay(runs: pd.DataFrame) -> tuple[Bounds, str]:
    """Of `intervened` runs against their baselines, likewise. A baseline that did not grok makes it an upper bound."""
    mean, missed = statistics.mean(runs.stop_step - runs.baseline, runs.seed), Outcomes.read(runs, "stop_step").missed()
    if late := runs.baseline_never.sum():
        value = "unknown" if missed else f"under {mean.value:+,.0f}"
        text = f"{value} ({late}/{len(runs)} baselines not within {span(runs.baseline[runs.baseline_never])}{missed})"
    else:
        text = f"over {mean.value:+,.0f} ({missed.removeprefix(', ')})" if missed else f"{mean:+,.0f}"
    return Bounds(-math.inf if late else mean.value, math.inf if missed else mean.value), text


def mean_where_known(runs: pd.DataFrame, column: str, spec: str = ",.0f") -> str:
    """For a lead, which only runs with both of its events have."""
    known = runs[column].count()
    return f"{statistics.mean(runs[column], runs.seed):{spec}}" + f" in {known}/{len(runs)}" * int(known < len(runs))
