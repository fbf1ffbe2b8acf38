"""Figures for any sweep: curves, phase diagrams, dose-response and spectra."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from grokking.multirun.report import settings
from grokking.multirun.report.figure import Figure, drawable, title_of
from grokking.multirun.report.plots import Dots, Heat, Lines, Plot
from grokking.multirun.report.studies.study import MissingRunsError, Study, outcome

_PER_FIGURE, _MOST_DIAGRAMS, _MOST_PANELS = 8, 6, 8
# The main columns, and whether their axis is logarithmic. A user's own columns follow them.
_CURVES = {"train_acc": False, "test_acc": False, "defect": True, "fourier_energy": False}
_EXTRAS: tuple[str, ...] = (
    "train_loss",
    "test_loss",
    "defect_p",
    "commutator_norm",
    "grad_norm",
    "attention_fraction",
    "weight_norm",
)
_EXTRAS += ("norm_", "key_frequency_", "train_acc_", "llc_spread", "alignment_null", "fourier_energy_dlog")
_NOT_METRICS = {"run", "step", "setup", "op", "lr", "wd", "lam", "seed", "intervention", "setting"}


def sweep_figures(study: Study) -> Iterator[Figure]:
    if study.results.metrics.empty:
        return
    runs = settings.labelled(study.results.runs)
    yield from _curves(study, runs)
    ended = runs[runs.run.isin(study.runs.run)]
    families = [family for _, family in ended.groupby(["setup", "intervention", "curriculum"], sort=False)]
    diagrams = [figure for family in families for figure in _phase_diagrams(family)]
    doses = [figure for family in families for figure in _dose_responses(family)]
    for kind, figures in ("phase", diagrams[:_MOST_DIAGRAMS]), ("dose", doses):
        for number, figure in enumerate(figures, start=1):
            figure.name = f"{kind}-{number}"
            yield figure
    yield from _spectra(study, runs)


def _pages(runs: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The runs of one set-up, a few settings at a time, each labelled by what varies on its page."""
    for _, group in runs.groupby("setup", sort=False):
        labels = list(group.label.unique())
        for start in range(0, len(labels), _PER_FIGURE):
            page = group[group.label.isin(labels[start : start + _PER_FIGURE])]
            yield page.assign(setting=settings.labelled(page).label)


def _shared(page: pd.DataFrame) -> str:
    words = [label.split(" ") for label in page.label.unique()]
    return " ".join(word for word in words[0] if all(word in other for other in words))


def _curves(study: Study, runs: pd.DataFrame) -> Iterator[Figure]:
    for number, page in enumerate(_pages(runs), start=1):
        data = study.curves(page, "setting").dropna(axis=1, how="all")
        own = [c for c in data if c not in _NOT_METRICS and c not in _CURVES and not c.startswith(_EXTRAS)]
        log_x = "x" * int(page.steps.max() > 10 * max(page.steps.min(), 1))
        hue = "op" if page.setting.str.fullmatch(r"op=\S+").all() else "setting"
        plots: list[Plot] = [
            Lines(data, "step", column, hue, log=log_x + "y" * _CURVES.get(column, False), band=True)
            for column in [*(c for c in _CURVES if c in data), *own][:12]
        ]
        if plots := [plot for plot in plots if len(drawable(plot))]:
            caption = "Thin lines are seeds. The thick line and the band are their median and range, while all last."
            yield Figure(f"curves-{number}", f"Curves: {_shared(page) or page.setup.iloc[0]}", caption, plots)


def _rest(runs: pd.DataFrame, *columns: str) -> pd.Series:
    """A label for all that varies among the runs but these columns and the seed."""
    copies = [c for c in runs if any(runs[c].equals(runs[column]) for column in columns)]
    others = runs.drop(columns=copies).assign(op=runs.op if "op" not in copies else "any")
    if "op" in copies:
        others = others.drop(columns="skip_zero")
    return settings.labelled(others).label.reindex(runs.index)


def _phase_diagrams(family: pd.DataFrame) -> Iterator[Figure]:
    for y, x in itertools.combinations(settings.axes(family), 2):
        data = family.assign(t90=family.t90.fillna(np.inf), grokked=family.t_stop.notna(), rest=_rest(family, x, y))
        plots: list[Plot] = []
        for rest, part in data.groupby("rest", sort=False):
            sizes = part[x].nunique(), part[y].nunique()
            if min(sizes) > 1 and max(sizes) <= 16 and len(plots) < _MOST_PANELS:
                where = f" ({rest})" * (data.rest.nunique() > 1)
                plots.append(Heat(part, x, y, title=f"share grokked{where}", value="grokked", mean=True))
                plots.append(Heat(part, x, y, title=f"median t90{where}", value="t90"))
        if plots:
            title = f"Phase diagram: {title_of(y)} against {title_of(x)}, {_describe(family)}"
            yield Figure("", title, "Each cell is one setting, over its seeds. An empty cell was not run.", plots)


def _dose_responses(family: pd.DataFrame) -> Iterator[Figure]:
    for column in family:
        if column.startswith("intervention.") and pd.api.types.is_numeric_dtype(family[column]):
            if family[column].nunique() < 2:
                continue
            data = outcome(family, "t90").rename(columns={"t90": "reached", "when": "t90"})
            plot = Dots(data.assign(setting=_rest(family, column)), column, "t90", "setting", joined=True)
            title = f"Dose-response: {title_of(column)}, {_describe(family)}"
            yield Figure("", title, "Dots are seeds, and the line joins their medians.", [plot])


def _describe(family: pd.DataFrame) -> str:
    first = family.iloc[0]
    return " ".join(f"{key}={first[key]}" for key in ("setup", "intervention", "curriculum") if first[key] != "none")


def _spectra(study: Study, runs: pd.DataFrame) -> Iterator[Figure]:
    analysed = runs[runs.run.isin([*study.table("pca").run, *study.table("dim_spectrum").run])]
    for number, page in enumerate(_pages(analysed), start=1):
        plots: list[Plot] = []
        with contextlib.suppress(MissingRunsError):
            shares = study.rows("pca", page, "setting", window="run").groupby(["run", "setting"], as_index=False)
            long = (
                shares[[f"pc{k}" for k in range(1, 6)]]
                .mean()
                .melt(["run", "setting"], None, "component", "% of variance")
            )
            plots.append(
                Dots(long, "component", "% of variance", "setting", log="y", title="weight trajectory", joined=True)
            )
        with contextlib.suppress(MissingRunsError):
            modes = study.rows("dim_spectrum", page, "setting")
            modes = modes.assign(run=modes.run + " " + modes.operation.astype(str))
            plots.append(Lines(modes, "mode", "share", "setting", "basis", title="diff-of-means,"))
        caption = "The trajectory's PCA spectrum, averaged over its matrices, and the diff-of-means' Fourier spectrum."
        if plots:
            yield Figure(f"spectra-{number}", f"Spectra: {_shared(page) or page.setup.iloc[0]}", caption, plots)
