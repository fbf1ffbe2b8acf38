"""The tables and figures of the Fourier study, drawn from our runs."""

from collections.abc import Sequence

import pandas as pd

from grokking.multirun.report.figure import Catalogue
from grokking.multirun.report.outcomes import outcome, remarks, span
from grokking.multirun.report.plots import Dots, Lines, Plot
from grokking.multirun.report.studies import fourier_data as data
from grokking.multirun.report.studies.evidence import Sample
from grokking.multirun.report.studies.fourier_data import METHODS, TASKS, stage_1, stage_2, stage_4, steps_to_95
from grokking.multirun.report.studies.study import ANY, Study
from grokking.multirun.report.studies.verdicts import note

FIGURES = Catalogue()
_TIME = "steps to 95%"
_PUBLISHED_2 = pd.DataFrame(
    {"curriculum": name, "lam": lam, _TIME: step}
    for name, row in data.PUBLISHED_2.items()
    for lam, step in row.items()
    if step != data.STALLED
)
_STAGE_1 = {
    "dim_energy": ("DiM's Fourier energy", "random bases", "0.937", "0.964"),
    "dim_energy_against_any_direction": ("the same", "a random direction of the stream", "", ""),
    "distance_start": ("manifold distance at the start", "random bases", "0.92", ""),
    "distance_end": ("manifold distance at the end", "random bases", "0.007", "0.0025"),
    "distance_correlation": ("its correlation with test accuracy", "random bases", "", ""),
    "energy_embeddings": ("energy of the embeddings", "random bases", "0.82", "0.82"),
    "energy_post_attention": ("energy after attention", "random bases", "", ""),
    "energy_post_mlp": ("energy after the MLP", "random bases", "0.96", "0.96"),
    "attention_rank": ("attention effective rank", "the untrained model", "7", "8"),
    "fourier_ablation_loss": ("points lost to Fourier ablation", "random subspaces", "97.3", ""),
    "dim_ablation_loss": ("points lost to DiM ablation", "random directions", "0.03", ""),
}


def _median(rows: pd.DataFrame, column: str) -> str:
    return note(lambda: f"{Sample.of(rows, column):.3g}")


def _stated(step: int | str | None) -> str:
    return f"{step:,}" if isinstance(step, int) else step or ""


@FIGURES.add("fourier-calibration", "Calibration of the weight decay", "calibration")
def calibration(study: Study) -> pd.DataFrame:
    """Steps to 95% on each seed. The fit is the decay at which the medians match the published times, on average
    over λ and by least squares in the logarithms. Fitted numbers are no verdict, and these seeds are in none."""
    runs = outcome(data.calibration(study), "t95").sort_values("seed")
    fit = data.fitted_decay(runs)
    return pd.DataFrame(
        {
            "λ": f"{lam:g}",
            "wd": f"{wd:g}",
            "ours": "; ".join(f"{'>' * run.never}{run.when:,.0f}" for run in cell.itertuples()),
            "published": f"{cell.published.iloc[0]:,.0f}",
            "fitted wd": f"{fit:.2g}" if pd.notna(fit) else "too few runs",
        }
        for (lam, wd), cell in runs.groupby(["lam", "wd"])
    )


@FIGURES.add("fourier-table-1", "Stage 1. The manifold in numbers", "stage1")
def table_1(study: Study) -> pd.DataFrame:
    """Addition, in the natural basis: the median over seeds with its interval. Energies count bins."""
    table, lines = stage_1(study, "manifold", ANY, basis=["natural", "none"]), []
    for p, part in table.groupby("p"):
        for quantity, (name, control, *published) in _STAGE_1.items():
            merged, bins = (part[part.quantity == quantity + ending] for ending in ("", "_bins"))
            rows = bins if len(bins) else merged
            cells = {"ours": (rows, "value"), "in modes": (merged, "value"), "control": (rows, "control")}
            text = {title: _median(*cell) for title, cell in cells.items()}
            text |= {"in modes": text["in modes"] * bool(len(bins)), "control": f"{text['control']} ({control})"}
            stated = dict(zip([59, 113], published, strict=True)).get(p, "")
            lines.append({"p": p, "quantity": name, "published": stated} | text)
    return pd.DataFrame(lines)


