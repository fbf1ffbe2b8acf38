"""The scoreboard, on made-up curves whose scores are known."""

import math
import runpy

import numpy as np
import pandas as pd
import pytest

import grokking
from grokking.errors import UserError
from grokking.multirun.planning.plan import plan
from grokking.multirun.plugins.compose import compose
from grokking.multirun.report import scoreboard
from grokking.multirun.scoreboard.corpus import Corpus
from grokking.multirun.scoreboard.scores import summarise
from helpers import ROOT

NEVER = math.nan


def corpus(ends, fold=lambda i: ("fit", "score")[i % 2], task=lambda i: "add", **columns):
    """A run for each t95, with a budget of 4,000. A column is a function of the step, t95 and the run's number."""
    runs, records = [], []
    columns = {"test_acc": lambda t, t95, i: float(t >= t95)} | columns
    for i, t95 in enumerate(ends):
        runs.append({"run": str(i), "fold": fold(i), "family": "one", "task": task(i), "seed": i, "t95": t95})
        runs[-1]["t_alarm"] = t95 / 4
        for t in range(0, 4001, 100):
            records.append({"run": str(i), "step": t} | {name: of(t, t95, i) for name, of in columns.items()})
    about = pd.DataFrame({"cost": 0.02, "labels": "no"}, index=list(columns))
    return Corpus(pd.DataFrame(runs).assign(lr=1e-3, wd=1.0, steps=4000, t_mem=200), pd.DataFrame(records), about)


def scores(of):
    return {each.signal.name: summarise(each.runs) | {"rules": each.rules} for each in scoreboard.scored(of)}


ENDS = [2000, 2000, 4000, 4000, NEVER, NEVER, NEVER, NEVER]


def test_a_perfect_signal_a_late_one_and_time_alone():
    found = scores(
        corpus(
            ENDS,
            early=lambda t, t95, i: float(t >= t95 / 2),
            falls=lambda t, t95, i: 5 - float(t >= t95 / 2),
            late=lambda t, t95, i: float(t >= 0.8 * t95),
            clock=lambda t, t95, i: t**2,
        )
    )
    expected = {"grok": 2, "warned": 2, "never": 2, "false_alarms": 0, "lead": 0.5}
    expected |= {"auroc 0.25": 0.5, "auroc 0.5": 1, "auroc 0.75": 1}
    assert expected.items() <= found["early"].items() and expected.items() <= found["falls"].items()
    assert (found["early"]["rules"], found["falls"]["rules"]) == (["it is over 0"], ["it is under 5"])
    assert (found["late"]["warned"], found["late"]["lead"]) == (0, pytest.approx(0.2))
    for name in "clock", "the step count", "test accuracy", "the time of memorisation":
        assert [found[name][key] for key in ("warned", "lead", "auroc 0.25", "auroc 0.75")] == [0, 0, 0.5, 0.5]


def test_the_threshold_allows_one_in_twenty_and_never_sees_the_scored_runs():
    levels = [*range(20), 50, 17.5, 18.5, 100, 18.5, 17.5]
    ends = [*[NEVER] * 20, 2000, NEVER, NEVER, NEVER, 2000, 2000]
    found = scores(corpus(ends, lambda i: "fit" if i <= 20 else "score", level=lambda t, t95, i: levels[i]))["level"]
    assert found["rules"] == ["it is over 18"]
    assert [found[key] for key in ("grok", "warned", "never", "false_alarms")] == [2, 1, 3, 2]
    assert found["auroc 0.5"] == pytest.approx((1.5 + 0.5) / 6)


