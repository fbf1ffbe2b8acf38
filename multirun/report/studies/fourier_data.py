"""The Fourier study's grids and published values, as the tables that its figures and its claims both use."""

from typing import Any

import numpy as np
import pandas as pd

from grokking.multirun.report.outcomes import Outcomes, remarks
from grokking.multirun.report.studies.evidence import Sample
from grokking.multirun.report.studies.study import ANY, MissingRunsError, Study

STAGE_1 = "fourier_stage1"
CURRICULA = ["none", "frequency_ordered", "relevant_first", "small_p"]
METHODS = ["none", "fourier", "spectral", "svd", "online_dim", "grokfast"]
TASKS = ["add", "mul", "max", "greater"]
LAMBDAS = [0, 0.01, 0.1, 1, 10]
BUDGET, STALLED = 55_000, "stalled"
# Steps to 95%: by p; by curriculum and λ; and by task and method. None was not run.
PUBLISHED_1 = {59: 55_000, 113: 35_400}
PUBLISHED_2: dict[str, dict[float, Any]] = {
    "none": dict(zip(LAMBDAS, [STALLED, 9361, 5290, 2156, 1416], strict=True)),
    "frequency_ordered": dict(zip(LAMBDAS, [29819, 10117, 10094, 10050, 10055], strict=True)),
    "relevant_first": dict(zip(LAMBDAS, [12559, 12811, 11027, 15546, 10059], strict=True)),
    "small_p": dict(zip(LAMBDAS, [37963, 35930, 15852, 15658, 15246], strict=True)),
}
PUBLISHED_3: dict[str, dict[str, Any]] = {
    "add": dict(zip(METHODS, [STALLED, 1416, STALLED, STALLED, STALLED, STALLED], strict=True)),
    "mul": dict(zip(METHODS, [STALLED, STALLED, 23217, None, STALLED, 41688], strict=True)),
    "max": dict(zip(METHODS, [50, 52, 52, None, 209, 2092], strict=True)),
    "greater": dict(zip(METHODS, [57, 60, 59, None, 500, 66], strict=True)),
}
FINALS = ["test_acc_add", "test_acc_mul", "fourier_energy_bins", "fourier_energy_bins_dlog"]
PUBLISHED_4 = {  # By layers and λ.
    (1, 0): [0.011, 0.047, 0.158, 0.138],
    (1, 10): [0.257, 0.159, 0.776, 0.768],
    (2, 10): [0.35, 0.32, 0.776, 0.762],
    (2, 1): [0.33, 0.63, 0.71, 0.73],
}
CALIBRATION_SEEDS = range(1000, 1010)  # They also tune, and never judge.


def fresh(runs: pd.DataFrame) -> pd.DataFrame:
    if (runs := runs[~runs.seed.isin(CALIBRATION_SEEDS)]).empty:
        raise MissingRunsError
    return runs


def select(study: Study, *arguments: Any, setup: str = "fourier", **conditions: Any) -> pd.DataFrame:
    """As `Study.select`, without the seeds on which the set-ups were fitted."""
    return fresh(study.select(setup, *arguments, **conditions))


def t95(study: Study, *arguments: Any, **conditions: Any) -> Sample:
    return Sample.steps(select(study, *arguments, **conditions), "t95")


def stage_1(study: Study, table: str, p: Any = None, **equal: object) -> pd.DataFrame:
    runs = select(study, setup=STAGE_1, having=table, **({} if p is None else {"p": p}))
    return study.rows(table, runs, "p", **equal)


def stage_2(study: Study, curriculum: str | list[str] = CURRICULA) -> pd.DataFrame:
    """A run with no penalty counts as λ = 0. A small-p run's steps include the small model's."""
    runs = select(study, ["fourier", "none"], curriculum, lam=ANY).sort_values("steps", ascending=False, kind="stable")
    before = runs.get("curriculum.small_p.steps", pd.Series(0, index=runs.index)).fillna(0)
    runs = runs.assign(lam=runs.lam.fillna(0), **{c: runs[c] + before for c in ("t95", "t_held", "steps", "budget")})
    return runs.drop_duplicates(["curriculum", "lam", "seed"])


def stage_4(study: Study) -> pd.DataFrame:
    runs = select(study, ["none", "dual"], setup="multi_op", lam=ANY, layers=ANY, having=FINALS[-1])
    finals = {name: study.last(runs, name) for name in FINALS}
    return runs.assign(lam=runs.lam.fillna(0), layers=runs["model.layers"].astype(int), **finals)


def steps_to_95(runs: pd.DataFrame, event: str = "t95") -> str:
    if runs.empty:
        return "not run"
    return f"{Sample.steps(runs, event):,.0f}" + remarks({"fell back": runs.fell_back.sum() * (event == "t95")})


def calibration(study: Study) -> pd.DataFrame:
    """The calibration's runs, each with the `published` time that it aims at."""
    runs = study.select("fourier", "fourier", wd=ANY, lam=[0.1, 1, 10])
    if (runs := runs[runs.seed.isin(CALIBRATION_SEEDS)]).empty:
        raise MissingRunsError
    return runs.assign(published=runs.lam.map(PUBLISHED_2["none"]))


def fitted_decay(runs: pd.DataFrame) -> float:
    """The decay at which log(median t95 / published) is zero on average over λ, or NaN if the runs cannot tell.

    That is fitted by least squares, with one slope in log wd, to the cells that have all the seeds and a median.
    """
    groups = runs.groupby(["lam", "wd", "published"])
    medians = [(*key, Outcomes.of(cell, "t95").median()) for key, cell in groups if len(cell) == groups.size().max()]
    cells = pd.DataFrame(medians, columns=["lam", "wd", "published", "t95"], dtype=float).query("t95 < inf")
    design = np.column_stack([np.log(cells.wd), pd.get_dummies(cells.lam)])
    if cells.empty or np.linalg.matrix_rank(design) < design.shape[1]:
        return np.nan
    slope, *intercepts = np.linalg.lstsq(design, np.log(cells.t95 / cells.published))[0]
    return float(np.exp(-np.mean(intercepts) / slope))
