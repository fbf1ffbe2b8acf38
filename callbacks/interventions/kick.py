"""Kicks to the weights."""

from typing import ClassVar, Literal

import torch

from grokking.backend.kernel import Tensors
from grokking.callbacks.intervention import Intervention
from grokking.callbacks.interventions.baseline import baseline_config, matrix_spans, trajectory_basis
from grokking.config import Config, Node, NonNegative, Positive, Samples
from grokking.measures import defect
from grokking.measures.subspaces import Subspace
from grokking.piece import Vector
from grokking.rows import Rows
from grokking.training.run import Run


class Kick(Intervention):
    """θ ← θ + amplitude·‖ηg‖·u, leaving the optimiser's state alone (Xu 2026, section 4.7.2).

    The unit vector u follows the commutator with the median defect, or is random, and by default first loses
    its part inside the trajectory basis. Unlike the paper's, the random kick has the commutator kick's
    length; `unit` replaces ‖ηg‖ by a constant, as in the paper's control.
    """

    brief: ClassVar[Node] = {"samples": 2}

    def __init__(
        self,
        amplitude: NonNegative,
        direction: Literal["commutator", "random"],
        orthogonal: bool,
        unit: Positive | None,
        samples: Samples,
        eta: Positive,
    ) -> None:
        self.amplitude, self.direction, self.orthogonal = amplitude, direction, orthogonal
        self.unit, self.samples, self.eta = unit, samples, eta
        self.length = 0.0

    def needs(self, config: Config) -> Config | None:
        return baseline_config(config) if self.orthogonal else None

    def check(self, run: Run) -> None:
        if self.orthogonal:
            matrix_spans(run)

    def prepare(self, run: Run) -> None:
        if self.orthogonal:
            self.vectors, self.spans = trajectory_basis(self, run)

    def between(self, params: Vector, rows: Rows) -> Vector:
        if self.direction == "random":
            vector = torch.randn(len(params), generator=rows.runs[0].generator("kick", rows.step)).to(params)
        else:
            samples = rows.commutators("kick", self.samples, float(self.eta))
            vector = sorted(samples, key=lambda sample: float(sample.defect))[len(samples) // 2].delta[0]
        if self.orthogonal:
            vector = vector - Subspace(self.vectors, self.spans).project(vector)
        if not (size := float(defect.norm(vector))) > 1e-30:
            self.length = 0.0
            return params
        self.length = float(self.amplitude) * (self._gradient_step(rows) if self.unit is None else float(self.unit))
        return params + vector / size * self.length

    def report(self) -> Tensors:
        return {f"{self.name.partition('.')[2]}_length": torch.as_tensor(self.length)}

    def _gradient_step(self, rows: Rows) -> float:
        gradient = rows.evaluator.gradient(rows.params, *rows.batches("kick length", 1)[0])
        return float(self.eta) * float(defect.norm(gradient))
