"""The first-passage law of the weight norm: Truong et al. (2026), arXiv:2605.18845, as its abstract states it."""

import math


def delay(start: float, critical: float, decay: float) -> float:
    """ln(V_mem / V*) / (2κ·lr·wd): the steps in which the squared norm falls to V*. `decay` is κ·lr·wd.

    NaN if it never does.
    """
    return max(math.log(start / critical), 0) / (2 * decay) if decay > 0 and start > 0 else math.nan
