"""Fit a signal's rule on some runs, and score it on others."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grokking.multirun.scoreboard.corpus import Corpus
from grokking.multirun.scoreboard.signals import Signal

FALSE_ALARMS, IN_TIME, FRACTIONS = 0.05, 0.75, (0.25, 0.5, 0.75)


@dataclass
class Scored:
    """`runs` has a row for each scored run that has the signal:

    - `alarm`, the step of its first alarm before `t95`;
    - `error` and `first_error`, the relative errors of its last and first forecast on the plateau. They are infinite
      without a forecast, and NaN without a plateau;
    - for each fraction f, `pairs f` and `wins f`: the runs that never grok with which it is compared, f of the way to
      its `t95`, and those that it is above.
    """

    signal: Signal
    rules: list[str]
    runs: pd.DataFrame


class Scorer:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self.t95 = corpus, corpus.each("t95")[:, 0]
        self.before = corpus.step < np.nan_to_num(corpus.each("t95"), nan=math.inf)

    def score(self, signal: Signal, splits: list[tuple[np.ndarray, np.ndarray]]) -> Scored | None:
        """None if no rule can be fitted."""
        rules, parts = [], []
        for fit, scored in ((fit & signal.recorded, scored & signal.recorded) for fit, scored in splits):
            if not scored.any() or (signal.threshold is None and len(set(self.corpus.groks[fit])) < 2):
                continue
            readings = {name: np.where(np.isnan(v), -math.inf, v) for name, v in signal.readings(fit).items()}
            name = max(readings, key=lambda name: self._merit(readings[name], fit) if len(readings) > 1 else ())
            level = self._threshold(readings[name], fit) if signal.threshold is None else signal.threshold
            rules.append(f"{name} {-level + 0 if name.endswith('under') else level:.3g}")
            columns = {"alarm": self._alarms(readings[name], level)} | self._errors(signal.forecast(fit))
            for fraction in FRACTIONS:
                columns[f"wins {fraction}"], columns[f"pairs {fraction}"] = self._wins(readings[name], scored, fraction)
            parts.append(self.corpus.runs.assign(**columns)[scored])
        return Scored(signal, list(dict.fromkeys(rules)), pd.concat(parts)) if parts else None

    def _threshold(self, values: np.ndarray, fit: np.ndarray) -> float:
        """The lowest that no more than `FALSE_ALARMS` of the runs that never grok ever pass."""
        peaks = np.sort(values[fit & ~self.corpus.groks].max(axis=1))
        return float(peaks[-1 - int(FALSE_ALARMS * len(peaks))])

    def _alarms(self, values: np.ndarray, level: float) -> np.ndarray:
        return np.fmin.reduce(np.where((values > level) & self.before, self.corpus.step, np.nan), axis=1)

    def _merit(self, values: np.ndarray, fit: np.ndarray) -> tuple[int, float]:
        """The runs warned in time, and between equals the AUROC."""
        warned = self._alarms(values, self._threshold(values, fit)) <= IN_TIME * self.t95
        return int(warned[fit].sum()), sum(self._wins(values, fit, fraction)[0].sum() for fraction in FRACTIONS)

    def _wins(self, values: np.ndarray, among: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """Both runs of a pair are read at the same step, so that time alone wins exactly half. So does a tie."""
        first, first_place, second, second_place = self._pairs(fraction)
        wins = values[first, first_place] > values[second, second_place]
        ties = values[first, first_place] == values[second, second_place]
        counts = among[first] & among[second]
        return np.bincount(first, counts * (wins + ties / 2), len(among)), np.bincount(first, counts, len(among))

    @functools.cache  # noqa: B019 (a scorer lives as long as its report)
    def _pairs(self, fraction: float) -> np.ndarray:
        """[4, pairs]: a run that groks and its record, and one of its family that does not, and lasts so long."""
        runs, groks, step, found = self.corpus.runs, self.corpus.groks, self.corpus.step, [np.empty((4, 0), dtype=int)]
        place = (step <= fraction * self.t95[:, None]).sum(axis=1) - 1
        at = step[np.arange(len(runs)), place]
        for members in runs.groupby("family").indices.values():
            positive = members[groks[members] & (place[members] >= 0)]
            for other in members[~groks[members]]:
                first = positive[(step[other, 0] <= at[positive]) & (at[positive] <= np.nanmax(step[other]))]
                there = np.searchsorted(step[other], at[first], side="right") - 1
                found.append(np.stack([first, place[first], np.full_like(first, other), there]))
        return np.concatenate(found, axis=1)

    def _errors(self, forecast: np.ndarray) -> dict[str, np.ndarray]:
        plateau = self.corpus.on_plateau
        errors = pd.DataFrame(np.where(plateau, abs(forecast / self.t95[:, None] - 1), np.nan))
        ends = {"error": errors.ffill(axis=1).iloc[:, -1], "first_error": errors.bfill(axis=1).iloc[:, 0]}
        return {name: np.where(plateau.any(axis=1), end.fillna(math.inf), np.nan) for name, end in ends.items()}


def summarise(runs: pd.DataFrame) -> dict[str, float]:
    """Of some of `Scored.runs`. A run that is not warned before `t95` has no lead, and counts as 0."""
    positive, negative = runs[runs.t95.notna()], runs[runs.t95.isna()]
    found = {
        "grok": len(positive),
        "warned": (positive.alarm <= IN_TIME * positive.t95).sum(),
        "never": len(negative),
        "false_alarms": negative.alarm.notna().sum(),
        "lead": (1 - positive.alarm / positive.t95).fillna(0).median(),
        "plateaus": positive.error.notna().sum(),
        "error": _median(positive.error),
        "first_error": _median(positive.first_error),
    }
    for fraction in FRACTIONS:
        pairs = runs[f"pairs {fraction}"].sum()
        found[f"auroc {fraction}"] = runs[f"wins {fraction}"].sum() / pairs if pairs else math.nan
    return found


def _median(errors: pd.Series) -> float:
    return float(np.median(known)) if len(known := errors.dropna()) else math.nan
