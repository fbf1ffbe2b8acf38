"""The events of a run, from its records. An event is the step of a record, never an interpolation."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from grokking.config import Config
from grokking.config.schema import Thresholds

Record = dict[str, float]
Events = dict[str, int | None]
Curve = Sequence[tuple[int, float]]
EVENTS = ("t_mem", "t90", "t95", "t_stop", "t_onset", "t_held", "t_collapse")
HOLD_STEPS = 500


def is_record(step: int, every: int) -> bool:
    """Every `every` steps, with the gap doubling whenever it can while staying within 1% of the step."""
    gap = every
    while 2 * gap * 101 <= step:
        gap *= 2
    return step % gap == 0


def curve(history: Iterable[Record], column: str) -> Curve:
    """(step, value) of the records that have the column."""
    return [(int(row["step"]), row[column]) for row in history if not math.isnan(row.get(column, math.nan))]


def crossing(values: Curve, level: float, in_a_row: int = 1) -> int | None:
    """The step at which the curve has first been at or above the level for so many records."""
    streak = 0
    for step, value in values:
        streak = streak + 1 if value >= level else 0
        if streak == in_a_row:
            return step
    return None


def held_crossing(values: Curve, level: float, steps: int = HOLD_STEPS) -> int | None:
    """The first step from which the curve stays at or above the level for so many steps."""
    since = None
    for step, value in values:
        since = None if value < level else step if since is None else since
        if since is not None and step - since >= steps:
            return since
    return None


def collapse(values: Curve, reached: float = 0.95, below: float = 0.90) -> int | None:
    """The first step at which the curve is under `below` after it has reached `reached`."""
    first = crossing(values, reached)
    return None if first is None else next((t for t, value in values if t > first and value < below), None)


def defect_baseline(defects: Curve) -> float:
    return max(statistics.median(value for _, value in defects[:3]), 0.1)


def onset(defects: Curve, floor: float = 20, factor: float = 10) -> int | None:
    """The first defect, from the third on, above both `floor` and `factor` times the baseline.

    Xu (2026), section 4.4. The baseline is the median of the first three defects, and at least 0.1.
    """
    if len(defects) < 3:
        return None
    level = max(floor, factor * defect_baseline(defects))
    return next((step for step, value in defects[2:] if value > level), None)


def on_grid(history: Iterable[Record], every: int) -> list[Record]:
    """Without a record that was made only because the run ended there, as a longer run would not have it."""
    return [record for record in history if is_record(int(record["step"]), every)]


def find_events(
    history: Sequence[Record],
    grok_acc: float,
    onset_floor: float,
    every: int | None = None,
    at: Thresholds | None = None,
) -> Events:
    """Only records on the grid of `every` count, so an event never depends on the budget.

    With several operations in one model, the accuracy that counts is the worst.
    """
    at = at or Thresholds()
    if every and history and not is_record(int(history[-1]["step"]), every):
        history = history[:-1]
    train, test = (curve(history, f"{name}_worst") or curve(history, name) for name in ("train_acc", "test_acc"))
    return {
        "t_mem": crossing(train, at.t_mem),
        "t90": crossing(test, at.t90),
        "t95": crossing(test, at.t95),
        "t_stop": crossing(test, grok_acc, in_a_row=3),
        "t_onset": onset(curve(history, "defect"), onset_floor),
        "t_held": held_crossing(test, at.t95),
        "t_collapse": collapse(test, at.t95, at.t90),
    }


def of(history: Sequence[Record], config: Config) -> Events:
    return find_events(history, config.grok_acc, config.onset_floor, config.eval_every, config.thresholds)


def status(found: Events, diverged: bool, history: Iterable[Record] | None = None) -> str:
    """Of a run that has ended. One whose records have no test accuracy could not grok, and so has not stalled."""
    if diverged or found["t_stop"] is not None:
        return "diverged" if diverged else "grokked"
    return "stalled" if history is None or curve(history, "test_acc") else "finished"


class Budget(NamedTuple):
    steps: int
    early_stop: bool
    tail: int

    @classmethod
    def of(cls, config: Config) -> "Budget":
        return cls(config.steps, config.early_stop, config.tail)


def last_step(budgets: Iterable[Budget], t_stop: int | None) -> int:
    """The stopping rule: where a run ends that is to serve all these budgets."""
    return max(
        min(steps, t_stop + tail) if early_stop and t_stop is not None else steps for steps, early_stop, tail in budgets
    )
