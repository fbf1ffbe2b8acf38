"""Xu (2026) on the learning rate. A law over rates is fitted to each seed's runs of addition."""

import itertools

import numpy as np
import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import span
from grokking.multirun.report.studies import geometry_data as data
from grokking.multirun.report.studies.evidence import Evidence, Sample, bounds, each, every, listed
from grokking.multirun.report.studies.study import GROKKING_OPS, OTHER_OPS, MissingRunsError, Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding

CLAIMS = Claims()


def _addition(study: Study) -> pd.DataFrame:
    return data.well_seeded(data.rates(study, "add"))


def _with_constant_onset(runs: pd.DataFrame) -> pd.DataFrame:
    """As if the onset knew nothing of the rate, and came at the seed's median step in every run."""
    onset = runs.groupby("seed").t_onset.transform("median")
    return runs.assign(t_onset=onset, lead=runs.t90 - onset)


def _exponent(runs: pd.DataFrame) -> Sample:
    slopes = {seed: statistics.power_law(some.t90, some.lead).exponent.value for seed, some in runs.groupby("seed")}
    return Sample.bounded(runs, runs.seed.map(slopes), runs.seed.map(slopes))


@CLAIMS.add("The lead grows faster than t90", "α = 1.27 ± 0.03", "lr")
def power_law(study: Study) -> Finding:
    """α is at least 1.1, over the rates with a positive lead, as in the paper. A seed with fewer than three counts as
    unknown. The control gives every rate the same onset."""
    runs = _addition(study)
    alpha, null = _exponent(runs), _exponent(_with_constant_onset(runs))
    used, resampled = runs[runs.lead > 0], statistics.exponent_over_rates(runs, np.random.default_rng(0))
    ours = f"α = {alpha:.2f}, from {len(used)}/{len(runs)} runs at {used.lr.nunique()} rates"
    ours += f"; pooled, and resampling the rates, {resampled:.2f}"
    return Finding(ours, alpha.at_least(1.1), Control(f"constant onset: α = {null:.2f}", null.at_least(1.1)))


@CLAIMS.add("The warning comes relatively earlier at lower rates", "24% at 3e-3 to 95% at 3e-5", "lr")
def lead_fraction(study: Study) -> Finding:
    """Up to lr 3e-3, the lead fraction never rises with the rate, and falls by at least 35 points in all. The control
    gives every rate the same onset."""
    runs = data.well_seeded(_addition(study).query("lr <= 3e-3"))

    def falls(some: pd.DataFrame) -> tuple[str, Evidence]:
        fractions = {lr: data.lead(group, relative=True) for lr, group in some.groupby("lr")}
        ordered = list(fractions.values())
        steps = [(slower - faster).at_least(0) for slower, faster in itertools.pairwise(ordered)]
        return listed(fractions, ".0%"), every([*steps, (ordered[0] - ordered[-1]).at_least(0.35)])

    text, too = falls(_with_constant_onset(runs))
    return Finding(*falls(runs), Control(f"constant onset: {text}", too))


@CLAIMS.add("At the lowest rate, the onset comes almost at once", "t90 136,000; lead fraction 95%", "long")
def lowest_rate(study: Study) -> Finding:
    """On addition at lr 3e-5, the lead fraction is at least 90%."""
    runs = data.timed(study, "add", lr=3e-5)
    fraction = data.lead(runs, relative=True)
    return Finding(f"t90 {Sample.steps(runs, 't90'):,.0f}; {fraction:.0%}", fraction.at_least(0.9))


@CLAIMS.add("The onset is necessary for grokking", "necessary; concurrent from lr 3e-3 on", "high_rates")
def onset_is_necessary(study: Study) -> Finding:
    """At lr 1e-2, all four operations of a seed have an onset no later than 100 steps after t90."""
    runs = data.all_of(data.timed(study, lr=1e-2))
    least, done = data.lead(runs, "min"), runs[runs.t90.notna()]
    ours = f"least lead {least:,.0f}; {done.t_onset.isna().sum()}/{len(done)} runs reach 90% and never have an onset"
    return Finding(ours, least.at_least(-100))


