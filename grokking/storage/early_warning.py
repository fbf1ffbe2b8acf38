"""When a run will grok, once its alarm has come. The constants were chosen on `experiment=warning_fit`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from grokking.storage import events, signs
from grokking.storage.events import Events, Record

COLUMN = "t95_forecast"
WINDOW = 1 / 2  # Of the steps so far.
TRUSTED = 0.5  # Under this margin the curve's bend cannot be told from noise.
GOAL, LEAST_LEFT = 3.0, 0.5  # The margin at t95, or this much more than now.
RANGE = (0.5, 3.0)  # Of the true steps left over those forecast, in most forecasts of the fitted runs.
SELF_EVIDENT = 0.75  # A test accuracy beside which a mere sign is no news.
_GROWTHS = np.arange(0, 4.5, 0.5).clip(min=1e-3)[:, None]  # From a line to an exponential, in e-folds over the run.


def forecasts(history: Sequence[Record], found: Mapping[str, Any], since: int = 0) -> Iterator[float]:
    """For each record from that index on: the step at which test accuracy should reach 95%, or did, or else NaN.

    `found` has the run's events. Those that come after a record do not count for it.
    """
    alarm, t95 = (math.inf if found[event] is None else found[event] for event in ("t_alarm", "t95"))
    trend = None
    for record in history[since:]:
        now, margin = record["step"], record.get("margin", math.nan)
        if now >= t95 and not math.isnan(margin):
            yield t95
        elif now >= alarm and TRUSTED <= margin < math.inf:
            if trend is None:
                trend = signs.trend(curves := events.margins(history), WINDOW)
            window = slice(trend.start[at := np.searchsorted(curves.steps, now)], at + 1)
            left = _time_left(curves.steps[window] / now - 1, curves.margins[window]) if trend.rise[at] > 1e-9 else None
            yield float(np.ceil(now * (1 + left))) if left else math.nan
        else:
            yield math.nan


def forecast(history: Sequence[Record], found: Mapping[str, Any]) -> float:
    """That of the last record."""
    return next(forecasts(history, found, -1))


def renewed(history: Sequence[Record], found: Mapping[str, Any]) -> list[Record]:
    """The records with the forecasts that follow from these events."""
    pairs = zip(history, forecasts(history, found), strict=True)
    return [record | {COLUMN: value} if "margin" in record else record for record, value in pairs]


def _time_left(time: np.ndarray, margins: np.ndarray) -> float | None:
    """Fit m + s·(e^(k·time) − 1) / k, and follow it to the goal. Time is 0 now, and −1 at the start of the run."""
    growths = _GROWTHS if len(time) > 3 else _GROWTHS[:1]
    x = np.expm1(growths * time) / growths
    spread = x.var(axis=1)
    slope = x @ (margins - margins.mean()) / (len(time) * spread)
    best = np.argmax(slope * abs(slope) * spread)  # The rising curve that explains most.
    k, left = growths[best, 0], max(GOAL - margins.mean() + slope[best] * x[best].mean(), LEAST_LEFT)
    return math.log1p(k * left / slope[best]) / k if slope[best] > 0 else None


def span(step: float, expected: float) -> tuple[float, float]:
    """The range around a forecast that was made at this step."""
    return step + RANGE[0] * (expected - step), step + RANGE[1] * (expected - step)


def outlook(history: Sequence[Record], found: Events) -> str:
    """What to tell someone who is watching. It is empty if there is nothing to foretell."""
    if not history or "margin" not in (last := history[-1]) or found["t95"] is not None or found["t_stop"] is not None:
        return ""
    if math.isnan(expected := forecast(history, found)):
        return "" if last.get("test_acc", 0) >= SELF_EVIDENT else _without_forecast(history, found)
    near, low, high = (f"{float(f'{step:.3g}'):,.0f}" for step in (expected, *span(last["step"], expected)))
    return f"should grok near step {near} ({low} to {high})"


def _without_forecast(history: Sequence[Record], found: Events) -> str:
    curves = events.margins(history)
    if found["t_alarm"] is None:
        return "no sign yet" if signs.first_steps(curves)[0] is None else "a faint sign"
    rising = signs.trend(curves, WINDOW).rise[-1] > 1e-9 and history[-1]["margin"] < TRUSTED
    return "should grok, too early to say when" if rising else "the sign has faded"
