"""The alarm, the forecast and giving up."""

import math
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy

from grokking.errors import UserError
from grokking.multirun.execution import display, launcher
from grokking.multirun.plugins.compose import compose
from grokking.multirun.report import overview
from grokking.multirun.report.outcomes import Outcomes
from grokking.storage import early_warning, events, signs
from helpers import folder, merged, weights

# Its margin dips, and then rises from about step 40 on.
RISING = ["model=mlp", "p=17", "model.width=16", "model.hidden=64", "batch_size=null", "train_frac=0.7", "lr=0.03"]
RISING += ["wd=2", "steps=120"]


def recorded(margin, steps=4000, test_acc=lambda t: 0.01, train_acc=lambda t: float(t > 0), every=100):
    """As a run would write it, a record at a time."""
    history = []
    for t in range(0, steps + 1, every):
        history.append({"step": t, "train_acc": train_acc(t), "test_acc": test_acc(t), "margin": margin(t)})
        history[-1]["t95_forecast"] = early_warning.forecast(history, found := events.find_events(history, 0.98, 20))
    return history, found


def outlook(history):
    return early_warning.outlook(history, events.find_events(history, 0.98, 20))


def test_the_trend_is_that_of_a_line_through_each_window():
    steps = np.r_[0:2000:100, 2000:6000:200].astype(float)
    margins = np.random.default_rng(0).normal(steps / 4000, 0.1)
    found, clear = signs.trend(signs.Curves(steps, margins, np.ones_like(steps)), 1 / 2), set()
    for i in range(1, len(steps)):
        start = max(j for j in range(i) if steps[j] <= steps[i] / 2)
        line = scipy.stats.linregress(steps[start : i + 1], margins[start : i + 1])
        clear.add(counts := i - start < 4 or abs(line.slope) > 3 * line.stderr)
        assert found.rise[i] == pytest.approx(counts * line.slope * (steps[i] - steps[start]))
    assert clear == {True, False}


def test_a_line_is_followed_to_the_goal():
    history, found = recorded(lambda t: t / 1250 - 1.01, steps=3000)
    assert (found["t_sign"], found["t_alarm"]) == (300, 900)  # It rises by 0.16 from step 100; it passes −0.3.
    assert [step for _, step in events.curve(history, "t95_forecast")] == pytest.approx([5012] * 12, rel=5e-3)
    words = [outlook(history[: i + 1]) for i in (2, 3, 16)]
    assert words == ["no sign yet", "a faint sign", "should grok, too early to say when"]
    assert outlook(history) == "should grok near step 5,010 (4,010 to 9,040)"


def test_an_exponential_is_followed_to_the_goal():
    history, _ = recorded(lambda t: 3.3 * math.exp((t - 4000) / 1000) - 0.3, steps=3000)
    assert history[-1]["t95_forecast"] == pytest.approx(4000, abs=1)


@pytest.mark.parametrize(("top", "alarm"), [(1.7, None), (3, 200)])
def test_a_rise_during_memorisation_counts_only_beyond_what_memory_gives(top, alarm):
    _, found = recorded(lambda t: top * min(t / 300, 1), train_acc=lambda t: min(t / 300, 1))
    assert found["t_alarm"] == alarm and found["t_sign"] <= 200


@pytest.mark.parametrize(
    "margin",
    [
        lambda t: 0.9 * (t > 0),
        lambda t: {0: 0, 100: -0.9}.get(t, -0.3),
        lambda t: -t / 1000,
        lambda t: np.random.default_rng(t).normal(0.3, 0.02),
        lambda t: math.nan,
    ],
    ids=["swapped pairs", "the dip of memorising", "falling", "noise", "none"],
)
def test_what_is_no_sign(margin):
    history, found = recorded(margin, steps=8000, train_acc=lambda t: min(t / 200, 1))
    assert found["t_alarm"] is None and not events.curve(history, "t95_forecast") and outlook(history) == "no sign yet"


