"""The figure that a sweep draws when it ends."""

import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from grokking.multirun.report import settings
from grokking.multirun.report.overview import has_accuracy
from grokking.multirun.report.plots import COLOURS, Lines, Style, save_png
from grokking.storage.results import Results

_DASHES = ("-", "--", ":")
_MOST_SEEDS, _MOST_PROBES = 20, 2
_USUAL_PROBES = ("defect", "fourier")


def draw(results: Results, path: Path) -> None:
    """A line for each run, and a style for each setting."""
    runs = settings.for_curves(results.runs)
    labels, chosen = runs.label.unique(), styles(runs)
    drawn = runs.loc[runs.label.isin(chosen), ["run", "label", "t_onset"]].groupby("label").head(_MOST_SEEDS)
    is_long = runs.steps.max() > 5 * max(runs.steps.min(), 1)
    plots = panels(results, drawn, first_step=int(is_long))
    figure = Figure(figsize=(9, 1 + 2.6 * len(plots)), layout="constrained")
    for panel, (name, plot) in zip(
        figure.subplots(len(plots), sharex=True, squeeze=False)[:, 0], plots.items(), strict=True
    ):
        plot.draw(panel, plot.data, chosen)
        panel.set(ylabel=name, yscale="log" if plot.log else "linear")
        panel.grid(alpha=0.2)
    panel.set(xlabel="step", xscale="log" if is_long and len(plot.data) else "linear")
    figure.legend(
        [Line2D([], [], color=style.colour, linestyle=style.dash) for style in chosen.values()],
        [textwrap.fill(label, 48).replace("$", r"\$") for label in chosen],
        loc="outside right upper",
        frameon=False,
        fontsize="small",
        title=f"first {len(chosen)} of {len(labels)} settings" if len(labels) > len(chosen) else None,
    )
    save_png(figure, path, dpi=120)


def styles(runs: pd.DataFrame) -> dict[str, Style]:
    """Where two keys vary, colours follow the one with more values, and dashes the other."""
    first, options = runs.drop_duplicates("label"), settings.options(runs)
    keys = sorted(settings.axes(options), key=lambda key: -options[key].nunique(dropna=False))
    codes = [pd.factorize(first.setting.map(options[key]), use_na_sentinel=False)[0] for key in keys]
    places = list(zip(*codes, strict=True))
    fits = len(keys) == 2 and codes[0].max() < len(COLOURS) and codes[1].max() < len(_DASHES)
    if not fits or len(set(places)) < len(first):
        places = [(colour, dash) for dash in range(len(_DASHES)) for colour in range(len(COLOURS))]
    return {label: Style(COLOURS[i], "o", _DASHES[j]) for label, (i, j) in zip(first.label, places, strict=False)}


def panels(results: Results, drawn: pd.DataFrame, first_step: int) -> dict[str, Lines]:
    """Accuracy, the defect, and the first column of further probes, by their axes' titles."""
    probes = (results.folders[run].summary() or {} for run in drawn.drop_duplicates("label").run)
    columns = {name: probe["columns"] for summary in probes for name, probe in summary.get("probes", {}).items()}
    further = [each[0] for name, each in columns.items() if each and name not in _USUAL_PROBES][:_MOST_PROBES]
    wanted = dict.fromkeys(["run", "step", "train_acc", "test_acc", "train_loss", "test_loss", "defect", *further])
    data = drawn.merge(results.metrics.reindex(columns=list(wanted))).query(f"step >= {first_step}")
    name, kind = ("accuracy", "acc") if has_accuracy(results) else ("loss", "loss")
    found = {f"test {name} (faint: training)": Lines(data, "step", f"test_{kind}", "label", faint=f"train_{kind}")}
    if (defects := data[data.defect > 0]).step.any():
        found["commutator defect (dot: onset)"] = Lines(defects, "step", "defect", "label", log="y", mark="t_onset")
    for column in further:
        if (known := data.dropna(subset=column)).step.any():
            found[column] = Lines(known, "step", column, "label")
    return found
