"""The claims of Xu (2026). Intervals are 95%, over seeds."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import Outcomes, outcome, remarks, span
from grokking.multirun.report.studies import geometry_data as data
from grokking.multirun.report.studies.geometry_figures import PUBLISHED_T90
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, OTHER_OPS, MissingRunsError, Study
from grokking.multirun.report.studies.verdicts import Claims, Finding, at_most, between, every
from grokking.multirun.statistics import Estimate

CLAIMS = Claims()
_CANNOT_GROK = [*OTHER_OPS, "random_labels"]
_LONG_ENOUGH = 7500  # The steps after which the paper says that a run does not grok.


def _mean(table: pd.DataFrame, column: str) -> Estimate:
    return statistics.mean(table[column], table.seed)


def _control(get: Callable[[], tuple[str, bool | None]]) -> tuple[str, bool | None]:
    try:
        return get()
    except MissingRunsError:
        return "", None


def _per_run(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table.groupby(["run", "seed"], as_index=False)[list(columns)].median()


def _by_rate(runs: pd.DataFrame, column: str, spec: str) -> tuple[pd.Series, str]:
    means = runs.groupby("lr")[column].mean().dropna()
    return means, ", ".join(f"{value:{spec}} at {lr:g}" for lr, value in means.items())


@CLAIMS.add("Four operations grok at lr 1e-3", "mean t90 2,933, 3,433, 2,633, 1,867", "time")
def four_grok(study: Study) -> Finding:
    """Every run groks, and each operation's mean t90 is within 15%. A run fails to grok if it has had 7,500 steps."""
    runs = data.by_op(study.select(op=GROKKING_OPS))
    means = {op: data.mean_step(group, "t90") for op, group in runs.groupby("op", sort=False)}
    close = [between(0.85 * PUBLISHED_T90[op], mean, 1.15 * PUBLISHED_T90[op]) for op, (mean, _) in means.items()]
    grok = [False if steps >= _LONG_ENOUGH else None for steps in outcome(runs, "t_stop").query("never").when]
    ours = "; ".join(f"{op} {text}" for op, (_, text) in means.items()) + remarks({"fell back": runs.fell_back.sum()})
    return Finding(runs, ours, every(close + grok) if len(means) == 4 else None)


@CLAIMS.add("Two operations do not grok", "none within 7,500 steps", "time")
def two_do_not(study: Study) -> Finding:
    """No run groks, and each operation has a run of at least 7,500 steps."""
    runs = study.select(op=OTHER_OPS)
    enough = (runs.groupby("op").steps.max() >= _LONG_ENOUGH).sum() == 2
    ours = f"{runs.t_stop.count()}/{len(runs)} grok, in {span(runs.steps)} steps"
    return Finding(runs, ours, False if runs.t_stop.count() else enough or None)


@CLAIMS.add("The grokking trajectory is nearly one-dimensional", "PC1 68 to 83%", "pca,controls")
def rank_one(study: Study) -> Finding:
    """Mean PC1 is in that range. Artefact if runs that cannot grok reach 68% over the first 3,200 steps."""
    table = data.pca(study, GROKKING_OPS, 1)
    pc1 = _mean(table, "pc1")

    def control() -> tuple[str, bool]:
        other = _mean(data.pca(study, _CANNOT_GROK, 1, "first 3200"), "pc1")
        removed = _mean(table, "pc1_without_decay")
        return f"cannot grok: {other:.1f}%; ours less the initial weights' decay: {removed:.1f}%", other.value >= 68

    return Finding(table, f"{pc1:.1f}%", 68 <= pc1.value <= 83, *_control(control))