@pytest.mark.parametrize("margin", [lambda t: 0, lambda t: min(t / 1000 - 0.5, 1)])
def test_nothing_is_said_of_a_sign_beside_a_high_accuracy(margin):
    assert outlook(recorded(margin, test_acc=lambda t: 0.94)[0]) == ""


def test_the_forecast_is_withdrawn_and_ends_as_the_fact():
    history, found = recorded(lambda t: min(t / 1000 - 0.5, 1), test_acc=lambda t: float(t >= 3500))
    assert outlook(history[:31]) == "the sign has faded" and outlook(history) == ""
    assert [record["t95_forecast"] for record in history[35:]] == [3500] * 6
    # Later records and events change no forecast.
    np.testing.assert_equal(early_warning.renewed(history, found), history)


def test_a_run_without_margins_is_never_given_up():
    budgets = [events.Budget(5000, True, 0, 1000)]
    flat, blind = (recorded(lambda t, value=value: value)[1] for value in (0, math.nan))
    assert [events.last_step(budgets, found) for found in (flat, blind, {"t_stop": None})] == [1000, 5000, 5000]


def sweep(tmp_path, *overrides, out="runs"):
    arguments = merged(f"out={tmp_path / out}", "logger=none", "hydra.launcher.workers=0", *RISING, *overrides)
    return launcher.launch(compose(arguments)).results


def test_giving_up_spares_a_run_with_a_sign_and_can_be_undone(tmp_path, no_figure):
    both, columns = "op=add,random_labels", ["status", "steps", "t_alarm"]
    whole = sweep(tmp_path, both, out="whole")
    sign, other = (run.summary()["t_sign"] for run in whole.folders.values())
    assert sign <= (alarm := whole.runs.t_alarm[0]) < 95 and other > 95 and whole.metrics.t95_forecast.notna().any()

    cut = sweep(tmp_path, both, "give_up=95")
    assert cut.runs[["status", "steps"]].to_numpy().tolist() == [["stalled", 120], ["gave_up", 95]]
    assert folder(cut, "op == 'random_labels'").summary()["status"] == "gave_up"
    assert Outcomes.of(cut.runs, "t_stop").censored.all()
    assert overview.lines(cut).grokked.tolist() == ["0/1", "0/1, 1 given up"]
    assert sweep(tmp_path, both, "steps=95").runs.status.tolist() == ["stalled"] * 2

    again = sweep(tmp_path, both)
    pd.testing.assert_frame_equal(again.metrics, whole.metrics, check_exact=True)
    assert weights(again, "op != 'add'").equal(weights(whole, "op != 'add'"))
    # What is stored goes further, and each command still sees its own.
    pd.testing.assert_frame_equal(sweep(tmp_path, both, "give_up=95").runs[columns], cut.runs[columns])
    assert sweep(tmp_path, "op=add", f"give_up={sign}").runs.steps.item() == 120
    assert sweep(tmp_path, "op=add", f"give_up={sign - 1}").runs.status.item() == "gave_up"
    assert sweep(tmp_path, "op=add", f"steps={alarm - 1:.0f}").runs.t_alarm.isna().all()


def test_giving_up_needs_a_step(train):
    with pytest.raises(UserError, match="give_up"):
        train("give_up=true")


def test_the_progress_display_tells_of_the_warning(tmp_path, no_figure):
    arguments = [f"out={tmp_path}", "logger=none", "hydra.launcher.workers=0", *RISING]
    for steps, words in (20, r"no sign yet"), (140, r"should grok near step \d+ \(\d+ to \d+\)"):
        done = launcher.launch(compose(merged(*arguments, f"steps={steps}")))
        idle = SimpleNamespace(pool=SimpleNamespace(on_gpu=False))
        assert re.search(words, display._Gauge(done.jobs, idle)._look(done.jobs[0])[-1])
