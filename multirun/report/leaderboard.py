"""Methods ranked after equal tuning, from the records that `score_seeds` leaves."""

from collections.abc import Iterator

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report import settings
from grokking.multirun.report.figure import Figure
from grokking.multirun.report.plots import Dots, Lines
from grokking.multirun.report.studies.study import Study, outcome


def leaderboards(study: Study) -> Iterator[Figure]:
    for name, runs in study.scored.items():
        curves = study.curves(runs, "method")
        runs = runs.assign(top=runs.run.map(curves.groupby("run").test_acc.max()))
        methods = sorted(runs.groupby("method"), key=lambda m: (settings.median_step(m[1].t95), -m[1].top.mean()))
        table = pd.DataFrame([_line(method, group) for method, group in methods])
        caption = (
            f"Each method's best setting on the tuning seeds, scored on {runs.seed.nunique()} others with a budget of "
            f"{runs.budget.max():,} steps. Steps are medians with a 95% bootstrap interval. "
            "Seconds are those up to 95%, with evaluation and any search: of one core, or a run's share of a GPU."
        )
        if table["on the grid's edge"].any():
            caption += " Warning: where a best setting lies on the edge of its grid, a wider grid may do better."
        yield Figure(f"{name}-table", f"Leaderboard: {name}", caption, table=table)
        ranked = outcome(pd.concat([group for _, group in methods]), "t95").rename(columns={"when": "steps to 95%"})
        dots = Dots(ranked, "method", "steps to 95%", log="y")
        yield Figure(name, f"Steps to 95%: {name}", "A dot for each scoring seed, and a dash at the median.", [dots])
        lines = Lines(ranked[["run"]].merge(curves), "step", "test_acc", panel="method", log="x")
        yield Figure(f"{name}-curves", f"Test accuracy: {name}", "A line for each scoring seed.", [lines])


def _line(method: str, runs: pd.DataFrame) -> dict[str, str]:
    training = runs.seconds - runs.setup_seconds
    seconds = runs.setup_seconds + training * runs.t95 / runs.steps.clip(lower=1)
    return {
        "method": method,
        "steps to 95%": f"{statistics.median_step(runs.t95):,.0f}",
        "held for 500 steps from": f"{statistics.median_step(runs.t_held).value:,.0f}".replace("inf", "not shown"),
        "fell back under 90%": f"{runs.t_collapse.count()}/{runs.t95.count()}",
        "failures": f"{runs.t95.isna().sum()}/{len(runs)}",
        "seconds": f"{settings.median_step(seconds):.1f}".replace("inf", "–"),
        "best test accuracy": f"{runs.top.median():.1%}",
        "best setting": runs.best.iloc[0],
        "on the grid's edge": runs.edges.iloc[0],
        "tuning": runs.tuning.iloc[0],
    }