@CLAIMS.add("PC1 exceeds a random walk's", "z of 5 to 20", "pca,controls")
def above_null(study: Study) -> Finding:
    """The last layer's mean z is over 5. Artefact if it is for runs that cannot grok, over the first 3,200 steps."""
    table = data.pca(study, GROKKING_OPS, 1).query("last")
    z = _mean(table, "z_walk")

    def control() -> tuple[str, bool]:
        other = _mean(data.pca(study, _CANNOT_GROK, 1, "first 3200").query("last"), "z_walk")
        nulls = (
            f"a walk gives {table.null_walk.mean():.1f}%, and {table.null_decay.mean():.1f}% with decay and momentum"
        )
        return f"cannot grok: z = {other:.0f}; {nulls}", other.value > 5

    return Finding(table, f"z = {z:.0f}, PC1 {table.pc1.mean():.1f}%", z.value > 5, *_control(control))


@CLAIMS.add("The concentration rises during training", "rises", "pca")
def concentration_rises(study: Study) -> Finding:
    """PC1 of the last layer's W_V is higher over the whole run than over its first window, on average."""
    table = data.with_layers(data.analysed(study, "pca_expanding", GROKKING_OPS, 1)).query("last and matrix == 'W_V'")
    change = table.groupby(["run", "seed"], as_index=False).pc1.agg(lambda pc1: pc1.iloc[-1] - pc1.iloc[0])
    return Finding(change, f"{_mean(change, 'pc1'):+.1f} points", _mean(change, "pc1").value > 0)


@CLAIMS.add("Commutators are orthogonal to the trajectory basis", "ρ ≈ 1.000", "geo")
def invariance(study: Study) -> Finding:
    """Mean ρ is over 0.9995. Artefact if it is for a random basis of the same size."""
    table = data.projection(study, "trajectory")
    rho, chance = _mean(table, "rho"), float(np.sqrt(1 - table.chance**2).mean())
    return Finding(table, f"{rho:.6f}", rho.value > 0.9995, f"random basis: {chance:.6f}", chance > 0.9995)


def _excess(study: Study, basis: str, phase: str, least: float) -> Finding:
    table = data.projection(study, basis).query("phase == @phase")
    if table.empty:
        raise MissingRunsError
    runs = _per_run(table.assign(sham=table.chance_blocks / table.chance), "ratio", "sham")
    ratio, sham = _mean(runs, "ratio"), _mean(runs, "sham")
    control = f"random basis in the same matrices: {sham:.2f}"
    close = ", a close call: the interval spans the threshold" * bool(ratio.low < least < ratio.high)
    return Finding(runs, f"{ratio:.2f}{close}", ratio.value >= least, control, sham.value >= least)


@CLAIMS.add("The trajectory basis holds more of the commutator than chance", "1.8 to 2.9 times", "geo")
def trajectory_excess(study: Study) -> Finding:
    """While the model has only memorised, the ratio is at least 1.8. Artefact if the control's is."""
    return _excess(study, "trajectory", "memorization", 1.8)


@CLAIMS.add("So does the weight-SVD basis, which the authors' code uses there", "1.8 to 2.9 times", "ctrl")
def svd_excess(study: Study) -> Finding:
    """While the model has only memorised, the ratio is at least 1.8. Artefact if the control's is."""
    return _excess(study, "weight_svd", "memorization", 1.8)


@CLAIMS.add("That ratio stays above 1", "consistently above 1", "ctrl")
def excess_lasts(study: Study) -> Finding:
    """After grokking, the weight-SVD basis's ratio is at least 1. Artefact if the control's is."""
    return _excess(study, "weight_svd", "post-grok", 1)


@CLAIMS.add("The defect grows far more in runs that grok", "at least 513 times, against at most 47", "time")
def growth(study: Study) -> Finding:
    """The least growth among grokking runs exceeds the greatest among the others. The paper notes that this
    shows only in hindsight, which the control checks."""
    runs, others = data.timed(study), data.timed(study, OTHER_OPS)
    ours = f"at least {runs.growth.min():,.0f} times, against at most {others.growth.max():,.0f}"
    early = runs.growth_before_t90
    before = f"before t90, grokking runs grow {early.min():,.0f} to {early.max():,.0f} times"
    return Finding(pd.concat([runs, others]), ours, runs.growth.min() > others.growth.max(), before)


