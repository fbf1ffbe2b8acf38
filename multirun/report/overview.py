"""What a sweep shows when it ends: a table."""

from collections import Counter

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from grokking.config.schema import Thresholds
from grokking.multirun.report import settings
from grokking.multirun.report.outcomes import Outcomes, remarks, span, with_falls
from grokking.multirun.report.sweep import counted
from grokking.storage.folder import SOUND
from grokking.storage.results import Results

_TERMS = {
    ">": ">N: not within N steps.",
    "cut short": "Cut short: its budget ended before another seed's outcome was known, which the medians allow for.",
    "given up": "Given up: cut short at give_up, for it showed no sign. It goes on under a later one, or none.",
    "short of grok_acc": "Short of grok_acc: it reached t90, but did not hold grok_acc for three records.",
    "fell back": "Fell back: test accuracy went from the level of t95 to under that of t90, or ended under grok_acc.",
    "failed": "Failed: it raised an error, so it is not counted.",
    "untreated": "Untreated: it ended before an intervention first acted, so it is not counted.",
    "(stale)": "Stale: trained by other code or data than the setting's current runs.",
}


def lines(results: Results) -> pd.DataFrame:
    """A line for each setting, as text."""
    if not has_accuracy(results):
        return _losses(results)
    runs = settings.labelled(with_falls(results))
    stop, t90, t95, onset = (Outcomes.of(runs, event) for event in ("t_stop", "t90", "t95", "t_onset"))
    budget = np.where(stop.censored & runs.status.isin(SOUND), runs.steps, runs.budget)
    probed, counts = runs.probe.str.contains(r"\bdefect\b").to_numpy(), runs.index.isin(counted(runs).index)
    status, untreated, fell_back, lead = (runs[c].to_numpy() for c in ("status", "untreated", "fell_back", "lead"))
    found = []
    for label, everyone in runs.groupby("label", sort=False).indices.items():
        odd = Counter(name for name in status[everyone] if name not in SOUND)
        odd["untreated"], i = untreated[everyone].sum(), everyone[counts[everyone]]
        if not len(i):
            found.append([label, remarks(odd).removeprefix(", "), span(budget[everyone]), *"–" * 5])
            continue
        short = (status[i] == "stalled") & (stop.when[i] < stop.when[i].max())
        notes = remarks(
            {"short of grok_acc": (stop.never[i] & ~t90.never[i]).sum()}
            | {"fell back": fell_back[i].sum(), "cut short": short.sum(), "given up": (status[i] == "gave_up").sum()}
            | odd
        )
        found.append(
            [
                label,
                f"{(~stop.never[i]).sum()}/{len(i)}{notes}",
                span(budget[i]),
                _median(t90[i]),
                _median(t95[i]),
                t95[i].range(),
                _median(onset[i]) if (probed[i] | ~onset.never[i]).any() else "–",
                _lead(lead[i]),
            ]
        )
    return pd.DataFrame(found, columns=["setting", "grokked", "budget", "t90", "t95", "t95 range", "onset", "lead"])


def has_accuracy(results: Results) -> bool:
    return "train_acc" not in results.metrics or bool(results.metrics.train_acc.notna().any())


def _losses(results: Results) -> pd.DataFrame:
    """In place of `lines`, where nothing can grok."""
    last = results.metrics.drop_duplicates("run", keep="last")[["run", "train_loss", "test_loss"]]
    runs = settings.labelled(results.runs)[["run", "label", "status", "budget", "untreated"]].merge(last, how="left")
    found = []
    for label, everyone in runs.groupby("label", sort=False):
        odd = Counter(everyone.status[~everyone.status.isin(SOUND)]) | Counter(untreated=everyone.untreated.sum())
        losses = [counted(everyone)[column].fillna(np.inf) for column in ("train_loss", "test_loss")]
        shown = [f"{each.median():.3g}" if len(each) else "–" for each in losses]
        spread = f"{losses[1].min():.3g} to {losses[1].max():.3g}" if len(losses[1]) > 1 else "–"
        found.append([label, f"{len(everyone)}{remarks(odd)}", span(everyone.budget), *shown, spread])
    return pd.DataFrame(found, columns=["setting", "runs", "budget", "train loss", "test loss", "test loss range"])


def _median(outcomes: Outcomes) -> str:
    return outcomes.show(outcomes.median())


def _lead(leads: np.ndarray) -> str:
    known = leads[~np.isnan(leads)]
    return (
        f"{np.median(known):,.0f}" + f" in {len(known)}/{len(leads)}" * (len(known) < len(leads)) if len(known) else "–"
    )


def caption(lines: pd.DataFrame) -> str:
    """Explains the terms that the lines use."""
    if "test loss" in lines:
        return "Last losses, as medians over seeds."
    text = " ".join(lines.drop(columns="setting").to_numpy().ravel()) + "(stale)" * any(
        "(stale)" in s for s in lines.setting
    )
    return " ".join(["Steps are medians over seeds.", *(meaning for term, meaning in _TERMS.items() if term in text)])


def telling(lines: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The lines less the columns that say nothing, and their caption."""
    text, found = caption(lines), lines.loc[:, (lines != "–").any()].copy()
    if found.budget.nunique() == 1:
        text = f"Budget: {found.pop('budget').iloc[0]} steps. {text}"
    return found, text


def levels(runs: pd.DataFrame) -> str:
    """A caption for events that do not fall where their names say."""
    moved = {name: runs[f"thresholds.{name}"].unique() for name in ("t90", "t95")}
    return "".join(
        f" Here {name} is at {' or '.join(f'{level:.0%}' for level in sorted(each))}."
        for name, each in moved.items()
        if set(each) != {getattr(Thresholds(), name)}
    )


def table(results: Results) -> Table:
    found, text = telling(lines(results))
    text += levels(results.runs)
    shown = Table(box=box.SIMPLE_HEAD, caption=Text(text, "dim"), caption_justify="left")
    shown.collapse_padding, shown.pad_edge = True, False
    for column in found:
        shown.add_column(column, justify="left" if column == "setting" else "right", overflow="fold")
    for line in found.itertuples(index=False):
        shown.add_row(*map(Text, line))
    return shown
