"""Trajectory PCA of a stored run, beside its nulls."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from grokking import randomness
from grokking.analysis.stored import Analysis, NotApplicableError, StoredRun, Tables
from grokking.config import Count, Samples
from grokking.measures import pca
from grokking.measures.trajectory import grams_until

_GROWING_WALKS = 4  # Only their mean is used, and walks in so many dimensions hardly differ.


class TrajectoryPca(Analysis):
    """Per matrix, over steps 0 to `t_stop` (or to the end of a run that has none) and to each of `windows`.

    The fixed windows let runs of different lengths be compared at the same length and number of snapshots.
    """

    def __init__(self, windows: list[Count], walks: Annotated[Samples, Field(ge=2)]) -> None:
        self.windows, self.walks = windows, walks

    def __call__(self, stored: StoredRun) -> Tables:
        data, config = stored.tensors("pca"), stored.config
        sizes = {key.removeprefix("size/"): int(size) for key, size in data.items() if key.startswith("size/")}
        shrink, momentum = (
            1 - config.lr * config.wd,
            config.optimizer.get("beta1", config.optimizer.get("betas", [0.0])[0]),
        )
        if (
            config.schedule or config.groups
        ):  # The decay differs between steps or weights, which its null cannot follow.
            shrink = np.nan
        fixed = {f"first {end}": end for end in self.windows if end <= stored.summary["steps"]}
        rows, growing = [], []
        for window, until in ({"run": int(data["until"])} | fixed).items():
            stored_steps, grams = grams_until(data, until)
            steps = stored_steps.numpy()
            if len(steps) < 3:
                continue
            for matrix, size in sorted(sizes.items()):
                gram = grams[matrix].numpy()
                rng = np.random.default_rng(randomness.key(config.seed, "walks", matrix))
                shares = 100 * pca.shares(gram)
                row = {"window": window, "until": steps[-1], "snapshots": len(steps), "matrix": matrix}
                row |= {f"pc{k + 1}": shares[k] if k < len(shares) else 0 for k in range(5)}
                row |= dict.fromkeys(["pc1_without_decay", "null_walk", "z_walk", "null_decay", "z_decay"], np.nan)
                nulls = [("walk", 1.0, 0.0)]
                if not np.isnan(shrink):
                    row["pc1_without_decay"] = 100 * pca.shares(pca.without_decay(gram, steps, shrink))[0]
                    nulls.append(("decay", shrink, momentum))
                for null, kept, beta in nulls:
                    walks = 100 * pca.null_pc1(gram, steps, size, rng, kept, beta, self.walks)
                    row |= {
                        f"null_{null}": walks.mean(),
                        f"z_{null}": (shares[0] - walks.mean()) / walks.std(),
                    }
                rows.append(row)
                for t, share in pca.expanding(gram).items() if window == "run" else ():
                    point = {
                        "matrix": matrix,
                        "step": steps[t - 1],
                        "percent": 100 * t / len(steps),
                        "pc1": 100 * share,
                    }
                    for null, kept, beta in nulls:
                        walks = pca.null_pc1(gram[:t, :t], steps[:t], size, rng, kept, beta, _GROWING_WALKS)
                        point[f"null_{null}"] = 100 * walks.mean()
                    growing.append(point)
        if not rows:
            raise NotApplicableError("it needs a weight matrix and at least three snapshots")
        return {"pca": pd.DataFrame(rows), "pca_expanding": pd.DataFrame(growing)}
