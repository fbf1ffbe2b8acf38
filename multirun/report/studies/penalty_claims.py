"""Stages 2 to 4 of the Fourier study. Each published time is one run's, so the margin is a factor of two."""

import itertools
from typing import Any

import pandas as pd

from grokking.multirun.report.studies import fourier_data as data
from grokking.multirun.report.studies.evidence import Evidence, Sample, each, every, listed, never
from grokking.multirun.report.studies.study import ANY, Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding, control, note

CLAIMS = Claims()
_STALLS = data.BUDGET / 2
_DOSES = data.PUBLISHED_2["none"]
_STAGE_4_STEPS = 200_000


def _stalls(study: Study, method: str = "none", **conditions: Any) -> tuple[str, Evidence]:
    t95 = data.t95(study, method, **conditions)
    return f"{t95:,.0f}", t95.at_least(_STALLS)


@CLAIMS.add("The baseline of stage 2 stalls", "not within 55,000 steps", "baseline")
def baseline_stalls(study: Study) -> Finding:
    """It *stalls*: t95 is at least 27,500. This was not fitted, but it rests on our reading of the optimiser."""
    return Finding(*_stalls(study), our_reading=True)


@CLAIMS.add("The Fourier penalty groks early", "5,290, 2,156 and 1,416 at λ = 0.1, 1 and 10", "fourier")
def penalty_times(study: Study) -> Finding:
    """The weight decay was fitted to these numbers, so they are no test."""
    times = {lam: data.t95(study, "fourier", lam=lam) for lam in (0.1, 1, 10)}
    close = every((t95 / _DOSES[lam]).between(0.5, 2) for lam, t95 in times.items())
    return Finding(listed(times, ",.0f"), close, comparable=False)


@CLAIMS.add("So does a faint penalty", "9,361 at λ = 0.01", "fourier")
def faint_penalty(study: Study) -> Finding:
    """t95 is within a factor of two. This λ was not fitted."""
    t95 = data.t95(study, "fourier", lam=0.01)
    return Finding(f"{t95:,.0f}", (t95 / _DOSES[0.01]).between(0.5, 2), our_reading=True)


@CLAIMS.add("The penalty at λ = 10 is a large speed-up", "39 times", "fourier", "baseline")
def speed_up(study: Study) -> Finding:
    """The baseline's t95 is at least 19.4 times the penalty's. It is specific if the penalty in a random basis takes
    over twice as long. Tuned AdamW is a note: the study does not compare with it, and the penalty is not tuned."""
    t95 = data.t95(study, "fourier")
    ratio = data.t95(study) / t95

    def tuned() -> str:
        runs = study.tuned("fourier", lr=ANY, wd=ANY)
        return f"{data.steps_to_95(runs)}, held from {data.steps_to_95(runs, 't_held')} ({runs.best.iloc[0]})"

    def random_basis() -> Control:
        sham = data.t95(study, "fourier", basis="random")
        return Control(f"random basis: {sham:,.0f}; tuned AdamW: {note(tuned)}", (sham / t95).at_most(2))

    return Finding(f"{ratio:.0f}", ratio.at_least(19.4), control(random_basis))


@CLAIMS.add("A stronger penalty groks sooner", "at each of λ = 0.01, 0.1, 1 and 10", "fourier")
def dose(study: Study) -> Finding:
    """Each tenfold λ takes at least 10% off t95. The calibration fitted the scale of the times, and not their order."""
    times = {lam: data.t95(study, "fourier", lam=lam) for lam in data.LAMBDAS[1:]}
    falls = every((stronger / weaker).at_most(0.9) for weaker, stronger in itertools.pairwise(times.values()))
    return Finding(listed(times, ",.0f"), falls)


def _with_curriculum(study: Study, lam: float) -> Sample:
    return Sample.steps(data.stage_2(study, "relevant_first").query("lam == @lam"), "t95")


@CLAIMS.add("A curriculum alone is a speed-up", "4.4 times at best: 12,559 with relevant pairs first", "curricula")
def curriculum_alone(study: Study) -> Finding:
    """That curriculum's t95 is at most twice as late. The study only names its curricula, so the definition is ours."""
    t95 = _with_curriculum(study, 0)
    return Finding(f"{t95:,.0f}", t95.at_most(2 * data.PUBLISHED_2["relevant_first"][0]), our_reading=True)


