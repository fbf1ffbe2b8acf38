"""The tables and figures of the Fourier study, drawn from our runs."""

from typing import Any

import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.figure import Catalogue
from grokking.multirun.report.outcomes import Outcomes, outcome, remarks, span
from grokking.multirun.report.plots import Dots, Heat, Lines, Plot
from grokking.multirun.report.studies.study import ANY, Study

FIGURES = Catalogue()
CURRICULA = ["none", "frequency_ordered", "relevant_first", "small_p"]
METHODS = ["none", "fourier", "spectral", "svd", "online_dim", "grokfast"]
TASKS = ["add", "mul", "max", "greater"]
_STAGE_1 = {
    "dim_energy": ("DiM's Fourier energy", "random bases", "0.937", "0.964"),
    "dim_energy_against_any_direction": ("the same", "a random direction of the stream", "", ""),
    "distance_start": ("manifold distance at the start", "random bases", "0.92", ""),
    "distance_end": ("manifold distance at the end", "random bases", "0.007", "0.0025"),
    "distance_correlation": ("its correlation with test accuracy", "random bases", "", ""),
    "energy_embeddings": ("energy of the embeddings", "random bases", "0.82", "0.82"),
    "energy_operand": ("energy at the operand", "random bases", "", ""),
    "energy_post_attention": ("energy after attention", "random bases", "", ""),
    "energy_post_mlp": ("energy after the MLP", "random bases", "0.96", "0.96"),
    "attention_rank": ("attention effective rank", "the untrained model", "7", "8"),
    "fourier_ablation_loss": ("points lost to Fourier ablation", "random subspaces", "97.3", ""),
    "dim_ablation_loss": ("points lost to DiM ablation", "random directions", "0.03", ""),
}
_STAGE_2: dict[str, list[object]] = {
    "none": ["stalled", 9361, 5290, 2156, 1416],
    "frequency_ordered": [29819, 10117, 10094, 10050, 10055],
    "relevant_first": [12559, 12811, 11027, 15546, 10059],
    "small_p": [37963, 35930, 15852, 15658, 15246],
}
_STAGE_3: dict[str, list[object]] = {
    "add": ["stalled", 1416, "stalled", "stalled", "stalled", "stalled"],
    "mul": ["stalled", "stalled", 23217, "", "stalled", 41688],
    "max": [50, 52, 52, "", 209, 2092],
    "greater": [57, 60, 59, "", 500, 66],
}
_STAGE_4 = {
    (1, 0): "1.1%, 4.7%, 0.158, 0.138",
    (1, 10): "25.7%, 15.9%, 0.776, 0.768",
    (2, 10): "35%, 32%, 0.776, 0.762",
    (2, 1): "33%, 63%, 0.71, 0.73",
}


def stage_1(study: Study, table: str, p: Any = None, **equal: object) -> pd.DataFrame:
    runs = study.select("fourier", having=table, **({} if p is None else {"p": p}))
    return study.rows(table, runs, "p", **equal)


def stage_2(study: Study, curriculum: str | list[str] = CURRICULA) -> pd.DataFrame:
    """A run with no penalty counts as λ = 0. A small-p run's steps include the small model's."""
    runs = pd.concat(
        [study.select("fourier", "fourier", curriculum, lam=ANY), study.maybe("fourier", "none", curriculum)]
    )
    before = runs.get("curriculum.small_p.steps", pd.Series(0, index=runs.index)).fillna(0)
    runs = runs.assign(lam=runs.lam.fillna(0), **{c: runs[c] + before for c in ("t95", "t_held", "steps", "budget")})
    return runs.drop_duplicates(["curriculum", "lam", "seed"])


def stage_4(study: Study) -> pd.DataFrame:
    runs = study.select("multi_op", ["none", "dual"], lam=ANY, layers=ANY, having="fourier_energy_dlog")
    finals = {
        name: study.last(runs, name)
        for name in ("test_acc_add", "test_acc_mul", "fourier_energy", "fourier_energy_dlog")
    }
    return runs.assign(lam=runs.lam.fillna(0), layers=runs["model.layers"].astype(int), **finals)


def steps_to_95(runs: pd.DataFrame, event: str = "t95") -> str:
    if runs.empty:
        return "not run"
    found = Outcomes.of(runs, event)
    if found.never.all():
        return f"0/{len(runs)} within {span(found.when)}"
    return found.interval() + found.missed() + remarks({"fell back": runs.fell_back.sum() * (event == "t95")})


@FIGURES.add("fourier-table-1", "Stage 1. The manifold in numbers", "stage1")
def table_1(study: Study) -> pd.DataFrame:
    """Addition, in the natural basis: the mean over seeds with its 95% interval."""
    table, lines = stage_1(study, "manifold", ANY, basis=["natural", "none"]), []
    for p, part in table.groupby("p"):
        for quantity, (name, control, *published) in _STAGE_1.items():
            rows = part[part.quantity == quantity]
            ours, theirs = (f"{statistics.mean(rows[column], rows.seed):.3g}" for column in ("value", "control"))
            stated = dict(zip([59, 113], published, strict=True)).get(p, "")
            lines.append(
                {"p": p, "quantity": name, "published": stated, "ours": ours, "control": f"{theirs} ({control})"}
            )
    return pd.DataFrame(lines)


