"""When runs reached an event, and how to say so. A run that did not has only been watched for so many steps."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from grokking.multirun import statistics
from grokking.storage.results import Results


@dataclass(frozen=True)
class Outcomes:
    """One event over several runs."""

    when: np.ndarray  # The event's step, or the step within which it did not come.
    never: np.ndarray
    censored: np.ndarray  # Ended from outside. A run that diverged or stopped early counts as later than all.

    @classmethod
    def of(cls, runs: pd.DataFrame, event: str) -> Self:
        never, status = runs[event].isna().to_numpy(), runs.status.to_numpy()
        last = np.where(status == "diverged", runs.budget, runs.steps)
        when = np.where(never, last, runs[event]).astype(float)
        return cls(when, never, never & (status != "grokked") & (status != "diverged"))

    @classmethod
    def read(cls, table: pd.DataFrame, column: str) -> Self:
        """From the columns that `outcome` adds. Without them, every value is exact."""
        flags = (table[name] if name in table else np.zeros(len(table)) for name in ("never", "censored"))
        return cls(table[column].to_numpy(dtype=float), *(np.asarray(flag, dtype=bool) for flag in flags))

    def __getitem__(self, index: Any) -> "Outcomes":
        return Outcomes(self.when[index], self.never[index], self.censored[index])

    @property
    def steps(self) -> np.ndarray:
        return np.where(self.never & ~self.censored, np.inf, self.when)

    @property
    def within(self) -> float:
        """The steps for which at least half of the runs that did not get there were watched."""
        return float(np.sort(self.when[self.never])[(self.never.sum() - 1) // 2])

    def median(self) -> float:
        return statistics.median(self.steps, self.censored)

    def share(self) -> float:
        return statistics.share_reached(self.steps, self.censored)

    def show(self, step: float) -> str:
        return f">{self.within:,.0f}" if math.isinf(step) else f"{step:,.0f}"

    def range(self) -> str:
        """From the first run to get there to the last, or to one that had still not."""
        reached, waiting = self.when[~self.never], self.when[self.never]
        if not len(reached):
            return "–"
        if waiting.max(initial=-1) >= reached.max():
            return f"{reached.min():,.0f} to >{waiting.max():,.0f}"
        return span(reached)

    def missed(self) -> str:
        """A clause for the runs that did not get there, if there are any."""
        if not self.never.any():
            return ""
        return f", {self.never.sum()}/{len(self.never)} not within {span(self.when[self.never])}"


def outcome(runs: pd.DataFrame, event: str, name: str = "when") -> pd.DataFrame:
    """The runs with the fields of `Outcomes` as columns, the first under `name`."""
    found = Outcomes.of(runs, event)
    return runs.assign(**{name: found.when}, never=found.never, censored=found.censored)


def span(steps: Iterable[float]) -> str:
    values = list(steps)
    return " to ".join(f"{step:,.0f}" for step in sorted({min(values), max(values)}))


def with_falls(results: Results) -> pd.DataFrame:
    """The runs with `fell_back`: test accuracy collapsed, or ended under the threshold at which it had grokked."""
    runs, columns = results.runs, ["test_acc_worst", "test_acc"]
    last = results.metrics.reindex(columns=["run", *columns]).groupby("run").last().astype(float)
    final = runs.run.map(last.test_acc_worst.fillna(last.test_acc))
    return runs.assign(fell_back=runs.t_collapse.notna() | (runs.t_stop.notna() & (final < runs.grok_acc)))


def remarks(counts: dict[str, int]) -> str:
    return "".join(f", {count} {word}" for word, count in counts.items() if count)