@CLAIMS.add("A curriculum works against a strong penalty", "10,059, against 1,416", "curricula", "fourier")
def antagonism(study: Study) -> Finding:
    """Our first phase withholds half of the pairs for 10,000 steps, which forces this. So it is no test."""
    both, penalty = _with_curriculum(study, 10), data.t95(study, "fourier")
    return Finding(f"{both:,.0f}, against {penalty:,.0f}", (both / penalty).at_least(1.1), comparable=False)


@CLAIMS.add(
    "Together they are slower than the curriculum alone", "slower; its table has 10,059, against 12,559", "curricula"
)
def slower_than_either(study: Study) -> Finding:
    """With relevant pairs first, λ = 10 groks at least 10% later than λ = 0. The curriculum's definition is ours."""
    both, alone = _with_curriculum(study, 10), _with_curriculum(study, 0)
    return Finding(f"{both:,.0f}, against {alone:,.0f}", (both / alone).at_least(1.1), our_reading=True)


@CLAIMS.add("The natural-basis penalty does not help multiplication", "stalls", "mul")
def wrong_basis(study: Study) -> Finding:
    """It stalls. It is specific if the same penalty in the dlog basis does not."""

    def dlog() -> Control:
        text, too = _stalls(study, "fourier", op="mul", basis="dlog")
        return Control(f"dlog basis: {text}", too)

    return Finding(*_stalls(study, "fourier", op="mul"), control(dlog))


def _helps_mul(study: Study, t95: Sample, method: str, remark: str = "") -> Finding:
    """The study gives no strength for either method."""
    baseline = data.t95(study, op="mul")
    both = [t95.at_most(min(2 * data.PUBLISHED_3["mul"][method], data.BUDGET)), (t95 / baseline).at_most(0.9)]
    return Finding(f"{t95:,.0f}{remark}", every(both), Control(f"baseline: {baseline:,.0f}"), our_reading=True)


@CLAIMS.add("The spectral penalty helps multiplication", "23,217, where the baseline stalls", "spectral", "mul")
def spectral_helps(study: Study) -> Finding:
    """With the best of three λ on another seed, t95 is at most twice as late, and 10% sooner than the baseline's. The
    study gives neither the penalty's form nor its λ."""
    runs = study.tuned("fourier", "spectral", op="mul", lam=ANY)
    return _helps_mul(study, Sample.steps(runs, "t95"), "spectral", f" with {runs.best.iloc[0]}")


@CLAIMS.add("Grokfast helps multiplication", "41,688, where the baseline stalls", "mul")
def grokfast_helps(study: Study) -> Finding:
    """The same within the study's 55,000 steps, with Grokfast's own defaults. The study gives none."""
    return _helps_mul(study, data.t95(study, "grokfast", op="mul"), "grokfast")


@CLAIMS.add("Methods without the basis do not help addition", "spectral, SVD, online DiM and Grokfast stall", "methods")
def agnostic_methods(study: Study) -> Finding:
    """All four stall."""
    times = {method: data.t95(study, method) for method in data.METHODS[2:]}
    return Finding(listed(times, ",.0f"), every(t95.at_least(_STALLS) for t95 in times.values()), our_reading=True)


def _last_rank(study: Study, method: str) -> Sample:
    runs = data.select(study, method, having="effective_rank")
    return Sample.of(runs.assign(rank=study.last(runs, "effective_rank")), "rank")


@CLAIMS.add("On addition, the spectral penalty crushes the rank", "to 1", "methods")
def rank_is_crushed(study: Study) -> Finding:
    """The embeddings' effective rank ends at 1.5 or less. The penalty's strength is ours."""
    rank = _last_rank(study, "spectral")
    return Finding(f"{rank:.2f}", rank.at_most(1.5), our_reading=True)


@CLAIMS.add("The SVD penalty keeps the rank", "five directions", "methods")
def rank_is_kept(study: Study) -> Finding:
    """It ends within a factor of two of 5. The penalty's strength is ours."""
    rank = _last_rank(study, "svd")
    return Finding(f"{rank:.2f}", rank.between(2.5, 10), our_reading=True)


