"""The tables and figures of Xu (2026), drawn from our runs with the exact defect."""

from typing import Any

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.figure import Catalogue
from grokking.multirun.report.outcomes import Outcomes, outcome, remarks, span
from grokking.multirun.report.plots import Dots, Heat, Lines, Plot, Scatter
from grokking.multirun.report.studies import geometry_data as data
from grokking.multirun.report.studies.evidence import Sample
from grokking.multirun.report.studies.geometry_data import BASIS, PUBLISHED_T90, STRENGTH, WITH_CONTROL
from grokking.multirun.report.studies.study import ANY, GROKKING_OPS, PAPER_OPS, Study
from grokking.multirun.report.studies.verdicts import note

FIGURES = Catalogue()
_IDS = ["run", "op", "seed", "wd"]
# Means over the authors' three seeds.
_TIMES = pd.DataFrame({"op": GROKKING_OPS, "t90": PUBLISHED_T90.values(), "t_onset": [1833, 2033, 1900, 633]})
_TIMES = _TIMES.assign(lead=_TIMES.t90 - _TIMES.t_onset)
_FRACTIONS = pd.DataFrame({"lr": [3e-5, 1e-4, 3e-4, 1e-3, 3e-3], "lead_fraction": [0.95, 0.92, 0.88, 0.43, 0.24]})
_RATES = pd.DataFrame({"t90": [136_000, 31_733, 2717, 217], "t_onset": [8000, 2392, 1600, 1186]})
_RATES = _RATES.assign(lead=_RATES.t90 - _RATES.t_onset)
_SLOW_PC1 = pd.DataFrame({"matrix": ["W_Q", "W_K", "W_V", "W_O"], "pc1": [80.5, 80.1, 89.7, 78.1], "setup": "slow"})
_STOPS = {"add": 3167, "sub": 3667, "mul": 2900, "x2_y2": 2600}
_PROJECTED = pd.DataFrame(
    {"op": op, STRENGTH: s, BASIS: "trajectory", "stop_step": step + delay}
    for op, step in _STOPS.items()
    for s, delay in ((0, 0), (0.75, 700))
)
_PC1, _RATIO = (68, 83), (1.8, 2.9)


def _defect_and_accuracy(
    study: Study, runs: pd.DataFrame, hue: str, panel: str | None, published: pd.DataFrame | None = None
) -> Plot:
    curves = study.curves(runs, "t_onset")
    curves = data.by_op(curves) if panel == "op" else curves
    low, high = ("defect_p25", "defect_p75") if len(runs) == 1 and "defect_p25" in curves else (None, None)
    options: Any = {"mark": "t_onset", "low": low, "high": high, "beside": "test_acc", "published": published}
    return Lines(curves, "step", "defect", hue, panel, "y", **options)