@FIGURES.add("fourier-1", "Stage 1. Grokking as a move onto the manifold", "stage1")
def figure_1(study: Study) -> list[Plot]:
    """Addition, a line for each seed: accuracy, the Fourier energy at each site, and the manifold distance."""
    energy = stage_1(study, "manifold_curves", basis="natural")
    curves = study.curves(energy[["run"]].drop_duplicates()).rename(
        columns={"train_acc": "training", "test_acc": "test"}
    )
    stream = energy[energy.site == "post_mlp"]
    sites = pd.concat([energy, stream.assign(site="random bases, post_mlp", energy=stream.control)])
    return [
        Lines(curves.melt(["run", "step"], ["training", "test"], "split", "accuracy"), "step", "accuracy", "split"),
        Lines(sites.rename(columns={"energy": "Fourier energy"}), "step", "Fourier energy", "site"),
        Lines(stream.assign(manifold_distance=1 - stream.energy), "step", "manifold_distance", "op", log="y"),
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
        ),
        Dots(stage_1(study, "activation_addition"), "multiple", "test_acc", "direction", joined=True),
    ]


@FIGURES.add("fourier-table-2", "Stage 2. Steps to 95%, by curriculum and λ", "stage2")
def table_2(study: Study) -> pd.DataFrame:
    """The median over seeds with its 95% interval. Small-p transfer includes the small model's steps."""
    runs = stage_2(study)
    return pd.DataFrame(
        {
            "curriculum": name,
            "λ": lam,
            "published": stated,
            "ours": steps_to_95(cell),
            "held": steps_to_95(cell, "t_held"),
        }
        for name, row in _STAGE_2.items()
        for lam, stated in zip(["0", "0.01", "0.1", "1", "10"], row, strict=True)
        for cell in [runs[(runs.curriculum == name) & (runs.lam == float(lam))]]
    )


@FIGURES.add("fourier-3", "Stage 2. The Fourier penalty", "stage2")
def figure_3(study: Study) -> list[Plot]:
    """Addition: accuracy and energy at each λ without a curriculum, and median t95 with each; then each basis
    at λ = 10."""
    runs = stage_2(study)
    plain = runs[runs.curriculum == "none"]
    curves = study.curves(plain).drop(columns="lam").merge(plain[["run", "lam"]])
    bases = outcome(study.select("fourier", "fourier", op=["add", "mul"], basis=ANY), "t95", "steps to 95%")
    return [
        Lines(curves, "step", "test_acc", "lam", log="x", band=True),
        Lines(curves, "step", "fourier_energy", "lam", log="x", band=True),
        Heat(outcome(runs, "t95", "t95"), "lam", "curriculum", title="steps to 95%", value="t95"),
        Dots(bases, "intervention.fourier.basis", "steps to 95%", "op", log="y"),
    ]


@FIGURES.add("fourier-table-3", "Stage 3. Steps to 95%, by task and method", "stage3")
def table_3(study: Study) -> pd.DataFrame:
    """The median over seeds with its 95% interval. An untreated run ended before its method first acted."""
    runs = study.select("fourier", METHODS, op=TASKS)
    untreated = study.maybe("fourier", METHODS, op=TASKS, untreated=True)

    def cell(op: str, method: str) -> str:
        counted, others = (some[(some.op == op) & (some.intervention == method)] for some in (runs, untreated))
        return (steps_to_95(counted) + remarks({"untreated": len(others)})).removeprefix("not run, ")

    return pd.DataFrame(
        {
            "task": op,
            "method": method,
            "published": stated,
            "ours": cell(op, method),
        }
        for op, row in _STAGE_3.items()
        for method, stated in zip(METHODS, row, strict=True)
    )


@FIGURES.add("fourier-4", "Stage 3. Methods that do not know the basis", "stage3")
def figure_4(study: Study) -> list[Plot]:
    """Test accuracy, then the embeddings' effective rank. A line for each seed."""
    curves = study.curves(study.select("fourier", METHODS, op=TASKS, having="effective_rank"))
    return [Lines(curves, "step", column, "intervention", "op", "x") for column in ("test_acc", "effective_rank")]


@FIGURES.add("fourier-table-4", "Stage 4. Two operations in one model", "stage4")
def table_4(study: Study) -> pd.DataFrame:
    """At the last step, the mean over seeds: accuracy on add and mul, then energy in the natural and dlog bases.
    The study ran 200,000 steps."""
    return pd.DataFrame(
        {
            "layers": layers,
            "λ": f"{lam:g}",
            "published": _STAGE_4.get((layers, lam), ""),
            "ours": f"{runs.test_acc_add.mean():.1%}, {runs.test_acc_mul.mean():.1%}, "
            f"{runs.fourier_energy.mean():.3f}, {runs.fourier_energy_dlog.mean():.3f}",
            "steps": span(runs.steps),
            "seeds": len(runs),
        }
        for (layers, lam), runs in stage_4(study).groupby(["layers", "lam"])
    )


@FIGURES.add("fourier-5", "Stage 4. Accuracy and energy for each operation", "stage4")
def figure_5(study: Study) -> list[Plot]:
    """A line for each seed."""
    runs = stage_4(study)
    runs = runs.assign(
        model=[f"{n} layer{'s' * (n > 1)}, λ = {lam:g}" for n, lam in zip(runs.layers, runs.lam, strict=True)]
    )
    columns = ("test_acc_add", "test_acc_mul", "fourier_energy", "fourier_energy_dlog")
    return [Lines(study.curves(runs, "model"), "step", column, "model") for column in columns]
