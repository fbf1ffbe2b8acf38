"""Xu (2026) on the trajectory's subspace, and on where the commutators point."""

import numpy as np
import pandas as pd

from grokking.multirun.report.studies import geometry_data as data
from grokking.multirun.report.studies.evidence import Sample, complete, each, every, listed
from grokking.multirun.report.studies.study import GROKKING_OPS, PAPER_OPS, Study
from grokking.multirun.report.studies.verdicts import Claims, Control, Finding, control, note

CLAIMS = Claims()
_ROUNDS_TO_ONE = 0.9995


@CLAIMS.add("The grokking trajectory is nearly one-dimensional", "PC1 68 to 83%", "fast", "controls")
def rank_one(study: Study) -> Finding:
    """Mean PC1 is in that range. The control is runs that cannot grok, over the same first 3,200 steps; over the
    authors' far longer runs, those give 37 to 54%."""
    table = data.all_of(data.pca(study, GROKKING_OPS, 1))
    pc1 = Sample.of(table, "pc1")

    def cannot_grok() -> Control:
        other = Sample.of(data.pca(study, data.CANNOT_GROK, 1, "first 3200"), "pc1")
        removed = f"ours less the initial weights' decay: {Sample.of(table, 'pc1_without_decay'):.1f}"
        return Control(f"cannot grok: {other:.1f}; {removed}", other.at_least(68))

    return Finding(f"{pc1:.1f}", pc1.between(68, 83), control(cannot_grok))


@CLAIMS.add("PC1 exceeds a random walk's", "z of 5 to 20", "fast")
def above_null(study: Study) -> Finding:
    """The last layer's mean z is at least 5. It is specific if it also is against a walk with decay and momentum."""
    table = data.all_of(data.pca(study, GROKKING_OPS, 1).query("last"))
    z, decay = Sample.of(table, "z_walk"), Sample.of(table, "z_decay")
    nulls = (
        f"PC1 is {table.pc1.mean():.1f}%; a walk's is {table.null_walk.mean():.1f}%, or {table.null_decay.mean():.1f}%"
    )
    return Finding(f"z = {z:.0f}", z.at_least(5), Control(f"{nulls} with decay: z = {decay:.0f}", decay.at_most(5)))


@CLAIMS.add("The concentration rises during training", "rises", "fast")
def concentration_rises(study: Study) -> Finding:
    """From memorisation to the stop step, PC1 of the last layer's W_V gains at least a point on a random walk's,
    which falls as its window grows. It is specific if it also gains on a walk with decay and momentum."""
    runs = study.select(op=GROKKING_OPS, having="pca_expanding")
    table = data.with_layers(study.rows("pca_expanding", runs, "t_mem"))
    table = data.all_of(table.query("last and matrix == 'W_V' and step >= t_mem"))

    def gain(null: str) -> Sample:
        excess = (table.pc1 - table.get(null, np.nan)).groupby(table.run)
        return Sample.of(
            data.per_run(table.assign(gain=excess.transform("last") - excess.transform("first")), "gain"), "gain"
        )

    ours, decay = gain("null_walk"), gain("null_decay")
    return Finding(f"{ours:+.1f} points", ours.at_least(1), Control(f"with decay: {decay:+.1f}", decay.at_most(1)))


def _orthogonal(table: pd.DataFrame, over: str = "mean") -> Finding:
    runs = data.per_run(table.assign(sham=np.sqrt(1 - table.chance**2)), "rho", "sham")
    rho, sham = Sample.of(runs, "rho", over), Sample.of(runs, "sham", over)
    chance = Control(f"random basis: {sham:.6f}", sham.at_least(_ROUNDS_TO_ONE))
    return Finding(f"{rho:.6f}", rho.at_least(_ROUNDS_TO_ONE), chance, conceded=True)


