"""Figures for any sweep: curves, phase diagrams, dose-response and spectra."""

import contextlib
import itertools
from collections.abc import Iterator

import pandas as pd

from grokking.config import Config
from grokking.multirun.report import settings
from grokking.multirun.report.figure import Figure, drawable, title_of
from grokking.multirun.report.outcomes import outcome
from grokking.multirun.report.plots import Dots, Heat, Lines, Plot
from grokking.multirun.report.studies.study import MissingRunsError, Study

_PER_FIGURE, _MOST_DIAGRAMS, _MOST_PANELS = 8, 6, 8
# The main columns, and whether their axis is logarithmic. A user's own columns follow them.
_CURVES = {"train_acc": False, "test_acc": False, "train_loss": True, "test_loss": True, "defect": True}
_CURVES |= {"fourier_energy": False, "loss_spike": True, "update_norm": True}
_EXTRAS: tuple[str, ...] = (
    "defect_p",
    "commutator_norm",
    "grad_norm",
    "attention_fraction",
    "weight_norm",
)
_EXTRAS += ("norm_", "key_frequency_", "train_acc_", "llc_spread", "alignment_null", "fourier_energy_dlog")
_EXTRAS += ("fourier_energy_bins",)
_NOT_METRICS = {"run", "step", "setting", "label", *Config.model_fields}


def sweep_figures(study: Study) -> Iterator[Figure]:
    if study.results.metrics.empty:
        return
    runs = settings.for_curves(study.results.runs)
    yield from _curves(study, runs)
    scored = study.results.metrics.dropna(subset="train_acc").run  # Without accuracy there is no event.
    ended = runs[runs.run.isin(study.runs.run) & runs.run.isin(scored)]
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
            yield page.assign(full_label=page.label, label=settings.for_curves(page).label)


def _shared(page: pd.DataFrame) -> str:
    words = [label.split(" ") for label in page.full_label.unique()]
    return " ".join(word for word in words[0] if all(word in other for other in words))


def _curves(study: Study, runs: pd.DataFrame) -> Iterator[Figure]:
    for number, page in enumerate(_pages(runs), start=1):
        data = page[["run"]].merge(study.curves(page, "label")).dropna(axis=1, how="all")
        own = [c for c in data if c not in _NOT_METRICS and c not in _CURVES and not c.startswith(_EXTRAS)]
        log_x = "x" * int(page.steps.max() > 10 * max(page.steps.min(), 1))
        hue = "op" if page.label.str.fullmatch(r"op=\S+").all() else "label"
        plots: list[Plot] = [
            Lines(data, "step", column, hue, log=log_x + "y" * _CURVES.get(column, False), band=True)
            for column in [*(c for c in _CURVES if c in data), *own][:16]
        ]
        if plots := [plot for plot in plots if len(drawable(plot))]:
            caption = "Thin lines are seeds. The thick line and the band are their median and range, while all last."
            caption += " The greatest batch loss is since the last record, so it shows spikes." * ("loss_spike" in data)
            yield Figure(f"curves-{number}", f"Curves: {_shared(page) or page.setup.iloc[0]}", caption, plots)


def along(family: pd.DataFrame, options: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """The runs with these options, and with `rest`, a label for all else that varies but the seed."""
    copies = [c for c in options if any(options[c].equals(options[column]) for column in columns)]
    if "op" in copies and "skip_zero" in options and options.groupby("op").skip_zero.nunique().max() == 1:
        copies.append("skip_zero")  # It follows from the operation.
    rest = settings.describe(options.drop(columns=copies))
    return family.assign(**{c: family.setting.map(options[c]) for c in columns}, rest=family.setting.map(rest))


def _phase_diagrams(family: pd.DataFrame) -> Iterator[Figure]:
    options = settings.options(family)
    for y, x in itertools.combinations(settings.axes(options), 2):
        data = along(family, options, x, y)
        plots: list[Plot] = []
        for rest, part in data.groupby("rest", sort=False):
            sizes = part[x].nunique(), part[y].nunique()
            if min(sizes) > 1 and max(sizes) <= 16 and len(plots) < _MOST_PANELS:
                where = f" ({rest})" * (data.rest.nunique() > 1)
                stops = outcome(part, "t_stop", "t_stop")
                stops["t_stop"] = stops.t_stop.mask((part.status == "gave_up").groupby(part.setting).transform("all"))
                plots.append(Heat(stops, x, y, title=f"share grokked{where}", value="t_stop", share=True))
                plots.append(Heat(outcome(part, "t90", "t90"), x, y, title=f"median t90{where}", value="t90"))
        if plots:
            title = f"Phase diagram: {title_of(y)} against {title_of(x)}, {_describe(family)}"
            caption = "Each cell is one setting, over its seeds; >N is not within N steps. An empty cell has no runs."
            if (family.status == "gave_up").any():
                caption += " Nor is there a share where every run was given up."
            yield Figure("", title, caption, plots)


def _dose_responses(family: pd.DataFrame) -> Iterator[Figure]:
    options = settings.options(family)
    for column in options.select_dtypes(["number", "bool"]):
        if column.startswith("intervention.") and options[column].nunique() > 1:
            data = outcome(along(family, options, column), "t90", "t90")
            plot = Dots(data, column, "t90", "rest" if data.rest.nunique() > 1 else None, joined=True)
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
            shares = study.rows("pca", page, "label", window="run").groupby(["run", "label"], as_index=False)
            long = (
                shares[[f"pc{k}" for k in range(1, 6)]]
                .mean()
                .melt(["run", "label"], None, "component", "% of variance")
            )
            plots.append(
                Dots(long, "component", "% of variance", "label", log="y", title="weight trajectory", joined=True)
            )
        with contextlib.suppress(MissingRunsError):
            modes = study.rows("dim_spectrum", page, "label")
            modes = modes.assign(run=modes.run + " " + modes.operation.astype(str))
            plots.append(Lines(modes, "mode", "share", "label", "basis", title="diff-of-means,"))
        caption = "The trajectory's PCA spectrum, averaged over its matrices, and the diff-of-means' Fourier spectrum."
        if plots:
            yield Figure(f"spectra-{number}", f"Spectra: {_shared(page) or page.setup.iloc[0]}", caption, plots)
