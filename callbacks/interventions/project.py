"""Gradient projection."""

from typing import Literal

import torch

from grokking.callbacks.intervention import Intervention
from grokking.callbacks.interventions.baseline import baseline_config, matrix_spans, trajectory_basis
from grokking.config import Config, Count, Proportion, Seed
from grokking.errors import UserError
from grokking.measures.subspaces import Subspace, random_subspace
from grokking.measures.trajectory import COMPONENTS
from grokking.piece import Step, Vector
from grokking.training.run import Run


class Project(Intervention):
    """g ← g − s·(g − BBᵀg), which suppresses what lies outside the basis B (Xu 2026, equation 8).

    `random` has the trajectory basis's dimension over all parameters, `random_blocks` has it within the same
    matrices, and `none` is empty, which scales the whole vector by 1 − s.
    """

    def __init__(
        self,
        strength: Proportion,
        basis: Literal["trajectory", "random", "random_blocks", "none"],
        apply_to: Literal["gradient", "update"],
        scope: Literal["all", "matrices"],
        basis_seed: Seed | None,
        basis_until: Count | None,
    ) -> None:
        if basis != "trajectory" and (basis_seed is not None or basis_until is not None):
            raise UserError(f"basis_seed and basis_until choose a trajectory, and basis={basis} uses none.")
        if basis == "random" and scope != "all":
            raise UserError("basis=random spans all parameters. With scope=matrices, use basis=random_blocks.")
        self.strength, self.basis, self.apply_to, self.scope = strength, basis, apply_to, scope
        self.basis_seed, self.basis_until = basis_seed, basis_until

    def needs(self, config: Config) -> Config | None:
        return baseline_config(config, self.basis_seed, self.basis_until) if self.basis == "trajectory" else None

    def check(self, run: Run) -> None:
        matrix_spans(run)

    def prepare(self, run: Run) -> None:
        size, spans, generator = len(run.params), matrix_spans(run), run.generator("project")
        match self.basis:
            case "trajectory":
                subspace = trajectory_basis(self, run)
            case "random":
                subspace = random_subspace(size, [slice(0, size)], COMPONENTS * len(spans), generator)
            case "random_blocks":
                subspace = random_subspace(size, spans, COMPONENTS, generator)
            case "none":
                subspace = Subspace(torch.zeros(1, size), [])
        self.vectors, self.spans = subspace
        self.reach = torch.full([size], float(self.scope == "all"))
        for span in spans:
            self.reach[span] = 1

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        return self._suppress(gradient) if self.apply_to == "gradient" else gradient

    def update(self, update: Vector, step: Step) -> Vector:
        return self._suppress(update) if self.apply_to == "update" else update

    def _suppress(self, vector: Vector) -> Vector:
        outside = vector - Subspace(self.vectors, self.spans).project(vector)
        return vector - self.strength * self.reach * outside
