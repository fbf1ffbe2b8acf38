"""Four general plots, from which every figure is built. Each takes a tidy table and the names of its columns."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from grokking.multirun.report.outcomes import Outcomes
from grokking.multirun.report.settings import show
from grokking.storage.folder import write_atomically

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
STAR: Any = {"marker": "*", "markersize": 10, "color": "black", "markerfacecolor": "white", "linestyle": "none"}
STAR |= {"markeredgewidth": 0.7, "zorder": 6}
BESIDE: Any = {"color": "#555555", "linestyle": "--", "linewidth": 0.8}
STATED: Any = {"color": "#F0E442", "alpha": 0.35, "linewidth": 0, "zorder": 0}


class Style(NamedTuple):
    colour: Any
    marker: str
    dash: Any = "-"


Styles = dict[Any, Style]  # For each value of `hue`.


@dataclass
class Plot:
    """`hue` splits the data by colour, and `panel` into panels. Titles default to the columns' names."""

    data: pd.DataFrame
    x: str
    y: str
    hue: str | None = None
    panel: str | None = None
    log: str = ""  # The axes that are logarithmic: "x", "y" or "xy".
    level: float | None = None  # A horizontal line to compare with.
    title: str = ""
    _: KW_ONLY
    published: pd.DataFrame | None = None  # Points to draw as stars, with the columns `x`, `y`, and any of the others.
    stated: tuple[float, float] | None = None  # A published range of y, to shade.
    limits: tuple[float, float] | None = None  # Of y.
    names: Mapping[Any, str] = field(default_factory=dict)  # For readers, of the values of any column.

    def name(self, value: object) -> str:
        return self.names.get(value) or show(value)

    def stars(self, data: pd.DataFrame) -> pd.DataFrame:
        """The published points that belong with these rows."""
        points = pd.DataFrame(columns=[self.x, self.y]) if self.published is None else self.published
        for column in {self.panel, self.hue} & set(points):
            points = points[points[column].isin(data[column])]
        return points

    def draw_published(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        if self.stated:
            ax.axhspan(*self.stated, **STATED)
        for _, point in self.stars(data).iterrows():
            if (x := self.place(point, data, styles)) is not None:
                fill = styles[point[self.hue]].colour if self.hue in point else "white"
                ax.plot(x, point[self.y], **STAR | {"markerfacecolor": fill})

    def place(self, point: pd.Series, data: pd.DataFrame, styles: Styles) -> float | None:
        return float(point[self.x])

    def groups(self, data: pd.DataFrame, styles: Styles) -> list[tuple[pd.DataFrame, Any, str, str]]:
        if self.hue is None:
            return [(data, *styles[None])]
        return [(part, *styles[value]) for value in styles if len(part := data[data[self.hue] == value])]

    def columns(self) -> list[str]:
        """Those that the figure's CSV file holds."""
        named = [value for value in vars(self).values() if isinstance(value, str) and value in self.data]
        return list(dict.fromkeys([*(c for c in ("run", "seed", "never", "censored") if c in self.data), *named]))

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        raise NotImplementedError


@dataclass
class Lines(Plot):
    """A line for each run. With `band`, also their median and range, for as long as all of them last."""

    band: bool = False
    mark: str | None = None  # A column of x values, at which each run's line gets a dot.
    faint: str | None = None  # A second column of y values, drawn behind.
    low: str | None = None
    high: str | None = None
    arrows: bool = False
    beside: str | None = None  # A column of shares, dashed, against an axis of its own on the right.
    same_x: bool = False  # In all panels.

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        if self.beside:
            right = ax.twinx()
            right.set(ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
            right.spines.right.set_visible(True)
            for _, run in self.data[self.data.run.isin(data.run)].dropna(subset=self.beside).groupby("run"):
                right.plot(run[self.x].to_numpy(), run[self.beside].to_numpy(), **BESIDE)
        for part, colour, marker, dash in self.groups(data, styles):
            runs = [run for _, run in part.groupby("run", sort=False)]
            banded = self.band and len(runs) > 1
            for run in runs:
                x, y = run[self.x].to_numpy(), run[self.y].to_numpy()
                line: Any = {"linewidth": 0.6, "alpha": 0.45} if banded else {"linewidth": 1.2, "alpha": 0.9}
                line |= {"color": colour, "linestyle": dash, "marker": marker if self.arrows or len(x) == 1 else None}
                if self.faint:
                    ax.plot(x, run[self.faint].to_numpy(), **line | {"alpha": 0.35, "linewidth": 0.9})
                ax.plot(x, y, **line)
                if self.mark:
                    at = x == run[self.mark].iloc[0]
                    ax.plot(x[at], y[at], "o", color=colour, markersize=5, markeredgecolor="black", zorder=5)
                if self.low and self.high:
                    ax.fill_between(x, run[self.low], run[self.high], color=colour, alpha=0.25, linewidth=0)
                for i in range(len(x) - 1 if self.arrows else 0):
                    arrow = {"arrowstyle": "->", "color": colour, "shrinkB": 4}
                    ax.annotate("", (x[i + 1], y[i + 1]), (x[i], y[i]), arrowprops=arrow)
            if banded:
                wide = part.pivot(index=self.x, columns="run", values=self.y).dropna()
                ax.fill_between(wide.index, wide.min(axis=1), wide.max(axis=1), color=colour, alpha=0.2, linewidth=0)
                ax.plot(wide.index, wide.median(axis=1), color=colour, linewidth=1.6)


@dataclass
class Dots(Plot):
    """A dot for each run over categories or doses, with their median. A cross is an `outcome` that did not come."""

    joined: bool = False

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        order = categories(self.data[self.x])
        for i, (part, colour, marker, _) in enumerate(self.groups(data, styles)):
            x = part[self.x].map({value: n for n, value in enumerate(order)}).astype(float) + self._shift(i, data)
            within = x.groupby(x)  # Seeds often tie, so each has a place of its own.
            spread = (within.cumcount() + 0.5) / within.transform("size") - 0.5
            apart, found = x + spread * min(0.3, 0.8 * self._room(data)), Outcomes.read(part, self.y)
            ax.plot(apart[~found.never], found.when[~found.never], marker, color=colour, markersize=3, alpha=0.7)
            ax.plot(apart[found.never], found.when[found.never], "x", color=colour, markersize=6)
            places = np.unique(x)
            middle = np.ma.masked_invalid([found[x.to_numpy() == place].median() for place in places])
            ax.plot(places, middle, "_", color=colour, markersize=10, linestyle="-" if self.joined else "none")
        _label(ax, list(map(self.name, order)))
        ax.set_xlim(-0.6, len(order) - 0.4)

    def place(self, point: pd.Series, data: pd.DataFrame, styles: Styles) -> float | None:
        if point[self.x] not in (order := categories(self.data[self.x])):
            return None
        hues = [value for value in styles if self.hue and (data[self.hue] == value).any()]
        return order.index(point[self.x]) + (self._shift(hues.index(point[self.hue]), data) if self.hue in point else 0)

    def _room(self, data: pd.DataFrame) -> float:
        """The width that each colour has at one x."""
        return 0.7 / (data[self.hue].nunique() if self.hue not in (None, self.x) else 1)

    def _shift(self, index: int, data: pd.DataFrame) -> float:
        return (index + 0.5) * self._room(data) - 0.35 if self.hue != self.x else 0


@dataclass
class Scatter(Plot):
    """Points, with lines y = scale·x^exponent to compare with, each under its label."""

    laws: dict[str, tuple[float, float]] = field(default_factory=dict)

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        for part, colour, marker, _ in self.groups(data, styles):
            ax.plot(part[self.x], part[self.y], marker, color=colour, markersize=4, alpha=0.8)
        x = np.linspace(data[self.x].min(), data[self.x].max(), 50)
        for (label, (scale, exponent)), dash in zip(self.laws.items(), ["--", ":"], strict=False):
            ax.plot(x, scale * x**exponent, dash, color="#555555", linewidth=1, label=label)
        if self.laws:
            ax.legend(frameon=False, fontsize=8)


@dataclass
class Heat(Plot):
    """The median of `value` in each cell, which is also written there; or the `share` of runs with that `outcome`."""

    value: str = ""
    share: bool = False

    def draw(self, ax: Axes, data: pd.DataFrame, styles: Styles) -> None:
        xs, ys = categories(data[self.x]), categories(data[self.y])
        cells = {
            (ys.index(y), xs.index(x)): Outcomes.read(part, self.value)
            for (y, x), part in data.dropna(subset=self.value).groupby([self.y, self.x])
        }
        grid = np.full((len(ys), len(xs)), np.nan)
        for place, found in cells.items():
            grid[place] = found.share() if self.share else found.median()
        shown = np.ma.masked_invalid(grid)
        wide = not self.share and shown.count() and shown.min() > 0 and shown.max() > 20 * shown.min()
        norm = LogNorm() if wide else Normalize(0, 1) if self.share else Normalize()
        ax.pcolormesh(
            np.arange(len(xs) + 1) - 0.5, np.arange(len(ys) + 1) - 0.5, shown, cmap=colormaps["cividis"], norm=norm
        )
        for (row, column), cell in np.ndenumerate(grid):
            text = "" if np.isnan(cell) else f">{_brief(cells[row, column].within)}" if np.isinf(cell) else _brief(cell)
            dark = np.isfinite(cell) and norm(cell) < 0.5
            ax.text(column, row, text, ha="center", va="center", fontsize=7, color="white" if dark else "black")
        _label(ax, list(map(self.name, xs)))
        ax.set_yticks(range(len(ys)), [_clip(self.name(y), 17) for y in ys], fontsize=8)
        ax.grid(False)


def categories(values: pd.Series) -> list[Any]:
    """Numbers in their order; anything else as it first appears."""
    found = list(values.dropna().unique())
    return sorted(found) if pd.api.types.is_numeric_dtype(values) else found


def encode(figure: Figure, kind: str, dpi: int = 100) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A user's label may hold a character that the font lacks.
        figure.savefig(image := io.BytesIO(), format=kind, dpi=dpi)
    return image.getvalue()


def save_png(figure: Figure, path: Path, dpi: int = 100) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encode(figure, "png", dpi))


def _brief(value: float) -> str:
    return f"{value / 1000:.0f}k" if abs(value) >= 10_000 else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _clip(text: str, length: int) -> str:
    """Names that differ, such as paths, mostly do so at one end."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[length // 2 - length + 1 :]}"


def _label(ax: Axes, order: list[str]) -> None:
    labels = [_clip(name, 18) for name in order]
    slanted = len(labels) * max(map(len, labels), default=0) > (28 if len(labels) < 5 else 24)
    ax.set_xticks(range(len(order)), labels, rotation=30 * slanted, ha="right" if slanted else "center")
