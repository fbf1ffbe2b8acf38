"""The geometry paper's grids, as the tables that its figures and its claims both use."""

from typing import Any

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, PAPER_OPS, MissingRunsError, Study, outcome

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
    """With the stop step as the outcome, and its `delay` against the baseline of the same operation and seed."""
    runs = outcome(study.select(intervention=intervention, **conditions), "t_stop")
    baseline = study.select(op=GROKKING_OPS)[["op", "seed", "t_stop"]].rename(columns={"t_stop": "baseline"})
    runs = runs.merge(baseline, on=["op", "seed"])
    if runs.empty:
        raise MissingRunsError
    return by_op(runs.assign(delay=runs.t_stop - runs.baseline, stop_step=runs.when))