@CLAIMS.add(
    "Online DiM fails on every task", "stalls twice; 209 and 500, against 50 and 57", "methods", "mul", "fourier"
)
def online_dim_fails(study: Study) -> Finding:
    """It stalls on add and mul, and is not 10% sooner than the baseline on max or a > b. There its period is 10, so
    that it acts in time. The method's definition is ours."""
    hard, easy = data.TASKS[:2], data.TASKS[2:]
    times = {op: data.t95(study, "online_dim", op=op) for op in hard}
    times |= {op: data.t95(study, "online_dim", op=op, period=10) for op in easy}
    parts = [times[op].at_least(_STALLS) for op in hard]
    parts += [(times[op] / data.t95(study, op=op)).at_least(0.9) for op in easy]
    return Finding(listed(times, ",.0f"), every(parts), our_reading=True)


@CLAIMS.add("max and a > b generalise at once", "at steps 50 and 57", "fourier")
def trivial_tasks(study: Study) -> Finding:
    """The baseline's t95 is at most 500 on both."""
    times = {op: data.t95(study, op=op) for op in data.TASKS[2:]}
    return Finding(listed(times, ",.0f"), every(t95.at_most(500) for t95 in times.values()))


def _models(study: Study, *wanted: tuple[int, float]) -> list[pd.DataFrame]:
    """By layers and λ, the runs that grokked or had the study's 200,000 steps."""
    runs = data.stage_4(study)
    runs = runs[~runs.status.isin(("stalled", "gave_up")) | (runs.steps >= _STAGE_4_STEPS)]
    runs = runs.assign(accuracy=(runs.test_acc_add + runs.test_acc_mul) / 2)
    return [each(each(runs, "layers", [layers])[layers], "lam", [lam])[lam] for layers, lam in wanted]


@CLAIMS.add("With the dual penalty, one model does not learn both operations", "not within 200,000 steps", "long")
def two_operations(study: Study) -> Finding:
    """None of the study's three models reaches 95% on both."""
    models = _models(study, (1, 10), (2, 10), (2, 1))
    ours = f"{sum(runs.t95.count() for runs in models)}/{sum(map(len, models))} do"
    return Finding(ours, every(never(runs, "t95", _STAGE_4_STEPS) for runs in models))


@CLAIMS.add("Its embeddings concentrate in both bases", "77% in each", "long")
def dual_concentration(study: Study) -> Finding:
    """This number showed us that the study counts bins, so it is no test."""
    (runs,) = _models(study, (1, 10))
    energies = {"natural": Sample.of(runs, data.FINALS[2]), "dlog": Sample.of(runs, data.FINALS[3])}
    close = every(energy.between(0.67, 0.87) for energy in energies.values())
    return Finding(listed(energies, ".0%"), close, comparable=False)


@CLAIMS.add("A second layer raises its accuracy", "from 21% to 34% at λ = 10", "long")
def depth_helps(study: Study) -> Finding:
    """At λ = 10, the mean accuracy of the two operations gains at least 6 points, half as much."""
    one, two = (Sample.of(runs, "accuracy") for runs in _models(study, (1, 10), (2, 10)))
    return Finding(f"from {one:.0%} to {two:.0%}", (two - one).at_least(0.06))


@CLAIMS.add("Two layers learn multiplication first", "63%, against 33% on addition", "long")
def asymmetry(study: Study) -> Finding:
    """At λ = 1, multiplication ends at least 15 points ahead, half as much."""
    (runs,) = _models(study, (2, 1))
    add, mul = Sample.of(runs, "test_acc_add"), Sample.of(runs, "test_acc_mul")
    return Finding(f"{mul:.0%}, against {add:.0%}", (mul - add).at_least(0.15))


@CLAIMS.add("There λ = 1 beats λ = 10", "48%, against 34%", "long")
def weaker_is_better(study: Study) -> Finding:
    """With two layers, its mean accuracy is at least 7 points higher, half as much."""
    weak, strong = (Sample.of(runs, "accuracy") for runs in _models(study, (2, 1), (2, 10)))
    return Finding(f"{weak:.0%}, against {strong:.0%}", (weak - strong).at_least(0.07))