@FIGURES.add("fourier-1", "Stage 1. Grokking as a move onto the manifold", "stage1")
def figure_1(study: Study) -> list[Plot]:
    """Addition, a line for each seed: accuracy, the Fourier energy at each site, and the manifold distance. The
    operand's site is left out, as its energy is the embeddings'."""
    energy = stage_1(study, "manifold_curves", basis="natural").query("site != 'operand'")
    curves = study.curves(energy[["run"]].drop_duplicates()).rename(
        columns={"train_acc": "training", "test_acc": "test"}
    )
    stream, end = energy[energy.site == "post_mlp"], data.PUBLISHED_1[59]
    sites = pd.concat([energy, stream.assign(site="random bases, after the MLP", energy_bins=stream.control_bins)])
    accuracy = curves.melt(["run", "step"], ["training", "test"], "split", "accuracy")
    grokked = pd.DataFrame({"step": [end], "accuracy": 0.95, "split": "test"})
    finals = pd.DataFrame({"step": end, "fourier_energy_bins": [0.82, 0.96], "site": ["embeddings", "post_mlp"]})
    distances = pd.DataFrame({"step": [0, end], "manifold_distance": [0.92, 0.007]})
    stream = stream.assign(manifold_distance=1 - stream.energy_bins)
    return [
        Lines(accuracy, "step", "accuracy", "split", published=grokked),
        Lines(
            sites.assign(fourier_energy_bins=sites.energy_bins), "step", "fourier_energy_bins", "site", published=finals
        ),
        Lines(stream, "step", "manifold_distance", "site", log="y", published=distances),
    ]


@FIGURES.add("fourier-2", "Stage 1. The diff-of-means, ablation and activation addition", "stage1")
def figure_2(study: Study) -> list[Plot]:
    """The DiM's spectrum for each seed; test accuracy lost to each ablation; and the test accuracy of a memorised
    model when a direction is added to its stream."""
    lost = stage_1(study, "manifold", quantity=["fourier_ablation_loss", "dim_ablation_loss"])
    lost = lost.assign(
        removed=lost.quantity.map({"fourier_ablation_loss": "Fourier subspace", "dim_ablation_loss": "DiM"})
    )
    lost = lost.rename(columns={"value": "the study's", "control": "random"})
    return [
        Lines(stage_1(study, "dim_spectrum", basis="natural"), "mode", "share", "op"),
        Dots(
            lost.melt(["run", "removed"], ["the study's", "random"], "direction", "points lost"),
            "removed",
            "points lost",
            "direction",
            published=pd.DataFrame(
                {"removed": ["Fourier subspace", "DiM"], "points lost": [97.3, 0.03], "direction": "the study's"}
            ),
        ),
        Dots(stage_1(study, "activation_addition"), "multiple", "test_acc", "direction", joined=True),
    ]


@FIGURES.add("fourier-table-2", "Stage 2. Steps to 95%, by curriculum and λ", "stage2")
def table_2(study: Study) -> pd.DataFrame:
    """The median over seeds with its interval. Small-p transfer includes the small model's steps."""
    runs = stage_2(study)
    return pd.DataFrame(
        {
            "curriculum": name,
            "λ": f"{lam:g}",
            "published": _stated(stated),
            "ours": steps_to_95(cell),
            "held": steps_to_95(cell, "t_held"),
        }
        for name, row in data.PUBLISHED_2.items()
        for lam, stated in row.items()
        for cell in [runs[(runs.curriculum == name) & (runs.lam == lam)]]
    )


@FIGURES.add("fourier-3", "Stage 2. The Fourier penalty", "stage2")
def figure_3(study: Study) -> list[Plot]:
    """Addition: accuracy and energy at each λ without a curriculum, and t95 with each that was run; then each basis
    at λ = 10."""
    runs = stage_2(study).sort_values("curriculum", key=lambda names: names.map(data.CURRICULA.index))
    plain = runs[runs.curriculum == "none"]
    curves = study.curves(plain).drop(columns="lam").merge(plain[["run", "lam"]])
    bases = outcome(data.select(study, "fourier", op=["add", "mul"], basis=ANY), "t95", _TIME)
    crossings = _PUBLISHED_2.query("curriculum == 'none'").rename(columns={_TIME: "step"}).assign(test_acc=0.95)
    return [
        Lines(curves, "step", "test_acc", "lam", log="x", band=True, published=crossings),
        Lines(curves, "step", "fourier_energy_bins", "lam", log="x", band=True),
        Dots(outcome(runs, "t95", _TIME), "lam", _TIME, "curriculum", log="y", joined=True, published=_PUBLISHED_2),
        Dots(bases, "intervention.fourier.basis", _TIME, "op", log="y"),
    ]


