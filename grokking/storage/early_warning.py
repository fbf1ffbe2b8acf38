"""Whether and when a run will grok, from the margins that it has recorded so far.

The margin's level misleads, as memorised swapped pairs lift it at once. So the sign is that it goes on rising after the
training set has been fitted. The constants were chosen on `experiment=warning_fit`.
"""

import math
from collections.abc import Sequence

import numpy as np

from grokking.storage import events
from grokking.storage.events import Events, Record

SETTLED = 2  # Margins count from this multiple of the step at which training accuracy reached a half.
CLEAR = 3  # A rise is clear at so many standard errors.
RISE, RISE_PER_MARGIN = 0.2, 0.15  # Over the last half of the steps, the alarm needs 0.2 + 0.15·margin.
NEARLY_THERE = 0.75  # From this test accuracy on, any clear rise will do.
GOAL, LEAST_LEFT = 3.0, 0.5  # The margin at t95, or this much more than now.
RANGE = (0.5, 3.0)  # Of the true steps left over those forecast, in most forecasts of the fitted runs.
_GROWTHS = np.arange(0, 4.5, 0.5).clip(min=1e-3)[:, None]  # From a line to an exponential, in e-folds over the run.


def forecast(history: Sequence[Record], level: float = 0.95) -> float:
    """The step at which test accuracy should reach `level`, or did. NaN before the alarm, and where the rise stops."""
    test, now = events.accuracy(history, "test"), history[-1]["step"]
    if (reached := events.crossing(test, level)) is not None:
        return reached
    fitted, margins = events.crossing(events.accuracy(history, "train"), 0.5), events.curve(history, "margin")
    if fitted is None or not (now and test and margins and margins[-1][0] == now):
        return math.nan
    steps, values = np.array([pair for pair in margins if pair[0] >= SETTLED * fitted]).reshape(-1, 2).T
    time = steps / now - 1
    if (recent := time >= -1 / 2).sum() < 3 or not np.isfinite(values).all():
        return math.nan
    margin, slope, error = _lines(time[recent], values[recent])
    rises = slope * -time[recent][0] >= RISE + RISE_PER_MARGIN * margin.clip(min=0)
    if slope > CLEAR * error + 1e-9 and (rises or test[-1][1] >= NEARLY_THERE or events.curve(history, "t95_forecast")):
        window = 3 * steps >= now
        return float(np.ceil(now * (1 + _time_left(time[window], values[window]))))
    return math.nan


def _lines(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares along the last axis: the value at x = 0, the slope, and the slope's standard error."""
    dx, dy = x - x.mean(axis=-1, keepdims=True), y - y.mean()
    spread = (dx * dx).sum(axis=-1)
    slope = (dx * dy).sum(axis=-1) / spread
    unexplained = np.maximum(dy @ dy - slope**2 * spread, 0)
    return y.mean() - slope * x.mean(axis=-1), slope, np.sqrt(unexplained / (len(y) - 2) / spread)


def _time_left(time: np.ndarray, margins: np.ndarray) -> float:
    """Fit m + s·(e^(k·time) − 1) / k, and follow it to the goal. Time is 0 now, and −1 at the start of the run."""
    growths = _GROWTHS if len(time) > 3 else _GROWTHS[:1]
    x = np.expm1(growths * time) / growths
    margin, slope, _ = _lines(x, margins)
    best = np.argmax(slope * abs(slope) * x.var(axis=1))  # The rising curve that explains most.
    k, left = growths[best, 0], max(GOAL - margin[best], LEAST_LEFT)
    return math.log1p(k * left / slope[best]) / k if slope[best] > 0 else math.nan


def span(step: float, expected: float) -> tuple[float, float]:
    """The range around a forecast that was made at this step."""
    return step + RANGE[0] * (expected - step), step + RANGE[1] * (expected - step)


def outlook(record: Record, found: Events) -> str:
    """What to tell someone who is watching. It is empty if there is nothing to foretell."""
    if "margin" not in record or found["t95"] is not None or found["t_stop"] is not None:
        return ""
    if math.isnan(expected := record.get("t95_forecast", math.nan)):
        return "no sign yet" if found["t_alarm"] is None else "the sign has faded"
    near, low, high = (f"{float(f'{step:.3g}'):,.0f}" for step in (expected, *span(record["step"], expected)))
    return f"should grok near step {near} ({low} to {high})"
