"""The geometry paper's grids, as the tables that its figures and its claims both use."""

import math
from typing import Any

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import outcome
from grokking.multirun.report.studies.evidence import LOOKS, Sample, bounds, complete
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, OTHER_OPS, PAPER_OPS, MissingRunsError, Study

PUBLISHED_T90 = {"add": 2933, "sub": 3433, "mul": 2633, "x2_y2": 1867}
CANNOT_GROK = [*OTHER_OPS, "random_labels"]
LONG_ENOUGH = 7500  # The steps after which the paper says that a run does not grok.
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


def all_of(table: pd.DataFrame, ops: list[str] = GROKKING_OPS) -> pd.DataFrame:
    """The seeds that have every one of these operations."""
    return complete(table[table.op.isin(ops)], "op", cells=len(ops))


def per_run(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.groupby(["run", "seed", "op"], as_index=False)[list(columns)].median()


def well_seeded(runs: pd.DataFrame) -> pd.DataFrame:
    """Without the rates that are too slow to have had more than a few seeds, and then the seeds that lack a run."""
    seeds = runs.groupby(["op", "lr"]).seed.transform("nunique")
    runs = complete(runs[seeds >= min(LOOKS[0], seeds.max())], "op", "lr")
    if runs.lr.nunique() < 3:
        raise MissingRunsError
    return runs


def lead(runs: pd.DataFrame, over: str = "mean", relative: bool = False) -> Sample:
    """Of `timed` runs. Without an onset it is less than nothing, and without a t90 unknown."""
    earliest, latest = bounds(runs, "t_onset")
    unit = runs.t90 if relative else 1
    return Sample.bounded(runs, (runs.t90 - latest) / unit, (runs.t90 - earliest) / unit, over)


def delay(study: Study, intervention: str, op: str = "add", **conditions: Any) -> Sample:
    """Of the stop step, as a share of the same seed's baseline's."""
    runs = study.select(intervention=intervention, op=op, **conditions)
    return Sample.steps(runs, "t_stop") / Sample.steps(study.select(op=op), "t_stop") - 1


def defect_ratios(study: Study, runs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """At each step that both have, each run's defect over that of the `other` of its operation and seed."""
    ours, theirs = (study.curves(some)[["run", "op", "seed", "step", "defect"]].dropna() for some in (runs, others))
    both = ours.merge(theirs.rename(columns={"run": "other", "defect": "theirs"}), on=["op", "seed", "step"])
    return both.assign(ratio=(both.defect / both.theirs).replace(math.inf, math.nan))