@CLAIMS.add("The trajectory is not aligned with the commutators", "ratio to chance about 1", "geo42")
def not_aligned(study: Study) -> Finding:
    """The median alignment ratio, averaged over runs, is between 0.5 and 2."""
    runs = _per_run(data.analysed(study, "commutators", GROKKING_OPS, 1), "alignment_ratio", "alignment_null")
    ratio = _mean(runs, "alignment_ratio")
    return Finding(runs, f"{ratio:.2f}", 0.5 <= ratio.value <= 2, f"random signs: {_mean(runs, 'alignment_null'):.2f}")


@CLAIMS.add("The defect's onset precedes grokking", "mean lead 1,117; 12/12, p = 0.00024", "time,controls")
def onset_leads(study: Study) -> Finding:
    """The sign test gives p < 0.01. Artefact if the memorisation step passes it too. The paper itself calls the onset
    necessary but not sufficient."""
    runs = data.timed(study)
    p, placebo = statistics.sign_test(runs.lead), statistics.sign_test(runs.lead_mem)
    rivals = {"memorisation": "lead_mem", "loss at a tenth": "lead_loss", "weight norm at half": "lead_norm"}
    control = "; ".join(
        f"{name} leads by {Estimate(runs[c].mean()):,.0f} in {(runs[c] > 0).sum()}/{len(runs)}"
        for name, c in rivals.items()
    )
    ours = f"lead {data.mean_where_known(runs, 'lead')}; {(runs.lead > 0).sum()}/{len(runs)}, p = {p:.2g}"
    return Finding(runs, ours, p < 0.01 if len(runs) >= 7 else None, control, placebo < 0.01)


@CLAIMS.add("The onset also comes where no grokking follows", "on both other operations", "time,controls")
def false_alarms(study: Study) -> Finding:
    """Most runs of the operations that do not grok have an onset."""
    runs = data.timed(study, _CANNOT_GROK)
    real, noise = runs[runs.op.isin(OTHER_OPS)], runs[runs.op == "random_labels"]
    ours, control = (
        f"{r.t_onset.count()}/{len(r)}, mean step {data.mean_step(r, 't_onset')[1]}" if len(r) else ""
        for r in (real, noise)
    )
    return Finding(
        real,
        ours,
        real.t_onset.notna().mean() > 0.5 if len(real) else None,
        f"random labels: {control}" * bool(len(noise)),
    )


@CLAIMS.add("The defect rises before test accuracy does", "in every run", "time")
def before_accuracy(study: Study) -> Finding:
    """In every grokking run, test accuracy at the onset is under 10%."""
    runs = data.timed(study)
    early, worst = runs.acc_at_onset < 0.1, runs.sort_values("acc_at_onset", ascending=False).iloc[0]
    return Finding(runs, f"in {early.sum()}/{len(runs)}; up to {worst.acc_at_onset:.0%} on {worst.op}", early.all())


@CLAIMS.add("The defect also surges without weight decay", "onset at step 3,400 on add", "controls")
def without_decay(study: Study) -> Finding:
    """Most runs at wd 0 have an onset by the paper's float32 formula. Artefact if most have none by the exact defect
    on the same batches, which makes it rounding error."""
    runs = study.select(wd=0, having="defect_literal")
    literal = study.timed(runs, "defect_literal")

    def tally(some: pd.DataFrame) -> str:
        return f"{some.t_onset.count()}/{len(some)} have an onset, peak {some.defect_max.max():,.0f}"

    def control() -> tuple[str, bool]:
        if "defect_max" not in (exact := study.timed(runs)):
            raise MissingRunsError
        exact = exact.dropna(subset="defect_max")
        return f"exact: {tally(exact)}", exact.t_onset.notna().mean() < 0.5

    return Finding(runs, tally(literal), literal.t_onset.notna().mean() > 0.5, *_control(control))


