"""Methods ranked after equal tuning, from the records that `score_seeds` leaves."""

import dataclasses
import math
from collections.abc import Iterator

import pandas as pd

from grokking.multirun.report.figure import Figure
from grokking.multirun.report.outcomes import Outcomes, outcome, remarks, span
from grokking.multirun.report.plots import Dots, Lines, Plot
from grokking.multirun.report.studies.evidence import Sample
from grokking.multirun.report.studies.study import Study
from grokking.storage.events import HOLD_STEPS


def leaderboards(study: Study) -> Iterator[Figure]:
    for name, scored in study.scored.items():
        if scored.precision.nunique() > 1:
            scored = scored.assign(method=scored.method + " (" + scored.precision + ")")
        runs, title = scored[~scored.stale & ~scored.untreated], f"Leaderboard: {name}"
        left_out = "".join(
            f" Left out as {reason}: {', '.join(f'{n} of {method}' for method, n in counts.items())}."
            for reason in ("stale", "untreated")
            if len(counts := scored.method[scored[reason]].value_counts())
        )
        if runs.empty:
            yield Figure(f"{name}-table", title, left_out, table=scored[["method"]].drop_duplicates())
            continue
        curves = study.curves(runs, "method")
        runs = runs.assign(top=runs.run.map(curves.groupby("run").test_acc.max()))
        methods = sorted(runs.groupby("method"), key=lambda method: _rank(method[1]))
        table = pd.DataFrame([_line(method, group) for method, group in methods])
        caption = (
            f"Each method's best setting on the tuning seeds, scored on {runs.seed.nunique()} others with a budget of "
            f"{span(runs.budget)} steps, and ranked by the held crossing. Tuning and stopping read test accuracy. "
            "Steps are medians, from six seeds on with an exact interval of at least 96.7%; >N is not within N steps. "
            "A run fell back if its test accuracy went from 95% to under 90%, or ended under grok_acc. "
            "Seconds are those up to 95%, with evaluation and any search: of one core, or a run's share of a GPU."
        )
        if table["on the grid's edge"].any():
            caption += " Warning: where a best setting lies on the edge of its grid, a wider grid may do better."
        yield Figure(f"{name}-table", title, caption + left_out, table=table)
        ranked = pd.concat([group for _, group in methods])
        events = {"t_held": "held for 500 steps from", "t95": "steps to 95%"}
        dots: list[Plot] = [Dots(outcome(ranked, event, y), "method", y, log="y") for event, y in events.items()]
        caption = "A dot for each scoring seed, and a dash at the median."
        for plot, ending in zip(dots, ("-held", ""), strict=True):
            yield Figure(name + ending, f"{plot.y.capitalize()}: {name}", caption, [plot])
        lines = Lines(ranked[["run"]].merge(curves), "step", "test_acc", panel="method", log="x", same_x=True)
        yield Figure(f"{name}-curves", f"Test accuracy: {name}", "A line for each scoring seed.", [lines])


def _rank(runs: pd.DataFrame) -> tuple[float, ...]:
    """Among methods that never hold, by the first crossing, and then by the best accuracy."""
    return Outcomes.of(runs, "t_held").median(), Outcomes.of(runs, "t95").median(), -runs.top.mean()


def _line(method: str, runs: pd.DataFrame) -> dict[str, str]:
    t95, unheld = Outcomes.of(runs, "t95"), runs.t_held.isna()
    # A run that ended within 500 steps of a crossing might have held it.
    earliest = runs.t_held.fillna((runs.steps - HOLD_STEPS).clip(lower=0))
    held = Sample.bounded(runs, earliest, runs.t_held.mask(unheld, math.inf))
    each = runs.setup_seconds + (runs.seconds - runs.setup_seconds) * t95.when / runs.steps.clip(lower=1)
    seconds = dataclasses.replace(t95, when=each.to_numpy(dtype=float)).median()
    given_up = (runs.status == "gave_up").to_numpy()
    return {
        "method": method,
        "held for 500 steps from": f"{held:,.0f}",
        "steps to 95%": f"{Sample.steps(runs, 't95'):,.0f}",
        "fell back": f"{runs.fell_back.sum()}/{(runs.t95.notna() | runs.t_stop.notna()).sum()}",
        "failures": f"{(t95.never & ~given_up).sum()}/{len(runs)}" + remarks({"given up": given_up.sum()}),
        "seconds": f"{seconds:.1f}" if math.isfinite(seconds) else "–",
        "best test accuracy": f"{runs.top.median():.1%}",
        "best setting": runs.best.iloc[0],
        "on the grid's edge": runs.edges.iloc[0],
        "tuning": runs.tuning.iloc[0],
    }