def test_forecasts_count_until_test_accuracy_leaves_its_plateau():
    def ours(t, t95, i):
        return math.nan if not t >= t95 / 2 else t95 * (1.3 if t == t95 / 2 else 0.9 if t < 0.8 * t95 else 1)

    columns = {"margin": lambda t, t95, i: 0, "t95_forecast": ours}
    columns["test_acc"] = lambda t, t95, i: 0.3 + 0.1 * (t >= 0.8 * t95)
    columns["knows"] = lambda t, t95, i: t95
    columns["late_forecast"] = lambda t, t95, i: t95 if t >= 0.8 * t95 else 1e9 if not t else math.nan
    found = scores(corpus(ENDS, **columns))
    shipped = found["t_alarm and t95_forecast"]
    assert [shipped[key] for key in ("warned", "false_alarms", "lead", "first_error", "error")] == pytest.approx(
        [2, 0, 0.75, 0.3, 0.1]
    )
    assert found["late_forecast"]["error"] > 1e5 and found["the step count"]["error"] > 0.1
    missing = scores(corpus(ENDS, **columns | {"t95_forecast": lambda t, t95, i: t95 if t >= t95 else math.nan}))
    assert missing["t_alarm and t95_forecast"]["error"] == math.inf


def test_a_column_that_knows_t95_forecasts_it():
    found = scores(corpus(ENDS, knows=lambda t, t95, i: np.nan_to_num(t95)))
    assert found["knows"]["first_error"] == pytest.approx(0, abs=1e-9) == found["knows"]["error"]


def test_the_first_passage_law_is_exact_where_it_holds():
    def norm(t, t95, i):
        return 50 * math.exp(2 * 0.4 * 1e-3 * (np.nan_to_num(t95, nan=3000) - t))

    found = scores(corpus([1000, 1500, 2000, 3500, NEVER, NEVER], squared_norm=norm))
    assert found["first-passage law"]["error"] == pytest.approx(0, abs=1e-9)


def test_without_folds_tasks_are_held_out_or_else_seeds():
    tasks = corpus(ENDS, lambda i: None, lambda i: f"task {i // 2}")
    (fit, scored), (other, _) = tasks.splits()[0]
    assert not set(tasks.runs.task[fit]) & set(tasks.runs.task[scored]) and (other == scored).all()
    assert scores(tasks)["the step count"]["grok"] == 4
    assert corpus(ENDS, lambda i: None).splits()[1].startswith("The seeds")
    assert not scores(corpus([2000, 3000, 2500, NEVER], lambda i: None))
    with pytest.raises(UserError, match="fold=test must be fit or score"):
        corpus(ENDS, lambda i: ("fit", "test")[i % 2]).splits()


def test_a_column_of_your_own_in_stored_runs(invent, tmp_path):
    for op in "add", "sub":
        invent(op=op, t90=4000, mine=lambda t: float(t >= 2000))
    for op in "x3_xy", "random_labels":
        invent(op=op, t90=math.inf, mine=0)
    invent(op="x2_xy_y2", t90=math.inf, mine=1, status="gave_up")
    results = grokking.load(tmp_path)
    for run in results.folders.values():
        probe = {"columns": ["mine"], "seconds": 0.5 / len(run.records()), "held_out_labels": None}
        run.write_summary(run.summary() | {"probes": {"own": probe}})
    (board,) = scoreboard.scoreboards(Corpus.of(results))
    assert board.table.iloc[0].to_dict().items() >= {
        ("signal", "mine"),
        ("warned", "2/2, 100% [16, 100]"),
        ("false alarms", "0/2, 0% [0, 84]"),
        ("lead", "50%"),
        ("cost", "5.0%"),
        ("held-out labels", "not stated"),
    }
    assert board.table.set_index("signal")["held-out labels"]["test accuracy (baseline)"] == "yes"


def test_the_published_tables_follow_from_the_kept_records():
    page = (ROOT / "docs/early-warning.md").read_text()
    assert runpy.run_path(str(ROOT / "benchmarks/early_warning.py"))["redrawn"](page) == page


def test_the_kept_runs_are_those_of_the_experiments(tmp_path):
    kept = pd.read_csv(ROOT / "docs/early-warning/runs.csv")
    for fold, names in ("fit", "warning_fit,warning_fit_more,warning_fit_geometry"), ("score", "warning_score"):
        jobs = plan(compose([f"experiment={names}", f"out={tmp_path}", "logger=none"]).configs)
        assert {job.name: job.config.steps for job in jobs} == dict(kept[kept.fold == fold][["run", "budget"]].values)
