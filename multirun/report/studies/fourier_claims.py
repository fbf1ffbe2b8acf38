"""The claims of the Fourier study. Its optimiser settings are not published, so these test our reading of it."""

import itertools
import math

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import Bounds, Outcomes
from grokking.multirun.report.studies.fourier_figures import CURRICULA, METHODS, stage_1, stage_2, stage_4, steps_to_95
from grokking.multirun.report.studies.study import MissingRunsError, Study
from grokking.multirun.report.studies.verdicts import Claims, Finding, at_most, below, every, opposite
from grokking.multirun.statistics import Estimate

CLAIMS = Claims()


def _quantity(study: Study, name: str) -> tuple[pd.DataFrame, Estimate, Estimate]:
    rows = stage_1(study, "manifold", quantity=name, basis=["natural", "none"])
    return rows, statistics.mean(rows.value, rows.seed), statistics.mean(rows.control, rows.seed)


def _median(runs: pd.DataFrame) -> Bounds:
    return Outcomes.of(runs, "t95").bounds()


def _no_help(study: Study, method: str, op: str = "add") -> Finding:
    """Whether a method fails to beat the baseline, which needs runs that last as long as the baseline took."""
    runs, baseline = study.select("fourier", method, op=op), study.select("fourier", op=op)
    baseline = baseline[baseline.seed.isin(runs.seed)]
    if baseline.empty:
        raise MissingRunsError
    ours, took = _median(runs), _median(baseline)
    both_stall = math.isinf(ours.high) and ours.low >= took.low
    holds = both_stall or at_most(took, ours)
    return Finding(runs, steps_to_95(runs), holds, f"baseline: {steps_to_95(baseline)}")


@CLAIMS.add("The baseline groks late", "at about 55,000 steps", "stage1")
def baseline_is_slow(study: Study) -> Finding:
    """The median t95 is at least half of that."""
    runs = study.select("fourier")
    return Finding(runs, steps_to_95(runs), at_most(27_500, _median(runs)))


@CLAIMS.add("The diff-of-means lies in five Fourier modes", "93.7% of its energy", "stage1")
def dim_is_fourier(study: Study) -> Finding:
    """Its energy is over 0.9. Artefact if that of a random direction of the grokked stream is."""
    rows, ours, control = _quantity(study, "dim_energy_against_any_direction")
    return Finding(rows, f"{ours:.3f}", ours.value > 0.9, f"random direction: {control:.3f}", control.value > 0.9)


@CLAIMS.add("The manifold distance falls as the model groks", "0.92 to 0.007, tightly correlated", "stage1")
def distance_falls(study: Study) -> Finding:
    """It ends under 0.05, and its correlation with test accuracy is below −0.7. Artefact if it ends as low in random
    bases."""
    (rows, start, _), (_, end, control), (_, r, _) = (
        _quantity(study, f"distance_{x}") for x in ("start", "end", "correlation")
    )
    ours = f"{start.value:.2f} to {end:.3f}; r = {r:.2f}"
    return Finding(
        rows, ours, end.value < 0.05 and r.value < -0.7, f"random bases: {control:.2f}", control.value < 0.05
    )


@CLAIMS.add("The Fourier subspace is necessary", "97.3 points lost without it", "stage1")
def fourier_ablation(study: Study) -> Finding:
    """Over 90 points are lost. Artefact if they are without a random subspace of the same rank."""
    rows, ours, control = _quantity(study, "fourier_ablation_loss")
    return Finding(rows, f"{ours:.1f}", ours.value > 90, f"random subspace: {control:.2f}", control.value > 90)


@CLAIMS.add("The single DiM direction is not", "0.03 points lost", "stage1")
def dim_ablation(study: Study) -> Finding:
    """Under 1 point is lost."""
    rows, ours, control = _quantity(study, "dim_ablation_loss")
    return Finding(rows, f"{ours:.2f}", ours.value < 1, f"random direction: {control:.2f}")


@CLAIMS.add("The Fourier penalty at λ = 10 groks early", "at step 1,416", "stage2")
def penalty_works(study: Study) -> Finding:
    """The median t95 is at most 1,416. Artefact if it is with the penalty in a random basis."""
    runs, sham = study.select("fourier", "fourier"), study.maybe("fourier", "fourier", basis="random")
    ours = f"{steps_to_95(runs)}; held from {steps_to_95(runs, 't_held')}"
    too = at_most(_median(sham), 1416) if len(sham) else None
    return Finding(runs, ours, at_most(_median(runs), 1416), f"random basis: {steps_to_95(sham)}", too)


