"""Interventions that use the trajectory basis of a run without interventions."""

from grokking.callbacks.intervention import Intervention
from grokking.config import Config
from grokking.errors import UserError
from grokking.measures.subspaces import Subspace
from grokking.training.run import Run

_KEPT = ("lr", "wd", "clip", "optimizer")  # What a baseline's schedules may be of.
_TRAJECTORY = {"_target_": "grokking.callbacks.probes.trajectory.TrajectoryProbe", "snapshots": 64, "until": None}


def baseline_config(config: Config, seed: int | None = None, until: int | None = None) -> Config:
    """The same run with no intervention, and with the whole model's trajectory recorded."""
    trajectory = config.probe.get("trajectory", _TRAJECTORY) | {"parameters": ["*"]}
    if seed is not None:
        config = config.replace(seed=seed)
    if until is not None:
        config, trajectory = config.replace(steps=until), trajectory | {"until": until}
    probes = config.probe | {"trajectory": trajectory}
    schedules = {name: node for name, node in config.schedule.items() if node.get("of", "lr").split(".")[0] in _KEPT}
    return config.replace(
        schedule=schedules,
        intervention={},
        lam=None,
        analysis={},
        early_stop=True,
        give_up=None,
        branch=None,
        probe=probes,
    )


def matrix_spans(run: Run) -> list[slice]:
    if not (blocks := run.network.layout.matrices):
        raise UserError("The model has no weight matrix from which to take a trajectory basis.")
    return [block.span for block in blocks.values()]


def trajectory_basis(piece: Intervention, run: Run) -> Subspace:
    return Subspace(run.dependencies[piece.name].read("pca")["basis"], matrix_spans(run))
