"""Stage 1 of the Fourier study. Energies count bins, as the study's values imply."""

from collections.abc import Callable
from typing import Any

from grokking.multirun.report.studies import fourier_data as data
from grokking.multirun.report.studies.evidence import Evidence, Sample, every, listed
from grokking.multirun.report.studies.study import Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding

CLAIMS = Claims()


def _quantity(study: Study, name: str, p: Any = None) -> tuple[Sample, Sample]:
    """Ours, and its control."""
    rows = data.stage_1(study, "manifold", p, quantity=name, basis=["natural", "none"])
    return Sample.of(rows, "value"), Sample.of(rows, "control")


def _in_both_counts(judge: Callable[[str], tuple[str, Evidence, Control]]) -> Finding:
    """The study speaks of ten directions, which five modes have. So stage 1 may have counted those."""
    (ours, evidence, control), (merged, by_modes, _) = judge("_bins"), judge("")
    return Finding(f"{ours}; in modes, {merged}", evidence, control, our_reading=by_modes.holds is not False)


def _dim_energy(study: Study, least: float, p: Any = None) -> Finding:
    def judge(ending: str) -> tuple[str, Evidence, Control]:
        ours, sham = _quantity(study, f"dim_energy_against_any_direction{ending}", p)
        return f"{ours:.3f}", ours.at_least(least), Control(f"random direction: {sham:.3f}", sham.at_least(least))

    return _in_both_counts(judge)


@CLAIMS.add("The baseline of stage 1 groks late", "at about 55,000 steps", "stage1")
def baseline_is_slow(study: Study) -> Finding:
    """Its weight decay was chosen to give this number, so it is no test."""
    t95 = data.t95(study, setup=data.STAGE_1)
    return Finding(f"{t95:,.0f}", (t95 / data.PUBLISHED_1[59]).between(0.5, 2), comparable=False)


@CLAIMS.add("The diff-of-means lies in five Fourier modes", "93.7% of its energy", "stage1")
def dim_is_fourier(study: Study) -> Finding:
    """Its energy is at least 0.84, a tenth less. It is contradicted only if that fails in modes too. The control is
    any direction of the grokked stream, which is Fourier as well if the whole stream is."""
    return _dim_energy(study, 0.84)


@CLAIMS.add("The manifold distance falls as the model groks", "0.92 to 0.007, tightly correlated", "stage1")
def distance_falls(study: Study) -> Finding:
    """It ends at 0.1 or less, and its correlation with test accuracy is −0.5 or less. The site, after the MLP, is our
    choice, so this cannot be contradicted."""
    (start, _), (end, sham), (r, _) = (_quantity(study, f"distance_{x}_bins") for x in ("start", "end", "correlation"))
    ours = f"{start:.2f} to {end:.3f}; r = {r:.2f}; in modes, to {_quantity(study, 'distance_end')[0]:.3f}"
    bases = Control(f"random bases: {sham:.2f}", sham.at_most(0.1))
    return Finding(ours, every([end.at_most(0.1), r.at_most(-0.5)]), bases, our_reading=True)


@CLAIMS.add("The Fourier subspace is necessary", "97.3 points lost without it", "stage1")
def fourier_ablation(study: Study) -> Finding:
    """At least 90 points are lost. The control is a random subspace of the same rank."""
    ours, sham = _quantity(study, "fourier_ablation_loss")
    return Finding(f"{ours:.1f}", ours.at_least(90), Control(f"random subspace: {sham:.2f}", sham.at_least(90)))


@CLAIMS.add("The single DiM direction is not", "0.03 points lost", "stage1")
def dim_ablation(study: Study) -> Finding:
    """At most one point is lost."""
    ours, sham = _quantity(study, "dim_ablation_loss")
    return Finding(f"{ours:.2f}", ours.at_most(1), Control(f"random direction: {sham:.2f}"))


@CLAIMS.add("Adding the DiM to a memorised model's stream", "run, with no result stated", "stage1")
def activation_addition(study: Study) -> Finding:
    """There is nothing to compare with. Ours is the test accuracy gained at the best multiple, in points."""
    rows = data.stage_1(study, "activation_addition")
    before = Sample.of(rows[rows.multiple == 0], "test_acc")
    gains = {name: (Sample.of(some, "test_acc", "max") - before) / 0.01 for name, some in rows.groupby("direction")}
    sham = Control(listed({"random directions:": gains.pop("random")}, "+.1f"))
    return Finding(listed(gains, "+.1f"), gains["DiM"].at_least(1), sham, comparable=False)


@CLAIMS.add("At p = 113, the baseline groks sooner", "at about 35,400 steps", "p113")
def larger_prime(study: Study) -> Finding:
    """t95 is within a factor of two. Nothing was fitted at this modulus."""
    t95 = data.t95(study, setup=data.STAGE_1, p=113)
    return Finding(f"{t95:,.0f}", (t95 / data.PUBLISHED_1[113]).between(0.5, 2), our_reading=True)


@CLAIMS.add("At p = 113, the diff-of-means is Fourier too", "96.4% in its table, 64.4% in its text", "p113")
def larger_prime_dim(study: Study) -> Finding:
    """As at p = 59, with a margin of 0.54, a tenth under the lower figure."""
    return _dim_energy(study, 0.54, 113)
