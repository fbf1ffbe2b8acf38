"""How much damage a run's weights bear, before and after it groks (Xu 2026, section 5.5)."""

from typing import Annotated

import pandas as pd
from pydantic import Field

from grokking.analysis.stored import Analysis, NotApplicableError, StoredRun, Tables, phase
from grokking.config import Count, Positive, Whole
from grokking.measures import robustness


class Robustness(Analysis):
    """Accuracy at about `points` snapshots, when quantised to each of `bits` and when moved by each of `sizes`.

    Every snapshot is given the same random directions, so that the differences between them are their own.
    """

    def __init__(self, points: Count, bits: list[Annotated[Whole, Field(ge=2, le=24)]], sizes: list[Positive]) -> None:
        self.points, self.bits, self.sizes = points, bits, sizes

    def __call__(self, stored: StoredRun) -> Tables:
        run, basis, lines = stored.run, stored.trajectory_basis(), []
        if not run.loss.has_accuracy:
            raise NotApplicableError("it has no accuracy")
        for step in stored.spread(self.points):
            rows, params, layout = stored.rows(step), stored.snapshots[step], run.network.layout
            damaged = {("quantised", float(bits)): robustness.quantised(params, layout, bits) for bits in self.bits}
            for size in self.sizes:
                damaged["noise", size] = robustness.with_noise(params, layout, size, run.generator("noise"))
                damaged["trajectory", size] = robustness.moved_within(params, basis, size, run.generator("noise"))
            whole = rows.evaluate()
            for (damage, level), weights in damaged.items():
                scores = rows.evaluator.evaluate([run], weights[None].to(rows.params))
                line = {"step": step, "phase": phase(whole), "damage": damage, "level": level}
                for name in ("train_acc", "test_acc"):
                    line |= {name: float(scores[name]), f"{name}_lost": float(whole[name] - scores[name])}
                lines.append(line)
        return {"robustness": pd.DataFrame(lines)}
