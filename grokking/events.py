"""The events of a run, from its records. An event is the step of a record, never an interpolation."""

import math
import statistics
from collections.abc import Iterable, Sequence

Record = dict[str, float]
Curve = Sequence[tuple[int, float]]
EVENTS = ("t_mem", "t90", "t95", "t_stop", "t_onset")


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


def find_events(history: Sequence[Record], grok_acc: float, onset_floor: float) -> dict[str, int | None]:
    """With several operations in one model, the accuracy that counts is the worst."""
    train, test = (
        curve(history, f"{name}_worst") or curve(history, name) for name in ("train_acc", "test_acc")
    )
    return {
        "t_mem": crossing(train, 0.95),
        "t90": crossing(test, 0.90),
        "t95": crossing(test, 0.95),
        "t_stop": crossing(test, grok_acc, in_a_row=3),
        "t_onset": onset(curve(history, "defect"), onset_floor),
    }


def last_step(steps: int, early_stop: bool, tail: int, t_stop: int | None) -> int:
    """Where a run is to end."""
    return min(steps, t_stop + tail) if early_stop and t_stop is not None else steps