@CLAIMS.add("Commutators are orthogonal to the trajectory basis", "ρ ≈ 1.000", "fast")
def invariance(study: Study) -> Finding:
    """ρ is at least 0.9995. The control is a random basis of the same size; the paper notes that ρ reflects the
    number of dimensions."""
    return _orthogonal(data.all_of(data.projection(study, "trajectory")))


@CLAIMS.add("They are in all 36 conditions", "ρ ≈ 1.000", "fast", "controls", "no_decay")
def invariance_everywhere(study: Study) -> Finding:
    """The same for the least ρ of a seed's six operations, with and without weight decay."""
    table = data.projection(study, "trajectory", PAPER_OPS, (1, 0))
    return _orthogonal(complete(table, "op", "wd", cells=12), "min")


def _memorised(table: pd.DataFrame) -> pd.DataFrame:
    """The snapshots of that phase. A run that has passed 30% by the time it memorises has its next one instead."""
    later = table[(table.phase == "pre-grok") & ~table.run.isin(table.run[table.phase == "memorization"])]
    first = later[later.step == later.groupby("run").step.transform("min")]
    return data.all_of(pd.concat([table[table.phase == "memorization"], first]))


def _excess(table: pd.DataFrame, least: float, remark: str = "") -> Finding:
    runs = data.per_run(table.assign(sham=table.chance_blocks / table.chance), "ratio", "sham")
    ratio, sham = Sample.of(runs, "ratio"), Sample.of(runs, "sham")
    blocks = Control(f"random basis in the same matrices: {sham:.2f}", sham.at_least(least))
    return Finding(f"{ratio:.2f}{remark}", ratio.at_least(least), blocks)


@CLAIMS.add("The trajectory basis holds more of the commutator than chance", "1.8 to 2.9 times", "fast")
def trajectory_excess(study: Study) -> Finding:
    """While the model has only memorised, the mean ratio of the four operations is at least 1.8."""
    return _excess(_memorised(data.projection(study, "trajectory")), 1.8)


@CLAIMS.add("So does the weight-SVD basis, which the authors' code uses there", "1.8 to 2.9 times", "fast")
def svd_excess(study: Study) -> Finding:
    """The same rule."""
    return _excess(_memorised(data.projection(study, "weight_svd")), 1.8)


@CLAIMS.add("That ratio stays above 1 during grokking", "consistently above 1", "fast")
def excess_lasts(study: Study) -> Finding:
    """From memorisation until test accuracy is 95%, it is at least 1.1."""
    table = data.projection(study, "weight_svd")
    after = note(lambda: f"{Sample.of(table[table.phase == 'post-grok'], 'ratio'):.2f}")
    return _excess(data.all_of(table[table.phase.isin(["memorization", "pre-grok"])]), 1.1, f"; afterwards {after}")


@CLAIMS.add("That ratio is stable in the size of the basis", "in the same range for 16 to 32 directions", "fast")
def excess_is_stable(study: Study) -> Finding:
    """While the model has only memorised, with 16 and with 32 directions it is within 25% of that with 24."""
    table = _memorised(data.analysed(study, "projection", GROKKING_OPS, 1, basis="weight_svd"))
    ratio = {n: Sample.of(data.per_run(rows, "ratio"), "ratio") for n, rows in each(table, "pairs", [2, 3, 4]).items()}
    shifts = {8 * pairs: ratio[pairs] / ratio[3] - 1 for pairs in (2, 4)}
    return Finding(listed(shifts, "+.0%"), every(shift.between(-0.25, 0.25) for shift in shifts.values()))


@CLAIMS.add("The trajectory is not aligned with the commutators", "ratio to chance about 1", "fast")
def not_aligned(study: Study) -> Finding:
    """The alignment ratio is between 0.5 and 2."""
    table = data.all_of(data.analysed(study, "commutators", GROKKING_OPS, 1))
    runs = data.per_run(table, "alignment_ratio", "alignment_null")
    ratio, signs = Sample.of(runs, "alignment_ratio"), Sample.of(runs, "alignment_null")
    return Finding(f"{ratio:.2f}", ratio.between(0.5, 2), Control(f"random signs: {signs:.2f}"))


