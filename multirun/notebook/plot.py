"""Any column against the step or a key, drawn with the report's plots. Different settings are never pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from grokking.errors import UserError, nearest
from grokking.multirun.notebook.summary import counted, readable, recorded
from grokking.multirun.report import figure, settings
from grokking.multirun.report.outcomes import outcome
from grokking.multirun.report.plots import Dots, Heat, Lines, Plot, Styles, categories, encode
from grokking.multirun.report.sweep_figures import along
from grokking.storage.events import EVENTS
from grokking.storage.results import Results

PHASES = {"confusion": "#DDDDDD", "memorisation": "#E69F00", "grokking": "#56B4E9", "comprehension": "#009E73"}
_MOST_PANELS = 24


class Shown(Figure):
    """A notebook shows it without pyplot, which would keep it alive and show it twice."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png")


def phases(runs: pd.DataFrame, delay: float) -> pd.Series:
    """Those of Liu et al. (2022), arXiv:2205.10343, here by the events `t_mem` and `t95`."""
    generalised = np.where(runs.t95 - runs.t_mem >= delay, "grokking", "comprehension")
    fitted = np.where(runs.t_mem.notna(), "memorisation", "confusion")
    return pd.Series(np.where(runs.t95.notna(), generalised, fitted), runs.index)


@dataclass
class Phases(Heat):
    """Each cell is divided among the phases of its seeds."""

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        super().draw(ax, data.assign(**{self.value: np.nan}), styles)
        xs, ys = categories(data[self.x]), categories(data[self.y])
        for (x, y), cell in data.groupby([self.x, self.y]):
            left, bottom = xs.index(x) - 0.47, ys.index(y) - 0.47
            for phase, colour in PHASES.items():
                if width := 0.94 * (cell[self.value] == phase).mean():
                    ax.add_patch(Rectangle((left, bottom), width, 0.94, color=colour, linewidth=0, label=phase))
                    left += width


def plot(
    results: Results, y: str | Sequence[str] | None, x: str, hue: str | None, log: str | None, delay: float
) -> Figure:
    if results.metrics.empty:
        raise UserError("There are no records to plot.")
    if log not in (None, "", "x", "y", "xy"):
        raise UserError(f"log={log!r} must name the logarithmic axes: 'x', 'y', 'xy' or ''.")
    sweep = _Sweep(results, log)
    x, ys = sweep.column(x), [sweep.column(name) for name in ([y] if isinstance(y, str) else y or [])]
    if x in sweep.measured:
        usual = [name for name in ("test_acc", "test_loss") if name in sweep.measured]
        plots = [sweep.curves(x, name, hue, with_training=not ys) for name in ys or usual]
    elif len(ys) == 1 and ys[0] not in (*sweep.measured, *EVENTS, *sweep.outcomes):
        plots = [sweep.diagram(x, ys[0], hue or "phase", delay)]
    else:
        plots = [sweep.against_key(x, name, hue) for name in ys or ["t95"]]
    for each in plots:
        if not len(figure.drawable(each)):
            raise UserError(f"No run that counts has values of {each.y} and {each.x} that can be drawn.")
    if sum(each.data[each.panel].nunique() if each.panel else 1 for each in plots) > _MOST_PANELS:
        raise UserError(f"So many other keys vary that this needs over {_MOST_PANELS} panels. Sweep fewer of them.")
    canvas = figure.draw(plots, {}, Shown)
    if isinstance(plots[0], Phases):
        handles = [Patch(color=colour, label=phase) for phase, colour in PHASES.items()]
        canvas.legend(handles=handles, loc="lower center", ncols=4, frameon=False, fontsize=9)
    return canvas


