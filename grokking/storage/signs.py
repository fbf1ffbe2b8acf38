"""The first sign and the alarm: whether the margin goes on rising once the training set has been fitted.

Its level alone misleads, as memorised swapped pairs lift it at once. The constants were chosen on
the experiments `warning_fit*`. What is found at a record depends on no later one.
"""

from typing import NamedTuple

import numpy as np

SETTLED, FITTED = 0.9, 0.5  # Training accuracy began a window at this share of its best, which is at least that.
CLEAR, FEW = 3, 4  # A rise is clear at so many standard errors. So few records cannot show their error.
ALARM_WINDOW, ALARM_FLOOR, ALARM_RISE, RISE_PER_MARGIN = 1 / 4, -0.3, 0.15, 0.15
PAST_MEMORY = 1.8  # From this margin on, the alarm does not wait for training accuracy to settle.
SIGN_WINDOW, SIGN_RISE, SIGN_LEVEL = 1 / 2, 0.1, 1.0


class Curves(NamedTuple):
    """Of the records that have a margin."""

    steps: np.ndarray
    margins: np.ndarray
    train_acc: np.ndarray


class Trend(NamedTuple):
    """At each record, of a line through the margins from the record `start` to this one."""

    start: np.ndarray
    rise: np.ndarray  # 0 unless it is clear.
    settled: np.ndarray


def trend(curves: Curves, share: float) -> Trend:
    """The window is the shortest that covers this share of the steps so far."""
    x, y = curves.steps, curves.margins
    start = np.searchsorted(x, x * (1 - share), side="right").clip(min=1) - 1
    totals = np.zeros((6, len(x) + 1))
    np.cumsum([np.ones_like(x), x, y, x * x, x * y, y * y], axis=1, out=totals[:, 1:])
    n, sx, sy, sxx, sxy, syy = totals[:, 1:] - totals[:, start]
    sxx, sxy, syy = sxx - sx * sx / n, sxy - sx * sy / n, syy - sy * sy / n
    slope = np.divide(sxy, sxx, out=np.zeros_like(x), where=sxx > 0)
    clear = (n <= FEW) | (slope * sxy * (n - 2) > CLEAR**2 * (syy - slope * sxy))
    best = np.fmax.accumulate(curves.train_acc)
    return Trend(start, slope * (x - x[start]) * clear, (best >= FITTED) & (best[start] >= SETTLED * best))


def first_steps(curves: Curves) -> tuple[int | None, int | None]:
    """Those of the sign that spares a run from being given up, and of the alarm, which is such a sign too."""
    if not len(margins := curves.margins):
        return None, None
    short, long = trend(curves, ALARM_WINDOW), trend(curves, SIGN_WINDOW)
    alarm = (margins >= ALARM_FLOOR) & (short.rise >= ALARM_RISE + RISE_PER_MARGIN * margins.clip(min=0))
    alarm &= short.settled | (margins >= PAST_MEMORY)
    sign = alarm | (margins >= SIGN_LEVEL) | (long.settled & (long.rise >= SIGN_RISE))
    return _first(curves.steps[sign]), _first(curves.steps[alarm])


def _first(steps: np.ndarray) -> int | None:
    return int(steps[0]) if len(steps) else None