@CLAIMS.add("The lead grows faster than t90", "α = 1.27 ± 0.03", "lr")
def power_law(study: Study) -> Finding:
    """Over at least three learning rates, α's least-squares interval lies above 1. Artefact if it does with every
    onset set to the median."""
    runs = data.rates(study, GROKKING_OPS)
    fit, null = statistics.power_law(runs.t90, runs.lead), statistics.constant_onset_null(runs)
    resampled = statistics.exponent_over_rates(runs, np.random.default_rng(0))
    ours = f"α = {fit.exponent:.2f}; resampling rates, {resampled:.2f}; {fit.dropped} runs have no positive lead"
    holds = fit.exponent.low > 1 if runs[runs.lead > 0].lr.nunique() >= 3 else None
    return Finding(runs, ours, holds, f"constant onset: α = {null.exponent:.2f}", null.exponent.low > 1)


@CLAIMS.add("The warning comes relatively earlier at lower rates", "24% at 3e-3 to 95% at 3e-5", "lr")
def lead_fraction(study: Study) -> Finding:
    """The mean lead fraction falls with each of three or more learning rates. Artefact if a constant onset's does."""
    runs = data.rates(study, GROKKING_OPS)
    runs = runs.assign(null=1 - runs.t_onset.median() / runs.t90)
    (ours, text), (null, control) = _by_rate(runs, "lead_fraction", ".0%"), _by_rate(runs, "null", ".0%")
    holds = ours.is_monotonic_decreasing if len(ours) >= 3 else None
    text += f"; {runs.lead.isna().sum()}/{len(runs)} runs have no lead" * bool(runs.lead.isna().any())
    return Finding(runs, text, holds, f"constant onset: {control}", null.is_monotonic_decreasing)


@CLAIMS.add("The time to grok goes as 1 / lr", "exponent about −1", "lr")
def inverse_rate(study: Study) -> Finding:
    """The exponent of t90 in lr is between −1.25 and −0.75. A run that does not get there counts at its last step,
    if that is later than the others predict."""
    runs = outcome(data.rates(study, GROKKING_OPS), "t90")
    exponent = statistics.censored_power_law(runs.lr, runs.when, runs.never).exponent
    holds = -1.25 <= exponent.value <= -0.75 if runs.lr[~runs.never].nunique() >= 3 else None
    return Finding(runs, f"{exponent:.2f}{Outcomes.read(runs, 'when').missed()}", holds)


@CLAIMS.add("Which operations grok does not depend on the rate", "the same four at six rates", "lr")
def same_boundary(study: Study) -> Finding:
    """With both kinds of operation run at three rates or more, only the four reach 90% within their budgets, and
    always."""
    runs = data.rates(study)
    wrong = runs.t90.notna() != runs.op.isin(GROKKING_OPS)
    enough = runs[runs.op.isin(OTHER_OPS)].lr.nunique() >= 3
    return Finding(
        runs,
        f"{wrong.sum()}/{len(runs)} runs go against it, in {span(runs.steps)} steps",
        not wrong.any() if enough else None,
    )


@CLAIMS.add(
    "Low rates are overdamped and high rates underdamped", "alignment under 0.86 at 1e-4, over 1.4 at 1e-2", "phase"
)
def damping(study: Study) -> Finding:
    """The mean alignment ratio over the phases is under 1 at lr 1e-4 and over 1 at lr 1e-2."""
    points = data.phases(study).query("phase != 'early'")
    means, text = _by_rate(points, "alignment_ratio", ".2f")
    holds = means[1e-4] < 1 < means[1e-2] if {1e-4, 1e-2} <= set(means.index) else None
    return Finding(points, text, holds, "random signs: " + _by_rate(points, "alignment_null", ".2f")[1])


