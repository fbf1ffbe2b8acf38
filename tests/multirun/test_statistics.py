"""Events and cross-run statistics on hand-made curves."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from grokking.multirun import statistics
from grokking.storage import events
from grokking.storage.events import is_record


def history(**columns):
    return [
        dict(zip(columns, values, strict=True), step=100 * i)
        for i, values in enumerate(zip(*columns.values(), strict=True))
    ]


RUN = history(
    train_acc=[0, 0.5, 0.95, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1],
    test_acc=[0, 0, 0, 0.05, 0.9, 0.98, 0.5, 0.98, 0.99, 1, 1, 1, 1],
    defect=[2, 100, 1, 21, 30, 40, 50, 60, 70, 80, 90, 400, 9],
    train_loss=[5, 3, 1, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    weight_norm=[10, 5, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4],
)


def test_events():
    found = events.find_events(RUN, 0.98, 20)
    assert found == {
        "t_mem": 200,
        "t90": 400,
        "t95": 500,
        "t_stop": 900,
        "t_onset": 300,
        "t_held": 700,
        "t_collapse": 600,
        "t_alarm": None,
        "t_sign": 0,
    }
    assert events.find_events(RUN[:-1], 0.98, 20)["t_held"] is None


@pytest.mark.parametrize(
    ("defects", "onset"),
    [([1, 1, 1, 20, 21], 4), ([3, 3, 3, 30, 31], 4), ([0, 0, 21], 2), ([1, 99], None), ([1, 1, 1, 19], None)],
)
def test_onset_needs_both_thresholds(defects, onset):
    assert events.onset(list(enumerate(defects))) == onset


def test_several_operations_have_grokked_only_when_all_have():
    records = history(train_acc=[1] * 4, test_acc=[0.96] * 4, test_acc_worst=[0.92, 0.92, 0.92, 0.95])
    found = events.find_events(records, 0.95, 20)
    assert (found["t95"], found["t_stop"]) == (300, None)


def test_timing():
    expected = {"lead": 100, "lead_fraction": 0.25, "lead_mem": 200, "lead_loss": 100, "lead_norm": 300}
    expected |= {"growth": 200, "growth_before_t90": 50, "acc_at_onset": 0.05}
    assert expected.items() <= statistics.timing(RUN).items()
    assert math.isnan(statistics.timing(RUN[:4])["lead"])


@given(st.sampled_from([1, 10, 100]), st.integers(1, 20_000))
def test_thinning_places_an_event_within_one_percent(every, ticks):
    step = every * ticks
    placed = next(t for t in itertools.count(step, every) if is_record(t, every))
    assert placed - step <= 0.01 * step


def test_sign_test_counts_missing_leads_against():
    assert statistics.sign_test(pd.Series([1.0] * 12)) == 2**-12
    assert statistics.sign_test(pd.Series([5, 0, math.nan])) == 7 / 8


def test_power_law_and_its_null():
    t90 = pd.Series([300.0, 3000, 10_000, 30_000])
    fit = statistics.power_law(t90, pd.concat([-t90[:1], 0.1 * t90[1:] ** 1.2]))
    assert (*fit.exponent, fit.scale, fit.used, fit.dropped) == pytest.approx((1.2, 1.2, 1.2, 0.1, 3, 1))
    runs = pd.DataFrame({"t90": t90, "t_onset": 2000.0, "lead": t90 - 2000, "lr": 1 / t90})
    assert statistics.constant_onset_null(runs).exponent.value > 1.3
    resampled = statistics.exponent_over_rates(runs, np.random.default_rng(0))
    assert resampled.low <= resampled.value == statistics.constant_onset_null(runs).exponent.value <= resampled.high


def test_runs_that_never_grok_stay_in_the_median():
    assert statistics.median_step(pd.Series([100, 200, math.nan])) == (200, 100, math.inf)
    assert f"{statistics.median_step(pd.Series([100, math.nan, math.nan])):.0f}" == "not reached [100, not reached]"


@given(st.lists(st.integers(1, 9) | st.just(math.inf), min_size=1))
def test_the_median_is_the_usual_one_if_no_run_was_cut_short(steps):
    steps = np.array(steps, dtype=float)
    assert statistics.median(steps) == statistics.median(steps.clip(max=9), np.isinf(steps)) == np.median(steps)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1))
def test_censoring_agrees_with_scipy(runs):
    steps, censored = zip(*runs, strict=True)
    reached = stats.ecdf(stats.CensoredData.right_censored(steps, censored)).cdf
    ends = [min(reached.quantiles[reached.probabilities > half], default=math.inf) for half in (0.5 - 1e-9, 0.5 + 1e-9)]
    assert statistics.median(steps, censored) == statistics.median_step(steps, censored=censored).value == np.mean(ends)
    assert statistics.share_reached(steps, censored) == pytest.approx(reached.probabilities[-1])


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30))
def test_the_exact_interval_is_scipys(values):
    expected = stats.quantile_test(values).confidence_interval(0.95)
    assert statistics.median_interval(values, values) == (None if len(values) < 6 else tuple(expected))


def test_phase_points():
    points = statistics.phase_points(range(0, 4001, 100), t_mem=450, t90=3000)
    assert points == {"early": 200, "memorization": 400, "spike": 2500, "post-grok": 3500}
