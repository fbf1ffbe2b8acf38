"""Every claim's verdict, on made-up runs that should give it."""

import json
from math import inf

import pytest

import grokking
from grokking.multirun.report.studies import fourier_claims as fourier
from grokking.multirun.report.studies import geometry_claims as geometry
from grokking.multirun.report.studies.fourier_figures import table_3
from grokking.multirun.report.studies.geometry_figures import PUBLISHED_T90, table_1
from grokking.multirun.report.studies.study import OTHER_OPS, Study

YES, NO, ARTEFACT, UNDECIDED = "replicates", "fails", "artefact", "not run"
FOURIER = "setup=fourier"
CASES = []


def cases(*claims, **verdicts):
    """Each keyword is a case that the decorated function can invent, with the verdict of these claims on it."""

    def register(runs):
        CASES.extend(pytest.param(runs, case, claims, v, id=f"{runs.__name__}-{case}") for case, v in verdicts.items())
        return runs

    return register


def project(strength, basis="trajectory"):
    return "intervention=project", f"intervention.project.strength={strength}", f"intervention.project.basis={basis}"


def penalty(basis="natural", lam=10):
    return FOURIER, "intervention=fourier", f"intervention.fourier.basis={basis}", f"lam={lam}"


@cases(geometry.four_grok, published=YES, late=NO, one_never=NO, one_cut_short=UNDECIDED)
def four_operations(invent, case):
    for op, t90 in PUBLISHED_T90.items():
        invent(op=op, t90=t90 + 1000 * (case == "late"))
    invent("model.layers=1", t90=100)  # Not the paper's model, so it must not count.
    if case.startswith("one"):
        invent(seed=1, t90=inf, steps=8000 if case == "one_never" else 500)


@cases(geometry.two_do_not, published=YES, grok=NO, short=UNDECIDED)
@cases(geometry.false_alarms, geometry.growth, published=YES, quiet=NO)
def other_operations(invent, case):
    invent(defect=lambda t: 1 + 999 * (t >= 2000) * (case != "quiet"))
    for op in OTHER_OPS:
        t90, steps = 3000 if case == "grok" else inf, 5000 if case == "short" else 8000
        invent(op=op, t90=t90, steps=steps, onset=inf if case == "quiet" else 2000)


@cases(geometry.onset_leads, geometry.slow_regime, published=YES, late=NO, memorisation_too=ARTEFACT)
@cases(geometry.before_accuracy, published=YES, late=NO)
def onsets(invent, case):
    curves = {"onset": 4000 if case == "late" else 2000, "memorised": 400 if case == "memorisation_too" else 3000}
    for seed in range(7):
        invent(seed=seed, **curves)
    invent("setup=slow", **curves)


@cases(geometry.rank_one, geometry.above_null, published=YES, diffuse=NO, control_too=ARTEFACT, alone=UNDECIDED)
@cases(geometry.concentration_rises, published=YES, diffuse=NO)
def trajectories(invent, case):
    def tables(window, high):
        row = {"window": window, "matrix": "L1.W_V", "pc1": 75 if high else 40, "z_walk": 10 if high else 1}
        nulls = {"pc1_without_decay": 50, "null_walk": 60, "null_decay": 65}
        return {"pca": [row | nulls], "pca_expanding": [row | {"pc1": 50}, row]}

    invent(tables=tables("run", case != "diffuse"))
    if case != "alone":
        invent(op="random_labels", t90=inf, tables=tables("first 3200", case == "control_too"))


@cases(geometry.not_aligned, published=YES, contrary=NO)
@cases(
    *(geometry.invariance, geometry.trajectory_excess, geometry.svd_excess, geometry.excess_lasts),
    **{"published": YES, "contrary": NO, "control_too": ARTEFACT},
)
def commutators(invent, case):
    row = {"rho": 0.9, "ratio": 0.5} if case == "contrary" else {"rho": 0.9999, "ratio": 2}
    row |= {"chance": 0.01, "chance_blocks": 0.02} if case == "control_too" else {"chance": 0.1, "chance_blocks": 0.05}
    projection = [
        row | {"basis": basis, "pairs": pairs, "phase": phase}
        for basis, pairs in (("trajectory", 2), ("weight_svd", 3))
        for phase in ("memorization", "post-grok")
    ]
    alignment = {"alignment_ratio": 5 if case == "contrary" else 1, "alignment_null": 1}
    invent(tables={"projection": projection, "commutators": [alignment]})


@cases(geometry.without_decay, published=YES, quiet=NO, rounding=ARTEFACT, no_exact=UNDECIDED)
def no_decay(invent, case):
    exact = {"rounding": {"onset": inf}, "no_exact": {"defect": float("nan")}}.get(case, {})
    invent(wd=0, t90=inf, defect_literal=lambda t: 1 + 99 * (t >= 3400) * (case != "quiet"), **exact)


