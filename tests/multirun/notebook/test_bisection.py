"""The search for a critical value, where each seed's is known."""

from math import inf

import pytest

import grokking
from grokking.errors import UserError
from grokking.multirun.notebook.bisection import bisect


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_brackets_each_seed_in_one_batch_a_round(sign, log):
    thresholds, batches = [0.05, 0.21, 0.32, 0.36, 0.41, 0.47, 0.52, 0.68, 2], []

    def test(trials):
        batches.append(trials)
        return [sign * value >= sign * thresholds[seed] for seed, value in trials]

    found = bisect(test, range(9), 0.1, 0.9, 8, log)
    assert [len(batch) for batch in batches] == [18] + [7] * 8
    assert (found.seeds.min(axis=1) <= thresholds).all() and (found.seeds.max(axis=1) >= thresholds).all()
    # Of nine values, the second and the eighth bound the median.
    assert [found.value, found.low, found.high] == pytest.approx([0.41, 0.21, 0.68], abs=0.006)
    assert found.low <= 0.21 and found.high >= 0.68


def test_whole_ends_end_at_neighbours_and_few_seeds_bound_nothing():
    found = bisect(lambda trials: [value >= 37 for _, value in trials], [0], 10, 100, 20, False)
    assert found.seeds.loc[0].tolist() == [36, 37] and (found.low, found.high) == (-inf, inf)
    with pytest.raises(UserError, match="Widen the range"):
        bisect(lambda trials: [False] * len(trials), [0], 10, 100, 4, False)


def test_its_brackets_are_those_of_stored_runs(tmp_path, no_figure):
    keys = {"p": 7, "model": "mlp", "steps": 20, "eval_every": 10, "batch_size": None, "probe": [], "logger": None}
    keys |= {"out": tmp_path, "hydra.launcher.workers": 0}
    found = grokking.critical("lr", 1e-6, 1e-2, log=True, rounds=1, event="t_mem", seed=[3, 5], **keys)
    reached = grokking.load(tmp_path).runs.set_index(["seed", "lr"]).t_mem.notna()
    assert sorted(reached.index) == [(seed, lr) for seed in (3, 5) for lr in (1e-6, 1e-4, 1e-2)]
    for seed, (fails, succeeds) in found.seeds.iterrows():
        assert reached[seed, succeeds] and not reached[seed, fails] and succeeds / fails == pytest.approx(100)