def _largest_lead(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.sort_values("lead", ascending=False, kind="stable").groupby("lr").head(1)


@FIGURES.add("geometry-table-1", "Table 1. Which operations grok", "time")
def table_1(study: Study) -> pd.DataFrame:
    """The step at which test accuracy reaches 90%: the median over seeds, with its interval."""
    return pd.DataFrame(
        {
            "operation": op,
            "grokked": f"{runs.t_stop.count()}/{len(runs)}" + remarks({"fell back": runs.fell_back.sum()}),
            "t90": f"{Sample.steps(runs, 't90'):,.0f}",
            "published t90": f"{PUBLISHED_T90[op]:,}" if op in PUBLISHED_T90 else "not within 7,500",
            "steps run": span(runs.steps),
        }
        for op, runs in data.by_op(study.select(op=PAPER_OPS)).groupby("op", sort=False)
    )


@FIGURES.add("geometry-table-2", "Table 2. Fast against slow", "time,geo,slow")
def table_2(study: Study) -> pd.DataFrame:
    """The slow column needs `experiment=slow`."""
    table = {"metric": ["t90 of add", "ρ", "onset before t90", "lead", "lead / t90"]}

    def column(runs: pd.DataFrame) -> list[str]:
        return [
            note(lambda: f"{Sample.steps(runs[runs.op == 'add'], 't90'):,.0f}"),
            note(lambda: f"{Sample.of(study.rows('projection', runs, basis='trajectory'), 'rho'):.5f}"),
            f"{(runs.lead > 0).sum()}/{len(runs)}",
            f"{data.lead(runs):,.0f}",
            f"{data.lead(runs, relative=True):.2f}",
        ]

    table["fast"], slow = column(data.timed(study)), study.maybe("slow", having="defect")
    table["slow"] = column(study.timed(slow)) if len(slow) else ["not run"] * 5
    table["published fast"] = ["2,900", "1.000", "12/12", "1,100", "0.38"]
    table["published slow"] = ["570,000", "1.000", "2/2", "558,000", "0.55"]
    return pd.DataFrame(table)


@FIGURES.add("geometry-1", "Figure 1. PCA of the attention weights' trajectory", "pca")
def figure_1(study: Study) -> list[Plot]:
    """PC1 as the mean over a layer's four matrices, where the dotted line is a long random walk's 60.8%; then
    the top five shares of the last layer's matrices at wd 1."""
    table = data.pca(study, WITH_CONTROL)
    layers = table.groupby([*_IDS, "layer"], as_index=False, sort=False).pc1.mean()
    shares = table[table["last"] & (table.wd == 1) & table.op.isin(PAPER_OPS)]
    shares = shares.melt([*_IDS, "matrix"], [f"pc{k}" for k in range(1, 6)], "component", "% of variance")
    return [
        Dots(layers, "op", "pc1", "wd", "layer", level=60.8, stated=_PC1),
        Dots(shares, "component", "% of variance", "matrix", "op"),
    ]


@FIGURES.add("geometry-2", "Figure 2. PC1 against the random walk, and over time", "pca")
def figure_2(study: Study) -> list[Plot]:
    """The last layer's z against the paper's random walk, and against a walk with weight decay and momentum;
    then PC1 of its W_V over an expanding window, a line for each seed."""
    last = data.pca(study, WITH_CONTROL, wd=1).query("last")
    growing = data.with_layers(data.analysed(study, "pca_expanding", wd=1)).query("last and matrix == 'W_V'")
    return [
        Dots(last, "op", "z_walk", "matrix", level=0, stated=(5, 20)),
        Dots(last, "op", "z_decay", "matrix", level=0),
        Lines(growing.rename(columns={"percent": "% of training"}), "% of training", "pc1", "op", "op"),
    ]


@FIGURES.add("geometry-nulls", "Control. PC1 beside its nulls", "pca,controls")
def pc1_beside_nulls(study: Study) -> list[Plot]:
    """All runs over the same first 3,200 steps, averaged over the matrices. Not in the paper."""
    names = {"pc1": "observed", "pc1_without_decay": "initial weights' decay removed"}
    names |= {"null_walk": "random walk", "null_decay": "random walk with decay and momentum"}
    table = data.pca(study, WITH_CONTROL, window="first 3200").groupby(_IDS, as_index=False, sort=False)[list(names)]
    long = table.mean().rename(columns=names).melt(_IDS, var_name="series", value_name="pc1")
    return [Dots(long, "op", "pc1", "series", "wd", stated=_PC1)]


@FIGURES.add("geometry-3", "Figure 3. The commutator outside the trajectory basis", "geo")
def figure_3(study: Study) -> list[Plot]:
    """ρ and the projected fraction for one seed, where the dotted line is what any basis of that size gives;
    then ρ at the last snapshot."""
    table = data.projection(study, "trajectory", PAPER_OPS, (1, 0))
    one, chance = data.first_seed(table[(table.wd == 1) & table.op.isin(GROKKING_OPS)]), table.chance.mean()
    return [
        Lines(one, "step", "rho", "op", level=(1 - chance**2) ** 0.5),
        Lines(one, "step", "fraction", "op", level=chance),
        Dots(data.at_last_step(table), "op", "rho", "wd", level=(1 - chance**2) ** 0.5),
    ]


@FIGURES.add("geometry-4", "Figure 4. The weight-SVD basis against random ones", "ctrl")
def figure_4(study: Study) -> list[Plot]:
    """The fraction of the commutator in each basis, for one seed; then the ratio to random, the defect and
    the accuracy."""
    table = data.first_seed(data.projection(study, "weight_svd"))
    names = {"fraction": "weight-SVD basis", "chance": "random", "chance_blocks": "random, same matrices"}
    long = table.rename(columns=names).melt([*_IDS, "step"], list(names.values()), "series", "fraction")
    curves = data.first_seed(data.analysed(study, "commutators", GROKKING_OPS, 1))
    return [
        Lines(long, "step", "fraction", "series", "op"),
        Lines(
            table.rename(columns={"ratio": "ratio to random"}), "step", "ratio to random", "op", level=1, stated=_RATIO
        ),
        Lines(curves, "step", "defect", "op", log="y", beside="test_acc"),
    ]


@FIGURES.add("geometry-5", "Figure 5. The defect with and without weight decay", "geo")
def figure_5(study: Study) -> list[Plot]:
    """Against step for one seed; then at the last record."""
    runs = data.timed(study, PAPER_OPS, wd=[1, 0])
    curves = data.by_op(study.curves(data.first_seed(runs[runs.op.isin(GROKKING_OPS)])))
    return [Lines(curves, "step", "defect", "wd", "op", "y"), Dots(runs, "op", "defect_last", "wd", log="y")]


@FIGURES.add("geometry-6", "Figure 6. Defect and test accuracy", "time")
def figure_6(study: Study) -> list[Plot]:
    """A line for each seed, with a dot at its onset. Stars are the published mean onsets, at the threshold. Random
    labels are our addition."""
    onsets = _TIMES.assign(step=_TIMES.t_onset, defect=20)
    return [_defect_and_accuracy(study, data.timed(study, WITH_CONTROL), "op", "op", onsets)]


@FIGURES.add("geometry-7", "Figure 7. The lead of the onset", "time")
def figure_7(study: Study) -> list[Plot]:
    """The run with the largest lead, with the defect's quartiles; all runs' t90 against onset; their leads; and
    the lead of three signals that need no defect."""
    runs = data.timed(study)
    p = statistics.sign_test((runs.lead > 0).groupby(runs.seed).all())
    names = {"lead": "defect onset", "lead_mem": "memorised", "lead_loss": "loss / 10", "lead_norm": "norm / 2"}
    rivals = runs[[*_IDS, *names]].rename(columns=names).melt(_IDS, var_name="signal", value_name="lead")
    return [
        _defect_and_accuracy(study, _largest_lead(runs), "op", None),
        Scatter(runs, "t_onset", "t90", "op", laws={"no lead": (1, 1)}, published=_TIMES),
        Dots(runs, "op", "lead", "op", level=0, title=f"sign test over seeds: p = {p:.2g}", published=_TIMES),
        Dots(rivals, "signal", "lead", "op", level=0),
    ]


@FIGURES.add("geometry-8", "Figure 8. The slow regime", "slow")
def figure_8(study: Study) -> list[Plot]:
    """Addition in both regimes: ρ, the largest defect and the lead over the stop step; then one slow run."""
    slow = study.timed(study.select("slow", having="defect"))
    both = pd.concat([data.timed(study, "add"), slow])
    both = both.assign(**{"lead / stop step": both.lead / both.t_stop})
    rho = data.at_last_step(study.rows("projection", both, basis="trajectory"))
    return [
        Dots(rho, "setup", "rho"),
        Dots(both, "setup", "defect_max", log="y"),
        Dots(both, "setup", "lead / stop step"),
        _defect_and_accuracy(study, data.first_seed(slow), "op", None),
    ]


@FIGURES.add("geometry-9", "Figure 9. Learning rate against operation", "lr")
def figure_9(study: Study) -> list[Plot]:
    """Medians over seeds, but for the share that grokked. >N is not within N steps. An empty cell was not run,
    or has no lead."""
    runs = data.rates(study)
    return [
        Heat(outcome(runs, "t_stop", "t_stop"), "lr", "op", title="share grokked", value="t_stop", share=True),
        Heat(outcome(runs, "t90", "t90"), "lr", "op", title="t90", value="t90"),
        Heat(runs, "lr", "op", title="largest defect", value="defect_max"),
        Heat(runs, "lr", "op", title="lead", value="lead"),
    ]


@FIGURES.add("geometry-10", "Figure 10. Addition at each learning rate", "lr")
def figure_10(study: Study) -> list[Plot]:
    """The seed with the largest lead, as in the paper. A dot marks the onset."""
    return [_defect_and_accuracy(study, _largest_lead(data.rates(study, "add")), "lr", "lr")]


@FIGURES.add("geometry-11", "Figure 11. How the lead scales", "lr")
def figure_11(study: Study) -> list[Plot]:
    """The fit, pooled as in the paper, has the runs with a positive lead, and its null gives every run the median
    onset. Lead fractions under −1 are drawn at −1."""
    runs = data.rates(study, GROKKING_OPS)
    fits = {"fit": statistics.power_law(runs.t90, runs.lead), "null": statistics.constant_onset_null(runs)}
    laws = {f"{name}: α = {fit.exponent.value:.2f}": (fit.scale, fit.exponent.value) for name, fit in fits.items()}
    return [
        Scatter(runs, "t90", "lead", "op", log="xy", laws=laws, published=_RATES.query("lead > 0")),
        Dots(
            runs.assign(lead_fraction=runs.lead_fraction.clip(-1)),
            "lr",
            "lead_fraction",
            "op",
            level=0,
            published=_FRACTIONS,
        ),
        Scatter(runs, "t90", "t_onset", "op", log="xy", laws={"no lead": (1, 1)}, published=_RATES),
    ]


@FIGURES.add("geometry-12", "Figure 12. Alignment in each phase", "phase")
def figure_12(study: Study) -> list[Plot]:
    """Over the isotropic null, with Δθ always spanning the same number of steps."""
    return [Dots(data.phases(study).query("phase != 'early'"), "phase", "alignment_ratio", "lr", "op", level=1)]


@FIGURES.add("geometry-13", "Figure 13. The phase portrait", "phase")
def figure_13(study: Study) -> list[Plot]:
    """Each path runs from memorization through the spike to after grokking, which is ringed if it is over 90%."""
    points = data.phases(study).query("phase != 'early'")
    ends = points[(points.phase == "post-grok") & (points.test_acc >= 0.9)].set_index("run").defect
    points = points.assign(end=points.run.map(ends))
    return [Lines(points, "defect", "alignment_ratio", "lr", "op", "x", level=1, arrows=True, mark="end")]


@FIGURES.add("geometry-14", "Figure 14. Suppressing the gradient outside the basis", "proj")
def figure_14(study: Study) -> list[Plot]:
    """The stop step against the strength s. Stars are the published baselines, and those plus the published 700."""
    runs = data.intervened(study, "project", op=GROKKING_OPS, strength=ANY)
    return [Dots(runs, STRENGTH, "stop_step", "op", "op", joined=True, published=_PROJECTED)]


def _dose_and_success(runs: pd.DataFrame, dose: str, arm: str, **published: Any) -> list[Plot]:
    shares = [(*key, Outcomes.read(group, "stop_step").share()) for key, group in runs.groupby([arm, dose])]
    return [
        Dots(runs, dose, "stop_step", arm, level=runs.baseline.mean(), joined=True, **published),
        Dots(
            pd.DataFrame(shares, columns=[arm, dose, "share grokked"]), dose, "share grokked", arm, level=0, joined=True
        ),
    ]


@FIGURES.add("geometry-15", "Figure 15. The trajectory basis against random ones", "proj,controls")
def figure_15(study: Study) -> list[Plot]:
    """Addition. The dotted line is the baselines' mean."""
    runs = data.intervened(study, "project", strength=ANY, basis=ANY)
    return _dose_and_success(runs, STRENGTH, BASIS, published=_PROJECTED.query("op == 'add'"))


@FIGURES.add("geometry-16", "Figure 16. Sustained kicks", "kick")
def figure_16(study: Study) -> list[Plot]:
    """Addition. Both arms have the same length of kick. The dotted line is the baselines' mean, and the band holds
    that of the authors' three repeats."""
    runs = data.intervened(study, "kick", amplitude=ANY, direction=ANY)
    return _dose_and_success(runs, "intervention.kick.amplitude", "intervention.kick.direction", stated=(3167, 3233))


@FIGURES.add("geometry-17", "Figure 17. PC1 by operation and matrix", "pca")
def figure_17(study: Study) -> list[Plot]:
    """At wd 1, the median over seeds."""
    return [Heat(data.pca(study, wd=1), "matrix", "op", panel="layer", title="PC1 (%),", value="pc1")]


@FIGURES.add("geometry-18", "Figure 18. PC1 with and without weight decay", "pca")
def figure_18(study: Study) -> list[Plot]:
    """The last layer."""
    return [Dots(data.pca(study).query("last"), "op", "pc1", "wd", "matrix", stated=_PC1)]


@FIGURES.add("geometry-19", "Figure 19. PC1 in the slow regime", "slow_pca")
def figure_19(study: Study) -> list[Plot]:
    """The last layer on addition. Both regimes keep 32 to 64 snapshots, so the paper's thinned arm is our only one."""
    slow = data.with_layers(study.rows("pca", study.select("slow", having="pca"), window="run"))
    both = pd.concat([data.pca(study, "add", 1), slow], ignore_index=True).query("last")
    return [Dots(both, "matrix", "pc1", "setup", published=_SLOW_PC1)]


@FIGURES.add("geometry-20", "Figure 20. Defect, ρ and the attention fraction", "geo42")
def figure_20(study: Study) -> list[Plot]:
    """One seed."""
    curves = data.first_seed(data.analysed(study, "commutators", GROKKING_OPS))
    return [
        Lines(curves, "step", "attention_fraction", "wd", "op", stated=(0.28, 0.78)),
        Lines(curves[curves.wd == 1], "step", "defect", "op", log="y"),
        Lines(data.first_seed(data.projection(study, "trajectory")), "step", "rho", "op"),
    ]


@FIGURES.add("geometry-21", "Figure 21. Alignment of the trajectory with the commutators", "geo42")
def figure_21(study: Study) -> list[Plot]:
    """One seed: the mean |cos|, then its ratio to the isotropic null."""
    curves = data.first_seed(data.analysed(study, "commutators", GROKKING_OPS))
    return [
        Lines(curves, "step", "alignment", "wd", "op"),
        Lines(curves, "step", "alignment_ratio", "wd", "op", level=1),
    ]


@FIGURES.add("geometry-22", "Figure 22. Addition over seeds", "geo")
def figure_22(study: Study) -> list[Plot]:
    """A line for each seed."""
    curves = data.analysed(study, "commutators", "add")
    return [
        Lines(curves, "step", "defect", "wd", log="y"),
        Lines(data.projection(study, "trajectory", "add", (1, 0)), "step", "rho", "wd"),
        Lines(curves, "step", "alignment", "wd"),
    ]


@FIGURES.add("geometry-forms", "Control. The three forms of the defect", "controls")
def three_forms(study: Study) -> list[Plot]:
    """Addition, on the same batches. Where the literal form parts from the exact one, it is rounding error."""
    names = {"defect": "exact", "defect_literal": "the paper's float32 formula", "defect_limit": "small-step limit"}
    curves = study.curves(study.select(wd=[1, 0], having="defect_literal")).rename(columns=names)
    long = curves.melt([*_IDS, "step"], [name for name in names.values() if name in curves], "form", "defect")
    return [Lines(long, "step", "defect", "form", "wd", "y", level=20)]


@FIGURES.add("geometry-robustness", "Proposed. Robustness across grokking", "reduced_fast,reduced_controls")
def robustness(study: Study) -> list[Plot]:
    """Training accuracy lost, on average over the levels of each damage, from memorisation on. A line for each run."""
    table = data.analysed(study, "robustness", WITH_CONTROL, 1).query("phase != 'early'")
    means = table.groupby(["run", "op", "damage", "step"], as_index=False, sort=False).train_acc_lost.mean()
    return [Lines(means.assign(**{"points lost": 100 * means.train_acc_lost}), "step", "points lost", "op", "damage")]


@FIGURES.add("geometry-circuit", "Proposed. The defect beside the circuit's formation", "reduced_fast")
def circuit(study: Study) -> list[Plot]:
    """A line for each seed, with a dot at its onset."""
    shares = data.analysed(study, "circuit", GROKKING_OPS, 1)[["run", "step", "circuit_share"]]
    curves = data.by_op(study.curves(study.runs[study.runs.run.isin(shares.run)], "t_onset").merge(shares, how="left"))
    return [Lines(curves, "step", "defect", "op", "op", "y", mark="t_onset", beside="circuit_share")]
