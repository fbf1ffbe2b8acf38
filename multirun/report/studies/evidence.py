"""One number for each seed, and what those numbers show of their median.

Every interval and test here is the sign test's. It is exact whatever the distribution, its limits are values that
some seed gave, and a censored run counts against whichever side is being shown.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from grokking.multirun import statistics
from grokking.multirun.report.outcomes import Outcomes
from grokking.multirun.report.studies.study import MissingRunsError

LOOKS = (6, 13, 24)  # The numbers of seeds at which a claim is judged. They allow 0, 2 and 6 seeds to dissent.
RISK = 0.05 / len(LOOKS)  # Of a wrong decision at one look.
_JUST_AFTER = 1e-6


@dataclass(frozen=True)
class Evidence:
    """The one-sided p-values for and against a statement, and what they rest on."""

    p_for: float = 1.0
    p_against: float = 1.0
    seeds: int = 0
    runs: frozenset[str] = frozenset()
    censored: bool = False  # Most seeds' runs ended too soon to take a side, so more seeds would not help.

    @property
    def holds(self) -> bool | None:
        return True if self.p_for <= RISK else False if self.p_against <= RISK else None

    def opposite(self) -> Self:
        return replace(self, p_for=self.p_against, p_against=self.p_for)


def every(parts: Iterable[Evidence]) -> Evidence:
    """That all hold. Any one could go against it by chance, so that takes a stronger case (Bonferroni's)."""
    found = list(parts)
    against = min(1, len(found) * min(part.p_against for part in found))
    runs = frozenset().union(*(part.runs for part in found))
    seeds, censored = min(part.seeds for part in found), any(part.censored for part in found)
    return Evidence(max(part.p_for for part in found), against, seeds, runs, censored)


@dataclass(frozen=True)
class Sample:
    """For each seed, the bounds of a number. They are equal unless a run ended too soon to tell.

    Arithmetic pairs the seeds, and keeps those that both sides have.
    """

    low: pd.Series
    high: pd.Series
    runs: frozenset[str]

    def __post_init__(self) -> None:
        if self.low.empty:
            raise MissingRunsError

    @classmethod
    def of(cls, table: pd.DataFrame, column: str, over: str = "mean") -> "Sample":
        """A measured column, reduced `over` each seed's rows. NaN was not measured, and is skipped."""
        if column not in table:
            raise MissingRunsError
        known = table[table[column].notna()]
        return cls.bounded(known, known[column], known[column], over)

    @classmethod
    def steps(cls, runs: pd.DataFrame, event: str, over: str = "mean") -> "Sample":
        return cls.bounded(runs, *bounds(runs, event), over)

    @classmethod
    def bounded(cls, table: pd.DataFrame, low: pd.Series, high: pd.Series, over: str = "mean") -> "Sample":
        """From each row's bounds, where NaN is no bound."""
        seeds, sides = table.seed.to_numpy(), (low.astype(float).fillna(-math.inf), high.astype(float).fillna(math.inf))
        # pandas' own mean of a group with an infinity can be NaN.
        lows, highs = (side.groupby(seeds).agg(lambda group: getattr(np, over)(group.to_numpy())) for side in sides)
        return cls(lows, highs, frozenset(table.run))

    def __len__(self) -> int:
        return len(self.low)

    def __add__(self, other: "Sample | float") -> "Sample":
        return self._with(other, lambda a, b: (a.low + b.low, a.high + b.high))

    def __sub__(self, other: "Sample | float") -> "Sample":
        return self._with(other, lambda a, b: (a.low - b.high, a.high - b.low))

    def __truediv__(self, other: "Sample | float") -> "Sample":
        """Of numbers that are not negative."""
        return self._with(other, lambda a, b: (a.low / b.high, a.high / b.low))

    def at_least(self, margin: float) -> Evidence:
        return self._evidence(self.low >= margin, self.high < margin)

    def at_most(self, margin: float) -> Evidence:
        return self._evidence(self.high <= margin, self.low > margin)

    def between(self, least: float, most: float) -> Evidence:
        above, below = self.at_least(least), self.at_most(most)
        # A seed cannot go against both, so there is no second chance to allow for.
        return replace(every([above, below]), p_against=min(above.p_against, below.p_against))

    def __format__(self, spec: str) -> str:
        """The median, with its interval if there are seeds enough for one, and the count of censored seeds."""

        def show(value: float) -> str:
            return format(value, spec) if math.isfinite(value) else "∞" if value > 0 else "−∞"

        low, high = (float(np.median(side)) for side in (self.low, self.high))
        if show(low) == show(high):
            text = show(low)
        elif math.isinf(high):
            text = "unknown" if math.isinf(low) or not low else f">{show(low)}"
        else:
            text = f"<{show(high)}" if math.isinf(low) or not low else f"{show(low)} to {show(high)}"
        if limits := statistics.median_interval(self.low, self.high, RISK):
            text += f" [{show(limits[0])}, {show(limits[1])}]"
        censored = int((self.low != self.high).sum())
        return text + f" ({censored}/{len(self)} censored)" * bool(censored)

    def _evidence(self, agree: pd.Series, disagree: pd.Series) -> Evidence:
        censored = bool((agree | disagree).mean() < 0.5)
        return Evidence(statistics.sign_test(agree), statistics.sign_test(disagree), len(self), self.runs, censored)

    def _with(
        self, other: "Sample | float", combine: Callable[["Sample", "Sample"], tuple[pd.Series, pd.Series]]
    ) -> "Sample":
        if not isinstance(other, Sample):
            constant = pd.Series(float(other), self.low.index)
            other = Sample(constant, constant, frozenset())
        seeds = self.low.index.intersection(other.low.index)
        low, high = (side.loc[seeds] for side in combine(self, other))
        return Sample(low.fillna(-math.inf), high.fillna(math.inf), self.runs | other.runs)


def bounds(runs: pd.DataFrame, event: str) -> tuple[pd.Series, pd.Series]:
    """Of each run's step of an event. One that did not come is later than the last step, and may never come."""
    found = Outcomes.of(runs, event)
    low, high = found.when + _JUST_AFTER * found.never, np.where(found.never, math.inf, found.when)
    return pd.Series(low, runs.index), pd.Series(high, runs.index)


def never(runs: pd.DataFrame, event: str, watched: float) -> Evidence:
    """That no run of a seed has the event. One that ended before `watched` steps without it shows nothing."""
    low, high = bounds(runs, event)
    return Sample.bounded(runs, np.isinf(high) & (low >= watched), np.isinf(high), "min").at_least(1)


def each(table: pd.DataFrame, by: str, values: Iterable[Any]) -> dict[Any, pd.DataFrame]:
    """The rows for each of these values of a column, all of which must have some."""
    parts = {value: table[table[by] == value] for value in values}
    if any(part.empty for part in parts.values()):
        raise MissingRunsError
    return parts


def complete(table: pd.DataFrame, *by: str, cells: int | None = None) -> pd.DataFrame:
    """The seeds that have every combination of these columns, so that all seeds' numbers mean the same."""
    found = table[["seed", *by]].drop_duplicates()
    counts = found.seed.value_counts()
    table = table[table.seed.map(counts) == (cells or len(found.drop_duplicates(list(by))))]
    if table.empty:
        raise MissingRunsError
    return table


def listed(samples: Mapping[Any, Sample], spec: str) -> str:
    """As in `add 2,800; sub 3,400`, or for doses `2,800 at 0.1; 900 at 1`."""
    return "; ".join(
        f"{name} {sample:{spec}}" if isinstance(name, str) else f"{sample:{spec}} at {name:g}"
        for name, sample in samples.items()
    )
