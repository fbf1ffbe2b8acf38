"""Whether the two studies' signals, and the accelerators, hold across the canon."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from grokking.multirun.report.outcomes import remarks
from grokking.multirun.report.studies.canon import data
from grokking.multirun.report.studies.evidence import Evidence, Sample
from grokking.multirun.report.studies.study import MissingRunsError, Study
from grokking.multirun.report.studies.verdicts import NOT_RUN

WARNED_BY = 0.75  # Of the way to t95.
ABOVE_WALK = 5  # Points of PC1.
FASTER, SLOWER = 0.9, 1.1
METHODS = ("AdamW", "Grokfast", "OrthoGrad", "Lion", "Muon")
_WITH_MARGIN = ("gromov", "sparse_parity", "group", "omnigrok_mnist", "pizza", "nanda", "power")
_WALK, _DECAY, _ONSET, _ALARM = "over a walk's", "over a walk's with decay", "defect's onset", "margin's alarm"
_TRUE = "true labels"
_FURTHER_CONTROLS = {"linear": {"too few examples": {"examples": 667}}}  # Its random labels cannot be memorised.
_WITHOUT_MUON = ("gromov", "linear")


def _answer(evidence: Evidence) -> str:
    return {True: "yes", False: "no", None: "open"}[evidence.holds]


def _pc1(study: Study, runs: pd.DataFrame) -> dict[str, str]:
    table = study.rows("pca", runs, window="run")
    pc1, found = Sample.of(table, "pc1"), {}
    for column, null in (_WALK, Sample.of(table, "null_walk")), (_DECAY, Sample.of(table, "null_decay")):
        found[column] = f"{_answer((pc1 - null).at_least(ABOVE_WALK))}: {null.low.median():.0f}"
    return {"PC1": f"{pc1:.0f}"} | found


def _warning(runs: pd.DataFrame, event: str, t95: Sample) -> str:
    """A control's event is set against the same seed's real t95."""
    share = Sample.steps(runs, event) / t95
    came = runs[event].notna()
    at = f", at {Sample.steps(runs[came], event) / t95:.2f}" if came.any() else ""
    return f"{_answer(share.at_most(WARNED_BY))}: {came.sum()}/{len(runs)}{at}"


def signals(study: Study, setups: list[str]) -> pd.DataFrame:
    """A row for each set-up, and one for each of its controls."""
    lines = []
    for setup in setups:
        kinds: dict[str, dict[str, Any]] = {
            _TRUE: {"having": "pca"},
            "random labels": {"having": "pca", "label_noise": 1},
        }
        for kind, conditions in (kinds | _FURTHER_CONTROLS.get(setup, {})).items():
            line = {"set-up": setup, "runs": kind, "memorise": NOT_RUN} | dict.fromkeys(
                ("PC1", _WALK, _DECAY, _ONSET, _ALARM), ""
            )
            with contextlib.suppress(MissingRunsError):
                real, runs = data.runs(study, setup, having="pca"), data.runs(study, setup, **conditions)
                lazy = setup == "lazy_to_rich"  # It has no accuracy.
                t95 = data.falls(study, real, "test_loss", 0.5, True) if lazy else Sample.steps(real, "t95")
                line["memorise"] = "no accuracy" if lazy else f"{runs.t_mem.count()}/{len(runs)}"
                line[_ONSET] = _warning(runs, "t_onset", t95)
                line[_ALARM] = _warning(runs, "t_alarm", t95) if setup in _WITH_MARGIN else "no classes"
                line |= _pc1(study, runs)
            lines.append(line)
    return pd.DataFrame(lines)


def specific(table: pd.DataFrame) -> dict[str, list[str]]:
    """For each signal, the set-ups in which it comes with true labels, and in none of the controls."""
    wanted = np.where(table.runs == _TRUE, "yes", "no")
    names = {_WALK: "PC1 over a walk's", _DECAY: "PC1 over a walk's with decay", _ONSET: _ONSET, _ALARM: _ALARM}
    found = pd.DataFrame({name: table[column].str.split(":").str[0] == wanted for column, name in names.items()})
    holds = found.groupby(table["set-up"], sort=False).all()
    return {name: holds.index[holds[name]].tolist() for name in holds}


def accelerators(study: Study, setups: list[str]) -> pd.DataFrame:
    """Each method's t95 on the scoring seeds, and its ratio to tuned AdamW's on the same seed."""
    lines = []
    for setup in setups:
        line = {"set-up": setup, "untuned": NOT_RUN} | dict.fromkeys(METHODS, NOT_RUN)
        line |= {"Muon": "no hidden matrix"} if setup in _WITHOUT_MUON else {}
        try:
            line["untuned"] = f"{Sample.steps(data.runs(study, setup), 't95'):,.0f}"
            scored = study.scored.get(f"{setup}_tuned", study.runs.iloc[:0].assign(method=""))
            scored = scored[~scored.stale]
            baseline = Sample.steps(scored[scored.method == "AdamW"], "t95")
            for method, runs in scored.groupby("method"):
                t95 = Sample.steps(runs, "t95")
                faster, slower = (t95 / baseline).at_most(FASTER).holds, (t95 / baseline).at_least(SLOWER).holds
                verdict = "faster: " if faster else "slower: " if slower else "open: " * (method != "AdamW")
                edge = ", on an edge" * bool(runs.edges.iloc[0])
                unheld = (runs.t95.notna() & runs.t_stop.isna()).sum()
                notes = remarks({"fell back": runs.fell_back.sum(), "short of grok_acc": unheld})
                line[method] = f"{verdict}{t95:,.0f}{notes} ({runs.best.iloc[0]}{edge})"
        except MissingRunsError:
            pass
        lines.append(line)
    return pd.DataFrame(lines)
