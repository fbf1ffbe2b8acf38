"""Where the commutators point, measured afterwards on a run's snapshots."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from grokking import randomness
from grokking.analysis.stored import Analysis, StoredRun, Tables, phase
from grokking.config import Count, Positive, Samples
from grokking.measures import defect
from grokking.measures.subspaces import Subspace, chance_fraction, weight_svd

WEIGHT_SVD_PAIRS = 3


class Commutators(Analysis):
    """Projects commutators onto the trajectory basis and the weight-SVD basis (Xu 2026, sections 3.3 to 3.5).

    The trajectory basis exists only once the run has ended. So no commutator is stored: they are drawn again
    at about `points` snapshots. `pairs` are the sizes of the weight-SVD basis for the sweep over dimension.
    """

    def __init__(self, points: Count, samples: Samples, eta: Positive, pairs: list[Count]) -> None:
        self.points, self.samples, self.eta, self.pairs = (
            points,
            samples,
            eta,
            sorted({*pairs, WEIGHT_SVD_PAIRS}),
        )

    def __call__(self, stored: StoredRun) -> Tables:
        steps, layout = list(stored.snapshots), stored.run.network.layout
        blocks, trajectory = list(layout.matrices.values()), stored.trajectory_basis()
        span = steps[1] - steps[0] if len(steps) > 1 else 1
        curves, projections = [], []
        for step in stored.spread(self.points):
            rows = stored.rows(step)
            samples, scores = rows.commutators("defect", self.samples, self.eta), rows.evaluate()
            point = {"step": step, "phase": phase(scores)}
            columns = scores | defect.summarise(samples, self.eta, layout.attention)
            if step - span in stored.snapshots:
                moved = rows.params - stored.snapshots[step - span].to(rows.params)
                columns |= defect.alignment(moved, samples) | {"span": torch.tensor(span)}
            curves.append(point | {name: float(value) for name, value in columns.items()})
            deltas = torch.cat([sample.delta for sample in samples]).cpu().double()
            rng = np.random.default_rng(randomness.key(stored.config.seed, "bases", step))
            vectors, spans = weight_svd(stored.snapshots[step], blocks, self.pairs[-1])
            bases = [
                ("trajectory", trajectory),
                *(("weight_svd", Subspace(vectors[:k], spans)) for k in self.pairs),
            ]
            projections += [point | {"basis": name} | _project(deltas, basis, rng) for name, basis in bases]
        return {"commutators": pd.DataFrame(curves), "projection": pd.DataFrame(projections)}


def _project(deltas: torch.Tensor, basis: Subspace, rng: np.random.Generator) -> dict[str, Any]:
    each, dimension, everything = len(basis.vectors), basis.dimension, [slice(0, deltas.shape[1])]
    fraction = basis.fraction(deltas)
    anywhere = chance_fraction(deltas, everything, max(dimension, 1), rng)
    same_blocks = chance_fraction(deltas, basis.spans, each, rng)
    columns = {
        "rho": (1 - fraction**2).clamp(min=0).sqrt(),
        "fraction": fraction,
        "chance": anywhere,
        "chance_blocks": same_blocks,
        "ratio": fraction / anywhere,
        "ratio_blocks": fraction / same_blocks,
    }
    medians = {name: float(values.nanquantile(0.5)) for name, values in columns.items()}
    return {"pairs": each, "dimension": dimension} | medians
