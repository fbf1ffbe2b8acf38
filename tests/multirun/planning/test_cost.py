"""The counted work, the choice to compile, and the time that is said to be left."""

import types

import pytest

from grokking.multirun.execution import display
from grokking.multirun.planning import cost, lengths, resources
from grokking.multirun.planning.plan import Planner
from grokking.multirun.plugins.compose import compose

SMALL = ["p=23", "model.width=32", "model.hidden=64", "batch_size=64", "probe=[]"]


def planned(*overrides, workers=2):
    planner = Planner()
    jobs = [planner.add(config) for config in compose(list(overrides)).configs]
    cost.choose_compiled(jobs, workers, on_gpu=False)
    return jobs


def test_the_work_of_a_perceptron_is_known():
    (job,) = planned("p=11", "model=mlp", "model.width=8", "model.hidden=32", "model.layers=1", "probe=[]")
    fixed, each = job.work
    assert (fixed.flops, each.flops) == (0, 2 * (16 * 32 + 32 * 11))


@pytest.mark.parametrize(
    ("overrides", "workers", "compiled"),
    [
        ([*SMALL, "steps=2500", "model.width=16,32"], 2, False),
        ([*SMALL, "steps=2500", "seed=range(8)", "train_frac=0.3,0.4,0.5"], 2, True),
        ([*SMALL, "steps=2500", "seed=range(24)"], 24, False),
        ([*SMALL, "steps=50000", "op=x3_xy"], 2, True),
        (["steps=200"], 2, False),
        ([], 2, True),
    ],
)
def test_a_model_is_compiled_if_its_runs_together_earn_that_back(overrides, workers, compiled):
    values = dict(override.split("=") for override in overrides)
    jobs = planned(*map("=".join, values.items()), workers=workers)
    assert {job.worth_compiling for job in jobs} == {compiled}


def test_a_long_run_shares_a_core_only_where_one_would_otherwise_idle():
    long, short = ([job] for job in planned("lr=1e-4,1e-2", "probe=[]"))
    assert resources.would_straggle([long, short, short], cores=2)
    assert not resources.would_straggle([long, long, short], cores=2)
    assert not resources.would_straggle([short], cores=2)


def test_the_time_left_follows_the_rate_that_is_seen_and_no_failed_run_shortens_it(tmp_path, monkeypatch):
    failed, job = jobs = planned(*SMALL, "steps=100000", "early_stop=false", "seed=0,1", f"out={tmp_path}")
    pool = types.SimpleNamespace(on_gpu=False, devices=["cpu"] * 2)
    gauge = display._Gauge(jobs, types.SimpleNamespace(pool=pool, finished=[], failed={failed: ""}))
    job.folder.path.mkdir()
    for steps in range(100, 10_001, 100):  # Compiling takes a minute, and then a step takes 18 ms.
        monkeypatch.setattr(display.time, "monotonic", lambda steps=steps: 60 + 0.018 * steps)
        job.folder.write_metrics([{"step": step, "test_acc": 0.0} for step in range(0, steps + 1, 100)])
        line = gauge.read()[1]
    minutes = int(line.rpartition("about ")[2].removesuffix(" min left"))
    assert minutes == pytest.approx(0.018 * 90_000 / 60, rel=0.25)
    monkeypatch.setattr(display.time, "monotonic", lambda: 1000)
    assert gauge.read()[1] == line  # A long gap between records is no sign of a slower rate.


def test_an_accelerated_sweep_is_announced_by_its_budget_and_says_so():
    plain, fast = (planned(*SMALL, "steps=90000", f"intervention={name}") for name in ("none", "grokfast"))
    likely, _, most = display.estimate(plain, 1, False).removeprefix("roughly ").partition(", or ")
    assert "groks" not in likely and display.estimate(fast, 1, False).startswith(f"roughly {most.split(',')[0]}")


def test_a_runs_length_is_learnt_from_its_nearest_kin():
    base = [*SMALL, "steps=90000", "tail=0"]
    first, sibling, slower, _ = fast = planned(*base, "intervention=grokfast", "wd=1,0.5", "seed=0,1")
    (other,), (fixed,) = planned(*base, "intervention=orthograd"), planned(*base, "early_stop=false")
    plain, hard = planned(*base, "op=add,x3_xy")
    jobs = [*fast, other, fixed, plain, hard]
    before, after = lengths.from_kin(jobs, {}), lengths.from_kin(jobs, {first: 350})
    assert [before[job] for job in (sibling, other, fixed, plain, hard)] == [None, None, 90_000, 3500, None]
    assert [after[job] for job in (sibling, slower, other, plain)] == [350, 700, None, 3500]
    assert lengths.from_kin(jobs, {first: 350, slower: 90_000})[fast[-1]] == 90_000
    assert lengths.from_kin(jobs, {plain: 1000})[hard] is None
    quick, never, waiting = planned(*base, "op=a+2*b,a+3*b,a+4*b")
    (brief,) = planned(*SMALL, "op=a+5*b", "steps=3000", "tail=0")
    found = lengths.from_kin([waiting, brief], {quick: 2000, never: 90_000})
    assert found == {waiting: (2000 + 90_000) / 2, brief: (2000 + 3000) / 2}
