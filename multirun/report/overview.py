"""What a sweep shows when it ends: a table and a figure."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from rich import box
from rich.table import Table
from rich.text import Text

from grokking.multirun.report import settings
from grokking.storage.folder import write_atomically
from grokking.storage.results import Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
DASHES = ["-", "--", ":"]


def table(results: Results) -> Table:
    lines = settings.overview(results.runs)
    shown = Table(box=box.SIMPLE_HEAD, caption="Steps are medians over seeds.", caption_justify="left")
    for column in lines:
        shown.add_column(column, justify="left" if column == "setting" else "right", overflow="fold")
    for line in lines.itertuples(index=False):
        shown.add_row(*map(Text, line))
    return shown


def draw(results: Results, path: Path) -> None:
    """Accuracy and defect against step: a line for each run, and a style for each setting."""
    groups = list(settings.labelled(results.runs).groupby("label", sort=False))
    shown, metrics = groups[: len(COLOURS) * len(DASHES)], results.metrics
    columns = {"test_acc": "test accuracy (faint: training)"}
    if "defect" in metrics and (metrics.defect > 0).any():
        columns["defect"] = "commutator defect (dot: onset)"
    figure = Figure(figsize=(9, 1 + 2.6 * len(columns)), layout="constrained")
    panels = dict(zip(columns, figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0], strict=True))
    curves = metrics.groupby("run")
    for i, (label, runs) in enumerate(shown):
        style = {"color": COLOURS[i % len(COLOURS)], "linestyle": DASHES[i // len(COLOURS)], "linewidth": 1.3}
        drawn = runs[runs.run.isin(curves.groups)].head(20)
        for n, run in enumerate(drawn.itertuples()):
            curve = curves.get_group(run.run)
            panels["test_acc"].plot(curve.step, curve.train_acc, alpha=0.2, **style)
            panels["test_acc"].plot(
                curve.step, curve.test_acc, label=None if n else label.replace("$", r"\$")[:70], **style
            )
            if "defect" in panels:
                curve = curve[curve.defect > 0]
                panels["defect"].semilogy(curve.step, curve.defect, **style)
                onset = curve[curve.step == run.t_onset]
                panels["defect"].plot(onset.step, onset.defect, "o", color=style["color"])
    for column, panel in panels.items():
        panel.set_ylabel(columns[column])
        panel.grid(alpha=0.2)
    panel.set_xlabel("step")
    if results.runs.steps.max() > 5 * max(results.runs.steps.min(), 1):
        first = metrics.step[metrics.step > 0].min()
        panel.set_xscale("log")
        panel.set_xlim(left=first)
    title = f"first {len(shown)} of {len(groups)} settings" if len(groups) > len(shown) else None
    figure.legend(loc="outside right upper", frameon=False, fontsize="small", title=title)
    figure.savefig(image := io.BytesIO(), format="png", dpi=120)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, image.getvalue())