def _stage_3(study: Study, having: str | None = None) -> pd.DataFrame:
    """On the two quick tasks, online DiM has a period short enough to act."""
    runs = data.select(study, METHODS, op=TASKS, period=[10, 500], having=having)
    period = runs.get("intervention.online_dim.period", pd.Series(float("nan"), runs.index))
    return runs[period.isna() | ((period == 10) == runs.op.isin(TASKS[2:]))]


@FIGURES.add("fourier-table-3", "Stage 3. Steps to 95%, by task and method", "stage3")
def table_3(study: Study) -> pd.DataFrame:
    """The median over seeds with its interval. An untreated run ended before its method first acted."""
    runs = _stage_3(study)
    untreated = study.maybe("fourier", METHODS, op=TASKS, period=ANY, untreated=True)

    def cell(op: str, method: str) -> str:
        counted, others = (some[(some.op == op) & (some.intervention == method)] for some in (runs, untreated))
        return (steps_to_95(counted) + remarks({"untreated": len(others)})).removeprefix("not run, ")

    return pd.DataFrame(
        {
            "task": op,
            "method": method,
            "published": _stated(stated),
            "ours": cell(op, method),
        }
        for op, row in data.PUBLISHED_3.items()
        for method, stated in row.items()
    )


@FIGURES.add("fourier-4", "Stage 3. Methods that do not know the basis", "stage3")
def figure_4(study: Study) -> list[Plot]:
    """Test accuracy, then the embeddings' effective rank. A line for each seed."""
    curves = study.curves(_stage_3(study, "effective_rank"))
    crossings = pd.DataFrame(
        {"op": op, "intervention": method, "step": step, "test_acc": 0.95}
        for op, row in data.PUBLISHED_3.items()
        for method, step in row.items()
        if isinstance(step, int)
    )
    return [
        Lines(curves, "step", "test_acc", "intervention", "op", "x", published=crossings),
        Lines(curves, "step", "effective_rank", "intervention", "op", "x"),
    ]


@FIGURES.add("fourier-table-4", "Stage 4. Two operations in one model", "stage4")
def table_4(study: Study) -> pd.DataFrame:
    """At the last step, the median over seeds: accuracy on add and mul, then energy in the natural and dlog bases.
    The study ran 200,000 steps."""

    def cell(values: Sequence[float]) -> str:
        return "{:.1%}, {:.1%}, {:.3f}, {:.3f}".format(*values) if values else ""

    return pd.DataFrame(
        {
            "layers": layers,
            "λ": f"{lam:g}",
            "published": cell(data.PUBLISHED_4.get((layers, lam), [])),
            "ours": cell(list(runs[data.FINALS].median())),
            "steps": span(runs.steps),
            "seeds": len(runs),
        }
        for (layers, lam), runs in stage_4(study).groupby(["layers", "lam"])
    )


@FIGURES.add("fourier-5", "Stage 4. Accuracy and energy for each operation", "stage4")
def figure_5(study: Study) -> list[Plot]:
    """A line for each seed."""

    def named(layers: int, lam: float) -> str:
        return f"{layers} layer{'s' * (layers > 1)}, λ = {lam:g}"

    runs, finals = stage_4(study), pd.DataFrame(data.PUBLISHED_4.values(), columns=data.FINALS)
    curves = study.curves(runs.assign(model=list(map(named, runs.layers, runs.lam))), "model")
    finals = finals.assign(model=[named(*key) for key in data.PUBLISHED_4], step=200_000)
    return [Lines(curves, "step", column, "model", published=finals) for column in data.FINALS]
