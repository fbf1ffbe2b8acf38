"""The one estimator behind every verdict, where the answer is known."""

from math import inf

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grokking.multirun import statistics
from grokking.multirun.report.studies.evidence import LOOKS, RISK, Sample, every


def sample(low, high=None, seeds=None):
    table = pd.DataFrame({"low": low, "high": low if high is None else high})
    table = table.assign(seed=table.index if seeds is None else seeds, run=table.index.astype(str))
    return Sample.bounded(table, table.low, table.high)


def test_the_seed_is_the_unit():
    twelve_runs = sample([1.0] * 12, seeds=[0, 1, 2] * 4).at_least(0)
    assert (twelve_runs.p_for, twelve_runs.holds, twelve_runs.seeds, len(twelve_runs.runs)) == (1 / 8, None, 3, 12)


@pytest.mark.parametrize(("seeds", "dissent"), list(zip(LOOKS, [0, 2, 6], strict=True)))
def test_each_look_allows_so_many_seeds_to_dissent(seeds, dissent):
    holds = [sample([-1] * n + [1] * (seeds - n)).at_least(0).holds for n in (dissent, dissent + 1, seeds - dissent)]
    assert holds == [True, None, False]


def test_a_claim_at_its_margin_is_rarely_decided_wrongly_over_all_looks():
    draws = np.random.default_rng(0).standard_cauchy((400, LOOKS[-1]))
    wrong = [any(statistics.median_interval(row[:n], row[:n], RISK)[0] > 0 for n in LOOKS) for row in draws]
    assert 0 < np.mean(wrong) <= 0.05


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=6, max_size=14), st.integers(0, 9))
def test_a_claim_is_decided_just_when_the_interval_clears_its_margin(runs, margin):
    low, high = [step for step, _ in runs], [inf if censored else step for step, censored in runs]
    least, most = statistics.median_interval(low, high, RISK)
    assert least in low and most in high
    assert sample(low, high).at_least(margin).holds == (True if least >= margin else False if most < margin else None)


def test_arithmetic_pairs_the_seeds_and_keeps_the_bounds():
    baseline, fast = sample([100, 50, 70], [inf, 50, inf]), sample([10, 20, 30, 5], [10, inf, inf, 5])
    ratio, gap = baseline / fast, baseline - fast
    assert (list(ratio.low), list(ratio.high)) == ([10, 0, 0], [inf, 2.5, inf])
    assert (list(gap.low), list(gap.high)) == ([90, -inf, -inf], [inf, 30, inf])


def test_censored_seeds_stay_in_the_count():
    some = sample([10] * 6 + [20] * 7, [10] * 6 + [inf] * 7)
    assert f"{some:.0f}" == ">20 [10, ∞] (7/13 censored)"
    assert (some.at_most(30).holds, some.at_most(30).censored, some.at_least(5).holds) == (None, True, True)


@pytest.mark.parametrize(("seeds", "holds"), [(6, None), (8, False)])
def test_one_of_many_parts_needs_a_stronger_case_to_contradict(seeds, holds):
    assert every(sample([1] * seeds).at_least(margin) for margin in (0, 0, 0, 2)).holds is holds
