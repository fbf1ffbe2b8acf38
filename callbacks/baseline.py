"""Interventions that use the trajectory basis of a run without interventions."""

import copy

from grokking.callbacks.intervention import Intervention
from grokking.config import Config
from grokking.errors import UserError
from grokking.run import Run
from grokking.subspaces import Subspace

_TRAJECTORY = {"_target_": "grokking.callbacks.trajectory.TrajectoryProbe", "snapshots": 64, "until": None}


def baseline_config(config: Config, seed: int | None = None, until: int | None = None) -> Config:
    """The same run with no intervention, and with the whole model's trajectory recorded."""
    baseline: Config = copy.deepcopy(config) | {"intervention": {}, "lam": None, "analysis": {}, "early_stop": True}
    baseline["branch"] = None
    trajectory = baseline["probe"].setdefault("trajectory", dict(_TRAJECTORY))
    trajectory["parameters"] = ["*"]
    if seed is not None:
        baseline["seed"] = seed
    if until is not None:
        baseline["steps"] = trajectory["until"] = until
    return baseline


def matrix_spans(run: Run) -> list[slice]:
    if not (blocks := run.network.layout.matrices):
        raise UserError("The model has no weight matrix from which to take a trajectory basis.")
    return [block.span for block in blocks.values()]


def trajectory_basis(piece: Intervention, run: Run) -> Subspace:
    return Subspace(run.sources[piece.name].read("pca")["basis"], matrix_spans(run))