@cases(geometry.power_law, published=YES, sublinear=NO, constant=ARTEFACT)
def leads(invent, case):
    """Only two runs outlast the median onset of the first case, which leaves its null no fit."""
    for lr, t90 in zip([1e-2, 3e-3, 1e-3, 3e-4, 1e-4], [3000, 3500, 4000, 5000, 6000], strict=True):
        lead = {"published": t90**2 // 10**5, "sublinear": 1000, "constant": t90 - 2000}[case]
        invent(lr=lr, t90=t90, onset=t90 - lead)
    for seed in range(5 * (case == "published")):
        invent(seed=seed, t90=4500, onset=4600)


@cases(geometry.lead_fraction, published=YES, rising=NO, constant=ARTEFACT)
def lead_fractions(invent, case):
    t90s = [4000, 5000, 3000] if case == "published" else [5000, 4000, 3000]
    onsets = {"published": [1000, 2500, 2700], "rising": [4500, 2000, 300], "constant": [2000] * 3}[case]
    for lr, t90, onset in zip([1e-4, 1e-3, 1e-2], t90s, onsets, strict=True):
        invent(lr=lr, t90=t90, onset=onset)


@cases(geometry.inverse_rate, published=YES, flat=NO, fast_rate_never=NO, slow_rate_cut_short=YES)
@cases(geometry.same_boundary, published=YES, fast_rate_never=NO)
def rates(invent, case):
    for lr in 5e-4, 1e-3, 2e-3:
        invent(lr=lr, t90=3000 if case == "flat" else round(3 / lr))
        invent(lr=lr, op="x3_xy", t90=inf)
    if extra := {"fast_rate_never": 1e-2, "slow_rate_cut_short": 1e-5}.get(case):
        invent(lr=extra, t90=inf)


@cases(geometry.damping, published=YES, level=NO)
def alignments(invent, case):
    for lr, ratio in (1e-4, 0.8 if case == "published" else 1.5), (1e-2, 1.5):
        invent(lr=lr, alignment_ratio=ratio, alignment_null=1)


@cases(
    geometry.projection_delays,
    **{"published": YES, "no_delay": NO, "control_too": ARTEFACT, "control_never": ARTEFACT},
    **{"control_cut_short": UNDECIDED, "baseline_never": UNDECIDED},
)
def partial_projection(invent, case):
    for seed in 0, 1:
        invent(seed=seed, t90=inf if (case, seed) == ("baseline_never", 1) else 3000, steps=3400)
        invent(*project(0.75), seed=seed, t90=3000 if case == "no_delay" else 3700)
    odd = {"control_too": {"t90": 4000}, "control_never": {"t90": inf}, "control_cut_short": {"t90": inf, "steps": 900}}
    invent(*project(0.75, "random_blocks"), seed=0)
    invent(*project(0.75, "random_blocks"), seed=1, **odd.get(case, {}))


@cases(geometry.random_projection, geometry.kicks, published=YES, sooner=NO, cut_short=UNDECIDED)
@cases(geometry.random_projection, never=NO)
def shams(invent, case):
    curves = {"sooner": {"t90": 2000}, "never": {"t90": inf}, "cut_short": {"t90": inf, "steps": 900}}.get(case, {})
    invent()
    invent(*project(0.5, "random"), **curves)
    invent("intervention=kick", **curves)


@cases(geometry.projection_blocks, published=YES, groks=NO, control_too=ARTEFACT, control_cut_short=UNDECIDED)
def full_projection(invent, case):
    invent()
    invent(*project(1), t90=5000 if case == "groks" else inf)
    invent(*project(1, "random"), t90=inf if "control" in case else 3000, steps=900 if "short" in case else 8000)


@cases(fourier.dim_is_fourier, fourier.distance_falls, fourier.fourier_ablation, control_too=ARTEFACT)
@cases(
    *(fourier.dim_is_fourier, fourier.distance_falls, fourier.fourier_ablation, fourier.dim_ablation),
    **{"published": YES, "contrary": NO},
)
def manifold(invent, case):
    published_and_not = {
        "dim_energy_against_any_direction": (0.94, 0.2),
        "distance_start": (0.92, 0.92),
        "distance_end": (0.007, 0.8),
        "distance_correlation": (-0.9, 0),
        "fourier_ablation_loss": (97, 2),
        "dim_ablation_loss": (0.03, 20),
    }
    rows = [
        {
            "quantity": name,
            "basis": "natural",
            "value": pair[case == "contrary"],
            "control": pair[case != "control_too"],
        }
        for name, pair in published_and_not.items()
    ]
    invent(FOURIER, tables={"manifold": rows})


@cases(fourier.baseline_is_slow, fourier.penalty_works, fourier.speed_up, published=YES, contrary=NO, short=UNDECIDED)
@cases(fourier.penalty_works, fourier.speed_up, control_too=ARTEFACT, control_cut_short=UNDECIDED)
def speeds(invent, case):
    steps = 500 if case == "short" else 60_000
    invent(FOURIER, t90=5000 if case == "contrary" else 55_000, steps=steps)
    invent(*penalty(), t90=3000 if case == "contrary" else 1400, steps=steps)
    control = {"t90": 1000 if case == "control_too" else inf, "steps": 500 if case == "control_cut_short" else steps}
    invent(*penalty("random"), **control)
    scored = [invent(FOURIER, lr=1e-2, seed=100, **control)]
    return {"AdamW": {"settings": 2, "tuned": [], "best": {"lr": 1e-2}, "edges": [], "scored": scored}}


@cases(fourier.dose, fourier.antagonism, published=YES, contrary=NO, none_groks=UNDECIDED)
def doses_and_curricula(invent, case):
    def t90(published, contrary):
        return {"published": published, "contrary": contrary, "none_groks": inf}[case]

    for lam, steps in (0.1, (5000, 1000)), (1, (2000, 2000)), (10, (1400, 5000)):
        invent(*penalty(lam=lam), t90=t90(*steps))
    for name in "frequency_ordered", "relevant_first", "small_p":
        invent(*penalty(), f"curriculum={name}", t90=t90(7000, 1000))


@cases(fourier.wrong_basis, fourier.agnostic_methods, stall=YES, both_stall=YES, sooner=NO, outlast=UNDECIDED)
@cases(fourier.spectral_helps, sooner=YES, stall=NO, outlast=UNDECIDED)
def methods(invent, case):
    baseline = {"both_stall": {"t90": inf}, "outlast": {"t90": inf, "steps": 1000}}.get(case, {})
    for op, names in ("mul", ["fourier", "spectral"]), ("add", ["spectral", "svd", "online_dim", "grokfast"]):
        invent(FOURIER, op=op, **baseline)
        for name in names:
            invent(FOURIER, f"intervention={name}", op=op, t90=inf if "stall" in case else 2000)


@cases(fourier.trivial_tasks, fourier.two_operations, published=YES, contrary=NO, short=UNDECIDED)
def tasks(invent, case):
    steps = 20 if case == "short" else 200_000
    for op in "max", "greater":
        invent(FOURIER, op=op, t90=3000 if case == "contrary" else 50, steps=steps)
    columns = dict.fromkeys(["test_acc_add", "test_acc_mul", "fourier_energy", "fourier_energy_dlog"], 0.3)
    invent("setup=multi_op", "intervention=dual", t90=3000 if case == "contrary" else inf, steps=steps, **columns)


def study_of(out, *overrides):
    return Study(grokking.load(out), out, overrides)


@pytest.mark.parametrize(("runs", "case", "claims", "verdict"), CASES)
def test_verdict(invent, tmp_path, runs, case, claims, verdict):
    if tuning := runs(invent, case):
        (tmp_path / "tuning").mkdir()
        (tmp_path / "tuning/tuned.json").write_text(json.dumps(tuning))
    study = study_of(tmp_path)
    assert {claim.__name__: claim(study).verdict for claim in claims} == {claim.__name__: verdict for claim in claims}


@pytest.mark.parametrize("verdict", [YES, NO])
def test_every_claim_has_a_case(verdict):
    covered = {claim for case in CASES if case.values[3] == verdict for claim in case.values[2]}
    assert len(covered) == len(geometry.CLAIMS) + len(fourier.CLAIMS)


def test_a_run_that_does_not_grok_shows_beside_the_mean(invent, tmp_path):
    partial_projection(invent, "control_never")
    invent(seed=2, t90=inf, steps=9000)
    study = study_of(tmp_path)
    assert geometry.projection_delays(study).control.endswith("over +2,500 (1/2 not within 8,000)")
    assert table_1(study).t90.item() == ">5,000, 1/3 not within 9,000"


def test_stale_and_untreated_runs_feed_no_verdict(invent, tmp_path):
    stale, untreated = invent(op="x3_xy"), invent(FOURIER, "intervention=online_dim", op="max", t90=50)
    invent(FOURIER, op="max", t90=50)
    results = grokking.load(tmp_path)
    assert geometry.CLAIMS.table(Study(results, tmp_path)).runs.any()
    results.runs = results.runs.assign(stale=results.runs.run == stale, untreated=results.runs.run == untreated)
    study = Study(results, tmp_path)
    assert not geometry.CLAIMS.table(study).runs.any()
    ours = table_3(study).set_index(["task", "method"]).ours["max"]
    assert (ours["none"], ours["online_dim"], ours["svd"]) == ("50", "1 untreated", "not run")


def test_precisions_are_neither_pooled_nor_compared(invent, tmp_path):
    invent(seed=0)
    invent(seed=1, precision="bf16")
    invent("intervention=kick", seed=0, precision="bf16")
    for overrides, seed in ([], 0), (["precision=bf16"], 1):
        study = study_of(tmp_path, *overrides)
        assert study.select().seed.tolist() == [seed]
        assert geometry.CLAIMS.table(study).runs.iloc[-1] == 0  # The kick has no baseline in its own precision.
    assert "For the 2 in bf16, give the report precision=bf16" in study_of(tmp_path).notes()[0]