@CLAIMS.add("The onset leads in the slow regime too", "t90 570,000; lead 558,000", "slow")
def slow_regime(study: Study) -> Finding:
    """Every run that reaches 90% has a positive lead. Artefact if the memorisation step has too."""
    runs = study.timed(study.select("slow", having="defect"))
    done = runs[runs.t90.notna()]
    ours, control = (
        f"t90 {data.mean_step(runs, 't90')[1]}; lead {data.mean_where_known(runs, 'lead')}",
        f"memorisation: {data.mean_where_known(runs, 'lead_mem')}",
    )
    return Finding(runs, ours, (done.lead > 0).all() if len(done) else None, control, (done.lead_mem > 0).all())


@CLAIMS.add(
    "Suppressing the gradient outside the basis delays grokking", "by 600 to 800 steps at s = 0.75", "proj,controls"
)
def projection_delays(study: Study) -> Finding:
    """At s = 0.75 the mean delay of the stop step is at least 300, half the least published. Artefact if it is with
    a random basis in the same matrices."""
    runs = data.intervened(study, "project", op=GROKKING_OPS, strength=[0.25, 0.5, 0.75])
    delays = {s: data.mean_delay(group) for s, group in runs.groupby(data.STRENGTH)}

    def control() -> tuple[str, bool | None]:
        sham, text = data.mean_delay(data.intervened(study, "project", strength=0.75, basis="random_blocks"))
        return f"random basis in the same matrices: {text}", at_most(300, sham)

    ours = "; ".join(f"{text} at {s:g}" for s, (_, text) in delays.items())
    return Finding(runs, ours, at_most(300, delays[0.75][0]) if 0.75 in delays else None, *_control(control))


@CLAIMS.add("A random basis has no such effect", "under 50 steps", "proj")
def random_projection(study: Study) -> Finding:
    """All runs grok, and the mean delay at s < 1 is within one record, 100 steps."""
    runs = data.intervened(study, "project", strength=[0.25, 0.5, 0.75], basis="random")
    delay, ours = data.mean_delay(runs)
    return Finding(runs, ours, between(-100, delay, 100))


@CLAIMS.add("Full suppression prevents grokking", "0/12 within 15,000 steps", "proj")
def projection_blocks(study: Study) -> Finding:
    """No run groks within twice its baseline's stop step. Artefact if none does with a random basis, as the paper
    itself reports."""
    runs = data.intervened(study, "project", op=GROKKING_OPS, strength=1)

    def tally(some: pd.DataFrame) -> str:
        accuracy = study.last(some, "train_acc").mean()
        return f"{(~some.never).sum()}/{len(some)} within {some.steps.min():,}, training accuracy {accuracy:.0%}"

    def blocked(some: pd.DataFrame) -> bool | None:
        return some.never.all() and ((~some.baseline_never & (some.stop_step >= 2 * some.baseline)).all() or None)

    def control() -> tuple[str, bool | None]:
        sham = data.intervened(study, "project", strength=1, basis="random")
        return f"random basis: {tally(sham)}", blocked(sham)

    return Finding(runs, tally(runs), blocked(runs), *_control(control))


@CLAIMS.add("Kicks along the commutator do not hasten grokking", "27/27 grok near step 3,200", "kick")
def kicks(study: Study) -> Finding:
    """No amplitude brings the mean stop step forward by more than 10%."""
    runs = data.intervened(study, "kick", amplitude=ANY, direction=ANY)
    arms = {}
    for direction, arm in runs.groupby("intervention.kick.direction"):
        shifts = {alpha: data.mean_delay(group) for alpha, group in arm.groupby("intervention.kick.amplitude")}
        text = f"{(~arm.never).sum()}/{len(arm)} grok; " + "; ".join(f"{t} at {a:g}" for a, (_, t) in shifts.items())
        arms[direction] = text, every(at_most(-0.1 * arm.baseline.mean(), shift) for shift, _ in shifts.values())
    return Finding(runs, *arms.get("commutator", ("", None)), f"random kicks: {arms.get('random', ['not run'])[0]}")