@CLAIMS.add("That is a large speed-up", "39 times", "stage2,tuned_adamw")
def speed_up(study: Study) -> Finding:
    """The baseline's median t95 is at least 20 times the penalty's. Artefact if it is 20 times that of plain AdamW,
    with lr and wd tuned on other seeds."""
    runs, baseline, tuned = study.select("fourier", "fourier"), study.select("fourier"), study.tuned("fourier", "add")
    took, ours = _median(baseline), _median(runs)
    bound = "over " * math.isinf(took.high) + "under " * math.isinf(ours.high)
    ratio = "unknown" if bound == "over under " else f"{bound}{took.low / max(ours.low, 1):.0f} times"
    holds = at_most(ours.times(20), took)
    if tuned.empty:
        return Finding(runs, ratio, holds, control_too=None)
    control = f"tuned AdamW ({tuned.best.iloc[0]}): {steps_to_95(tuned)}, held from {steps_to_95(tuned, 't_held')}"
    return Finding(runs, ratio, holds, control, at_most(_median(tuned).times(20), took))


@CLAIMS.add("A stronger penalty groks sooner", "9,361, 5,290, 2,156, 1,416 for λ = 0.01 to 10", "stage2")
def dose(study: Study) -> Finding:
    """The median t95 falls with each of at least three values of λ."""
    runs = stage_2(study, "none").query("lam > 0")
    medians = [_median(group) for _, group in runs.groupby("lam")]
    ours = "; ".join(f"{steps_to_95(group)} at {lam:g}" for lam, group in runs.groupby("lam"))
    falls = every(below(stronger, weaker) for weaker, stronger in itertools.pairwise(medians))
    return Finding(runs, ours, falls if len(medians) >= 3 else None)


@CLAIMS.add("A curriculum works against a strong penalty", "10,055 to 15,246, against 1,416", "stage2")
def antagonism(study: Study) -> Finding:
    """At λ = 10, every curriculum's median t95 is later than with none."""
    runs = stage_2(study).query("lam == 10")
    groups = {name: runs[runs.curriculum == name] for name in CURRICULA}
    ours = "; ".join(f"{name} {steps_to_95(groups[name])}" for name in CURRICULA[1:])
    complete = all(map(len, groups.values()))
    holds = every(below(_median(groups["none"]), _median(groups[name])) for name in CURRICULA[1:]) if complete else None
    return Finding(runs, ours, holds, f"none: {steps_to_95(groups['none'])}")


@CLAIMS.add("The natural-basis penalty does not help multiplication", "stalls", "stage2,stage3")
def wrong_basis(study: Study) -> Finding:
    """It groks no sooner than the baseline on the same seeds, and ran at least as long as that took."""
    found = _no_help(study, "fourier", "mul")
    found.control += f"; dlog basis: {steps_to_95(study.maybe('fourier', 'fourier', op='mul', basis='dlog'))}"
    return found


@CLAIMS.add("The spectral penalty helps multiplication", "23,217, where the baseline stalls", "stage3")
def spectral_helps(study: Study) -> Finding:
    """It groks sooner than the baseline on the same seeds."""
    found = _no_help(study, "spectral", "mul")
    found.holds = opposite(found.holds)
    return found


@CLAIMS.add("Methods without the basis do not help addition", "spectral, SVD, online DiM and Grokfast stall", "stage3")
def agnostic_methods(study: Study) -> Finding:
    """None of those that were run groks sooner than the baseline on the same seeds. It replicates only if all four
    ran at least as long as that took."""
    found = {m: _no_help(study, m) for m in METHODS[2:] if len(study.maybe("fourier", m))}
    if not found:
        raise MissingRunsError
    holds = every(found[method].holds if method in found else None for method in METHODS[2:])
    ours = "; ".join(f"{method} {finding.ours}" for method, finding in found.items())
    return Finding(pd.concat([f.runs for f in found.values()]), ours, holds, next(iter(found.values())).control)


@CLAIMS.add("max and a > b generalise at once", "at steps 50 and 57", "stage3")
def trivial_tasks(study: Study) -> Finding:
    """The baseline's median t95 is under 500 on both."""
    runs = study.select("fourier", op=["max", "greater"])
    ours = "; ".join(f"{op} {steps_to_95(group)}" for op, group in runs.groupby("op"))
    quick = every(below(_median(group), 500) for _, group in runs.groupby("op"))
    return Finding(runs, ours, quick if runs.op.nunique() == 2 else None)


@CLAIMS.add("With the dual penalty, one model does not learn both operations", "not within 200,000 steps", "stage4")
def two_operations(study: Study) -> Finding:
    """No run reaches 95% on both, and all ran for 200,000 steps."""
    runs = stage_4(study).query("lam > 0")
    if runs.empty:
        raise MissingRunsError
    return Finding(runs, steps_to_95(runs), False if runs.t95.count() else (runs.steps.min() >= 200_000) or None)