class _Sweep:
    outcomes = ("steps", "seconds", "lead")

    def __init__(self, results: Results, log: str | None) -> None:
        self.results, self.log, self.runs = results, log, readable(results)
        self.measured = [name for name in recorded(results) if results.metrics[name].notna().any()]
        self.options = settings.options(self.runs)

    def column(self, name: str) -> str:
        """It may be given as it is shown, as `model` is."""
        known = {column: column for column in self.runs} | {settings.short(column): column for column in self.options}
        if name not in known:
            likely = [*self.measured, *EVENTS, *map(settings.short, self.options), "seed"]
            raise UserError(f"There is no column or key {name}. {nearest(name, likely)}")
        return known[name]

    def curves(self, x: str, y: str, hue: str | None, with_training: bool) -> Plot:
        if y not in self.measured:
            raise UserError(f"{y} has no value at each {x}. Plot it against a key, as in x='lr'.")
        runs = self.runs.assign(label=settings.for_curves(self.runs).label)
        runs, hue, panel = self._split(runs, [], hue)
        kept = runs[list(dict.fromkeys(["run", *filter(None, (hue, panel))]))]
        data = kept.merge(self.results.metrics[["run", *self.measured]], on="run")
        log = self._log(y, "x" * (x.endswith("_loss") or (x == "step" and _is_wide(data.step))))
        faint = y.replace("test", "train") if with_training else None
        title = "faint: training" * with_training
        return Lines(data, x, y, hue, panel, log, title=title, band=x == "step", faint=faint)

    def against_key(self, x: str, y: str, hue: str | None) -> Plot:
        runs, hue, panel = self._split(self._valued(y), [x], hue)
        return Dots(runs, x, y, hue, panel, self._log(y), joined=pd.api.types.is_numeric_dtype(runs[x]))

    def diagram(self, x: str, y: str, value: str, delay: float) -> Plot:
        if value == "phase":
            runs, _, panel = self._split(counted(self.runs).assign(phase=lambda r: phases(r, delay)), [x], y)
            return Phases(runs, x, y, panel=panel, value=value)
        runs, _, panel = self._split(self._valued(value := self.column(value)), [x], y)
        return Heat(runs, x, y, panel=panel, title=f"median {figure.title_of(value)}", value=value)

    def _valued(self, column: str) -> pd.DataFrame:
        runs = counted(self.runs)
        if not pd.api.types.is_numeric_dtype(runs[column]):
            raise UserError(f"{column} is not a number.")
        return outcome(runs, column, column) if column in EVENTS else runs

    def _split(
        self, runs: pd.DataFrame, keys: list[str], hue: str | None
    ) -> tuple[pd.DataFrame, str | None, str | None]:
        """The runs, and the columns for colour and for panels, which between them take up all else that varies."""
        hue = hue and self.column(hue)
        if hue in self.measured:
            raise UserError(f"hue={hue} changes along a run. Colour by a key, such as lr.")
        if not hue and not keys:
            return runs, "label", None
        if not hue and len(others := [axis for axis in settings.axes(self.options) if axis not in keys]) == 1:
            hue = others[0]
        placed = [key for key in (*keys, hue) if key and key in self.options]
        runs = along(runs, self.options, *placed)
        for key in filter(None, (*keys, hue)):
            if runs[key].isna().any():  # As an option is where its part is absent. Such runs are drawn too.
                runs[key] = runs[key].map(settings.show)
        runs["with"] = runs.rest + runs.label.str.extract(r"((?: \(stale\)| #\d+| \(untreated\))*)$")[0]
        is_pooled = runs.groupby(list({*keys, hue} - {None})).label.nunique().max() > 1
        rest = "with" if is_pooled else None
        return (runs, hue, rest) if hue else (runs, rest, None)

    def _log(self, y: str, x: str = "") -> str:
        wide = y.endswith("loss") or y == "defect" or (y in EVENTS and not (self.runs[y] == 0).any())
        return x + "y" * wide if self.log is None else self.log


def _is_wide(steps: pd.Series) -> bool:
    return bool(steps.max() >= 100 * steps[steps > 0].min())
