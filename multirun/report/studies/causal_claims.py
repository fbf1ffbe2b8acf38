"""Xu (2026) on projection and kicks. A delay is of the stop step, against the same seed's baseline."""

import itertools

from grokking.multirun.report.outcomes import span
from grokking.multirun.report.studies import geometry_data as data
from grokking.multirun.report.studies.evidence import Evidence, Sample, every, listed, never
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding, control, note

CLAIMS = Claims()
_MARGIN = 0.1  # A shift of less than this share of the time is no effect.
_AMPLITUDE = "intervention.kick.amplitude"


@CLAIMS.add("Suppressing the gradient outside the basis delays grokking", "by 20 to 25% at s = 0.75", "interventions")
def projection_delays(study: Study) -> Finding:
    """On addition, at s = 0.75, by at least 10%. Adam undoes a random basis, which scales the whole gradient alike.
    So the control suppresses the update, and the basis is specific if a random one in the same matrices then gives a
    stop step that differs by over 10%."""
    delay = data.delay(study, "project", strength=0.75)

    def on_the_update() -> Control:
        bases = ("trajectory", "random_blocks")
        ours, sham = (data.delay(study, "project", strength=0.75, basis=name, apply_to="update") for name in bases)
        alike = ((ours + 1) / (sham + 1) - 1).between(-_MARGIN, _MARGIN)
        return Control(f"on the update: {ours:+.0%}, and {sham:+.0%} with a random basis", alike)

    return Finding(f"{delay:+.0%}", delay.at_least(_MARGIN), control(on_the_update))


@CLAIMS.add("That delay has the published size", "20 to 25%", "interventions")
def projection_size(study: Study) -> Finding:
    """It is within a factor of two: between 10 and 50%."""
    delay = data.delay(study, "project", strength=0.75)
    return Finding(f"{delay:+.0%}", delay.between(0.1, 0.5))


@CLAIMS.add("The delay grows with the dose on all four operations", "monotone in s", "interventions", "dose")
def monotone_dose(study: Study) -> Finding:
    """On each, it never falls from s = 0.25 to 0.5 to 0.75, and ends at 10% or more."""
    parts, texts = [], []
    for op in GROKKING_OPS:
        delays = {s: data.delay(study, "project", op, strength=s) for s in (0.25, 0.5, 0.75)}
        parts += [(stronger - weaker).at_least(0) for weaker, stronger in itertools.pairwise(delays.values())]
        parts.append(delays[0.75].at_least(_MARGIN))
        texts.append(f"{op}: {listed(delays, '+.0%')}")
    return Finding(". ".join(texts), every(parts))


@CLAIMS.add("A random basis has no such effect", "under 50 steps", "interventions")
def random_projection(study: Study) -> Finding:
    """At s = 0.75 the stop step moves by at most 10%."""
    delay = data.delay(study, "project", strength=0.75, basis="random")
    return Finding(f"{delay:+.0%}", delay.between(-_MARGIN, _MARGIN))


@CLAIMS.add("Full suppression prevents grokking", "0 of 12 within 15,000 steps", "interventions")
def projection_blocks(study: Study) -> Finding:
    """Addition does not grok, in a run of at least 7,500 steps. The control is a random basis, with which the paper
    reports the same."""

    def blocked(basis: str) -> tuple[str, Evidence]:
        runs = study.select(intervention="project", strength=1, basis=basis)
        text = f"{runs.t_stop.count()}/{len(runs)} grok in {span(runs.steps)} steps"
        return f"{text}, training accuracy {study.last(runs, 'train_acc').median():.0%}", never(
            runs, "t_stop", data.LONG_ENOUGH
        )

    def random_basis() -> Control:
        text, too = blocked("random")
        return Control(f"random basis: {text}", too)

    return Finding(*blocked("trajectory"), control(random_basis), conceded=True)


def _kicked(study: Study, direction: str) -> dict[float, Sample]:
    amplitudes = sorted(set(study.select(intervention="kick", amplitude=ANY, direction=direction)[_AMPLITUDE]))
    return {alpha: data.delay(study, "kick", amplitude=alpha, direction=direction) for alpha in amplitudes}


@CLAIMS.add("Kicks along the commutator do not hasten grokking", "27 of 27 grok near step 3,200", "kicks")
def kicks(study: Study) -> Finding:
    """No amplitude brings the stop step forward by more than 10%."""
    delays = _kicked(study, "commutator")
    sham = Control(f"random kicks: {note(lambda: listed(_kicked(study, 'random'), '+.0%'))}")
    return Finding(listed(delays, "+.0%"), every(delay.at_least(-_MARGIN) for delay in delays.values()), sham)


@CLAIMS.add("Those kicks boost the defect", "assumed, and not measured", "kicks")
def kicks_boost(study: Study) -> Finding:
    """At amplitude 500, from the first kick to the baseline's t90, the defect is at least 10% over the baseline's.
    Otherwise the kicks do not test whether a higher defect is sufficient."""
    runs, baselines = study.select(intervention="kick", amplitude=500, having="defect"), data.timed(study, "add")
    table = data.defect_ratios(study, runs, baselines)
    table = table.merge(runs[["run", "intervention.kick.start"]]).merge(baselines[["seed", "t90"]])
    boost = Sample.of(table[table.step.between(table["intervention.kick.start"], table.t90)], "ratio", "median") - 1
    shift = Sample.steps(runs, "t_onset") - Sample.steps(baselines, "t_onset")
    return Finding(f"{boost:+.0%}; the onset moves by {shift:+,.0f}", boost.at_least(_MARGIN))