@CLAIMS.add("The time to grok goes as 1 / lr", "exponent about −1", "lr")
def inverse_rate(study: Study) -> Finding:
    """The least-squares exponent of t90 in lr is between −1.25 and −0.75. A run that does not get there bounds it."""
    runs = _addition(study)
    x = np.log(runs.lr) - np.log(runs.lr).mean()
    weight = x / (x**2).groupby(runs.seed).transform("sum")
    terms = pd.concat([weight * np.log(side.clip(lower=1)) for side in bounds(runs, "t90")], axis=1)
    exponent = Sample.bounded(runs, terms.min(axis=1), terms.max(axis=1), "sum")
    return Finding(f"{exponent:.2f}, over {runs.lr.nunique()} rates", exponent.between(-1.25, -0.75))


@CLAIMS.add(
    "Which operations grok does not depend on the rate", "the same four at six rates", "high_rates", "fast", "controls"
)
def same_boundary(study: Study) -> Finding:
    """At three or more rates, the four operations reach 90% and the other two do not. A run that does not must have
    lasted 5 / lr steps."""
    runs = data.rates(study)
    runs = data.well_seeded(runs[runs.groupby("lr").op.transform("nunique") == len(GROKKING_OPS + OTHER_OPS)])
    agrees, known = runs.t90.notna() == runs.op.isin(GROKKING_OPS), runs.t90.notna() | (runs.steps * runs.lr >= 5)
    ours = f"{(known & ~agrees).sum()}/{len(runs)} runs go against it, at {runs.lr.nunique()} rates"
    evidence = Sample.bounded(runs, agrees & known, agrees | ~known, "min").at_least(1)
    return Finding(f"{ours} and in {span(runs.steps)} steps", evidence)


@CLAIMS.add("The greatest defect is larger at low rates", "10,000, against 20 to 60", "lr")
def greatest_defect(study: Study) -> Finding:
    """At lr 1e-4 it is at least 10 times that at lr 1e-2."""
    runs = each(data.rates(study, "add"), "lr", [1e-4, 1e-2])
    peaks = {lr: Sample.of(some, "defect_max") for lr, some in runs.items()}
    return Finding(listed(peaks, ",.0f"), (peaks[1e-4] / peaks[1e-2]).at_least(10))


def _by_rate(study: Study, column: str, rates: list[float], phase: str | None = None) -> dict[float, Sample]:
    points = data.phases(study).query("op == 'add' and phase != 'early'")
    if (points := points[points.phase == phase] if phase else points).empty:
        raise MissingRunsError
    return {lr: Sample.of(some, column) for lr, some in each(points, "lr", rates).items()}


@CLAIMS.add(
    "Low rates are overdamped and high rates underdamped", "alignment under 0.86 at 1e-4, over 1.4 at 1e-2", "lr"
)
def damping(study: Study) -> Finding:
    """The mean alignment ratio over the phases is at most 0.9 at lr 1e-4, and at least 1.1 at lr 1e-2. It is in its
    control if the rate also moves the ratio of a step with random signs by as much, a factor of 1.2."""
    ratio, signs = (_by_rate(study, column, [1e-4, 1e-2]) for column in ("alignment_ratio", "alignment_null"))
    null = Control(f"random signs: {listed(signs, '.2f')}", (signs[1e-2] / signs[1e-4]).at_least(1.2))
    return Finding(listed(ratio, ".2f"), every([ratio[1e-4].at_most(0.9), ratio[1e-2].at_least(1.1)]), null)


@CLAIMS.add("The rate between them is critically damped", "intermediate alignment at 1e-3", "lr")
def critical_damping(study: Study) -> Finding:
    """That ratio rises by at least 10% from lr 1e-4 to 1e-3, and again to 1e-2."""
    ratio = _by_rate(study, "alignment_ratio", [1e-4, 1e-3, 1e-2])
    return Finding(listed(ratio, ".2f"), every((b / a).at_least(1.1) for a, b in itertools.pairwise(ratio.values())))


@CLAIMS.add("In the phase portrait, low rates grok from a high defect and low alignment", "Figure 13", "lr")
def phase_portrait(study: Study) -> Finding:
    """At 0.85·t90, lr 1e-4 has at least twice the defect of lr 1e-2, and at most 90% of its alignment."""
    defect, ratio = (_by_rate(study, column, [1e-4, 1e-2], "spike") for column in ("defect", "alignment_ratio"))
    both = [(defect[1e-4] / defect[1e-2]).at_least(2), (ratio[1e-4] / ratio[1e-2]).at_most(0.9)]
    return Finding(f"defect {listed(defect, ',.1f')}; alignment {listed(ratio, '.2f')}", every(both))