@CLAIMS.add("Attention's weights hold much of the commutator", "0.28 to 0.78 in the authors' results", "fast")
def attention_fraction(study: Study) -> Finding:
    """The attention fraction is in that range. A vector of equal entries has 0.67."""
    runs = data.per_run(data.all_of(data.analysed(study, "commutators", GROKKING_OPS, 1)), "attention_fraction")
    fraction = Sample.of(runs, "attention_fraction")
    return Finding(f"{fraction:.2f}", fraction.between(0.28, 0.78))


@CLAIMS.add("Commutators are orthogonal in the slow regime too", "ρ ≈ 1.000", "long")
def slow_invariance(study: Study) -> Finding:
    """ρ is at least 0.9995."""
    return _orthogonal(study.rows("projection", study.select("slow", having="projection"), basis="trajectory"))


@CLAIMS.add("In the slow regime, alignment is at most chance", "at or below 1", "long")
def slow_alignment(study: Study) -> Finding:
    """The alignment ratio is at most 1.1."""
    table = study.rows("commutators", study.select("slow", having="commutators"))
    ratio = Sample.of(table, "alignment_ratio", "median")
    return Finding(f"{ratio:.2f}", ratio.at_most(1.1))


@CLAIMS.add("In the slow regime, PC1 is lower", "lower in the text; 85 to 94% in its figure", "long", "fast")
def slow_pc1(study: Study) -> Finding:
    """On addition, the last layer's mean PC1 is at least a point under the fast regime's."""
    slow = data.with_layers(study.rows("pca", study.select("slow", having="pca"), window="run")).query("last")
    pc1, fast = Sample.of(slow, "pc1"), Sample.of(data.pca(study, "add", 1).query("last"), "pc1")
    return Finding(f"{pc1:.1f}, against {fast:.1f}", (fast - pc1).at_least(1))


def _gain(before: pd.DataFrame, after: pd.DataFrame) -> Sample:
    """In points of training accuracy, which is perfect both before and after a run groks."""
    return (Sample.of(before, "train_acc_lost") - Sample.of(after, "train_acc_lost")) / 0.01


def _nearest(table: pd.DataFrame, step: float) -> pd.DataFrame:
    distance = (table.step - step).abs()
    return table[distance == distance.groupby(table.run).transform("min")]


def _more_robust(study: Study, damage: str) -> Finding:
    table = data.analysed(study, "robustness", GROKKING_OPS, 1, damage=damage)
    before, after = (
        data.at_last_step(_memorised(table)),
        data.all_of(data.at_last_step(table.query("phase == 'post-grok'"))),
    )
    gain = _gain(before, after)

    def cannot_grok() -> Control:
        others = data.analysed(study, "robustness", data.CANNOT_GROK, 1, damage=damage)
        theirs = _gain(*(_nearest(others, some.step.median()) for some in (before, after)))
        return Control(f"cannot grok, between the same steps: {theirs:+.1f}", theirs.at_least(1))

    return Finding(f"{gain:+.1f} points", gain.at_least(1), control(cannot_grok))


@CLAIMS.add("A grokked model bears quantisation better", "proposed, and not measured", "fast", "controls")
def bears_quantisation(study: Study) -> Finding:
    """On average over 2 to 5 bits, it loses at least a point less training accuracy than at its last memorised
    snapshot."""
    return _more_robust(study, "quantised")


@CLAIMS.add("It bears random perturbations better", "proposed, and not measured", "fast", "controls")
def bears_noise(study: Study) -> Finding:
    """The same, with each matrix moved by 10 to 80% of its norm."""
    return _more_robust(study, "noise")


@CLAIMS.add("It bears perturbations along its trajectory better", "proposed, and not measured", "fast", "controls")
def bears_moves(study: Study) -> Finding:
    """The same, with the attention matrices moved inside the trajectory basis."""
    return _more_robust(study, "trajectory")
