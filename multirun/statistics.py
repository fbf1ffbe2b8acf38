"""Statistics across runs. The seed is the unit, and runs that did not reach an event stay in the count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # It loads `stats` on first use, so the closing table does not wait for that.
from numpy.typing import ArrayLike

from grokking.storage import events


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan

    def __format__(self, spec: str) -> str:
        value, low, high = (format(x, spec) if math.isfinite(x) else "not reached" if x > 0 else "–" for x in self)
        return value if math.isnan(self.low) else f"{value} [{low}, {high}]"


def median_interval(low: ArrayLike, high: ArrayLike, risk: float = 0.025) -> tuple[float, float] | None:
    """The exact interval of a median, from the order of one value for each seed. None if there are too few.

    Each value is known to lie between its `low` and `high`. Each limit is wrong with a chance of at most `risk`.
    """
    lows, highs = np.sort(low), np.sort(high)
    outside = int((scipy.stats.binom.cdf(np.arange(len(lows)), len(lows), 0.5) <= risk).sum())
    return (float(lows[outside - 1]), float(highs[-outside])) if outside else None


def _survival(steps: ArrayLike, censored: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis: the steps in order, and Kaplan and Meier's share of runs that is waiting after each."""
    values = np.asarray(steps, dtype=float)
    values = np.where(np.isnan(values), np.inf, values)
    waiting = np.asarray(censored, dtype=bool) | np.isinf(values)
    order = np.lexsort((waiting, values))
    hazard = ~np.take_along_axis(waiting, order, -1) / np.arange(values.shape[-1], 0, -1)
    return np.take_along_axis(values, order, -1), np.cumprod(1 - hazard, axis=-1).round(12)


def _medians(steps: ArrayLike, censored: ArrayLike) -> np.ndarray:
    values, waiting = _survival(steps, censored)
    lower, upper = (np.min(values, -1, where=past, initial=np.inf) for past in (waiting <= 0.5, waiting < 0.5))
    return (lower + upper) / 2


def median(steps: ArrayLike, censored: ArrayLike = False) -> float:
    """The median step of an event, by Kaplan and Meier. It is infinite unless over half of the runs get there.

    A `censored` run was stopped at its step, and is only known to be later. NaN is later than any step.
    """
    return float(_medians(steps, censored))


def share_reached(steps: ArrayLike, censored: ArrayLike = False) -> float:
    """The share of runs that reach the event within the longest budget. The arguments are those of `median`."""
    return float(1 - _survival(steps, censored)[1][-1])


def median_step(steps: ArrayLike, rng: np.random.Generator | None = None, censored: ArrayLike = False) -> Estimate:
    """`median`, with a 95% bootstrap interval. Of few runs that covers less: of three, 75%."""
    values, flags = np.broadcast_arrays(np.asarray(steps, dtype=float), censored)
    if len(values) < 2:
        return Estimate(median(values, flags))
    drawn = (rng or np.random.default_rng(0)).choice(len(values), size=(10_000, len(values)))
    low, high = np.quantile(_medians(values[drawn], flags[drawn]), [0.025, 0.975], method="inverted_cdf")
    return Estimate(median(values, flags), float(low), float(high))


def sign_test(leads: pd.Series) -> float:
    """The one-sided p-value of so many positive leads, one for each seed. A missing lead counts against."""
    return float(scipy.stats.binom.sf(int((leads > 0).sum()) - 1, len(leads), 0.5))


class PowerLaw(NamedTuple):
    exponent: Estimate  # With the 95% interval of ordinary least squares.
    error: float
    r2: float
    scale: float
    used: int
    dropped: int  # Runs with no positive value, whose logarithm does not exist.


def power_law(x: pd.Series, y: pd.Series) -> PowerLaw:
    usable = (x > 0) & (y > 0)
    used, dropped = int(usable.sum()), int((~usable).sum())
    if used < 3 or x[usable].nunique() < 2:
        return PowerLaw(Estimate(math.nan), math.nan, math.nan, math.nan, used, dropped)
    fit = scipy.stats.linregress(np.log(x[usable].astype(float)), np.log(y[usable].astype(float)))
    half = scipy.stats.t.ppf(0.975, used - 2) * fit.stderr
    exponent = Estimate(fit.slope, fit.slope - half, fit.slope + half)
    return PowerLaw(exponent, fit.stderr, fit.rvalue**2, math.exp(fit.intercept), used, dropped)


def exponent_over_rates(runs: pd.DataFrame, rng: np.random.Generator, draws: int = 300) -> Estimate:
    """The lead's exponent, with an interval from resampling whole learning rates, which set t90."""
    led = runs[(runs.t90 > 0) & (runs.lead > 0)]
    groups = [np.log(led[led.lr == lr][["t90", "lead"]].to_numpy(dtype=float)) for lr in sorted(set(runs.lr))]
    samples = (np.concatenate([groups[i] for i in rng.choice(len(groups), len(groups))]).T for _ in range(draws))
    slopes = pd.Series([np.polyfit(x, y, 1)[0] for x, y in samples if len(x) > 2 and np.ptp(x)], dtype=float)
    return Estimate(power_law(runs.t90, runs.lead).exponent.value, *slopes.quantile([0.025, 0.975]))


def constant_onset_null(runs: pd.DataFrame) -> PowerLaw:
    """The same fit if the onset knew nothing, and came at its median step in every run."""
    return power_law(runs.t90, runs.t90 - runs.t_onset.median())


def timing(history: Sequence[events.Record], floor: float = 20, column: str = "defect") -> dict[str, float]:
    """One run's onset, lead and growth (Xu 2026, section 4.4), beside predictors that need no defect.

    Those are memorisation, the training loss falling to a tenth, and the weight norm falling to half.
    """
    found, defects = events.find_events(history, 1, floor), events.curve(history, column)
    t90, onset = found["t90"], events.onset(defects, floor)

    def falls_to(name: str, share: float) -> int | None:
        values = events.curve(history, name)
        return next((step for step, value in values if value <= share * values[0][1]), None)

    predictors = {"": onset, "_mem": found["t_mem"], "_loss": falls_to("train_loss", 0.1)}
    predictors["_norm"] = falls_to("weight_norm", 0.5)
    result: dict[str, float | None] = {"t90": t90, "t_mem": found["t_mem"], "t_onset": onset}
    for suffix, step in predictors.items():
        lead = None if t90 is None or step is None else t90 - step
        result |= {f"alarm{suffix}": step, f"lead{suffix}": lead}
        result[f"lead_fraction{suffix}"] = lead / t90 if lead is not None and t90 else None
    if defects:
        baseline, before = events.defect_baseline(defects), [v for step, v in defects if t90 is None or step < t90]
        result |= {"defect_baseline": baseline, "defect_max": max(value for _, value in defects)}
        result |= {"growth": max(value for _, value in defects) / baseline, "defect_last": defects[-1][1]}
        result["growth_before_t90"] = max(before) / baseline if before else None
    result["acc_at_onset"] = dict(events.curve(history, "test_acc")).get(onset or -1)
    return {name: math.nan if value is None else float(value) for name, value in result.items()}


def phase_points(steps: Sequence[int], t_mem: float, t90: float) -> dict[str, int]:
    """The step nearest to each phase of the paper's portrait, the earlier on a tie.

    The paper labels the points by their position in the list; here each keeps the name of its target.
    """
    last = max(steps)
    targets = {"early": max(200, 0.05 * last), "memorization": t_mem, "spike": 0.85 * t90, "post-grok": t90 + 500}
    return {
        name: min(steps, key=lambda step: (abs(step - target), step))
        for name, target in targets.items()
        if not math.isnan(target)
    }
