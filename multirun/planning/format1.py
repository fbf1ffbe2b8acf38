"""Format 1 has no witness, so its runs are trusted, except for the kinds that it is known to have got wrong.

These are the kinds that show only once the run is built. `storage.migration` finds the others.
"""

import math
import re

import torch

from grokking.config import built_in
from grokking.errors import DamagedError
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.trial import MOST_FUSED
from grokking.storage.folder import Folder, Summary
from grokking.tasks.formula import is_name
from grokking.training import modules
from grokking.training.evaluator import Evaluator
from grokking.training.meaning import own_basis
from grokking.training.network import Network
from grokking.training.trainee import Trainee


def flaw(job: Job, folder: Folder, summary: Summary) -> str | None:
    config = job.config
    if _took_natural_basis(job):
        return "its progress measures of a product were taken in the natural basis"
    if built_in.is_built_in(config.model["_target_"]):
        return None
    run = Trainee(config, job.table)
    parts = {built_in.short_id(node["_target_"]) for _, _, node in config.nodes()}
    if job.unfused and job.size <= MOST_FUSED:
        return f"it was fused, though {job.unfused}"
    if parts & {"TrajectoryProbe", "Project", "Kick"} and _misread_attention(run.network):
        return "its attention matrices were taken from the wrong parameters"
    if parts & {"Muon", "Egalitarian"} and _misread_hidden(run.network):
        return "a hidden matrix was taken for an embedding, or an embedding for one"
    try:
        same = _gives_its_records(run, folder, summary)
    except (DamagedError, ValueError):
        return None  # Damage is dealt with as such.
    return None if same else "its model does not give the losses that it recorded, so its seed did not fix it"


def _took_natural_basis(job: Job) -> bool:
    """Format 1 knew a product only by its name."""
    unset = any(
        built_in.short_id(node["_target_"]) == "Progress" and not node["basis"] for node in job.config.probe.values()
    )
    return unset and not is_name(job.config.operations[0]) and own_basis(Trainee(job.config, job.table)) == "dlog"


def _misread_attention(network: Network) -> bool:
    """Format 1 took whatever had these names, in fours, and knew no others."""
    layout = network.layout
    found = sum(
        3 if name.endswith("in_proj_weight") else bool(re.search(r"attn\.(W_[QKVO]|out_proj\.weight)$", name))
        for name in layout.blocks
    )
    by_layer = not layout.matrices.keys() <= layout.blocks.keys()
    return found != len(layout.matrices) * by_layer


def _misread_hidden(network: Network) -> bool:
    guessed = Network(network.model, network.p)  # Format 1 did not look at the task's sizes.
    ends, blocks = (guessed.embedding, guessed.unembedding), network.layout.blocks.items()
    return list(network.hidden_matrices) != [
        n for n, b in blocks if len(b.shape) == 2 and b not in ends and "pos" not in n
    ]


@torch.no_grad()
def _gives_its_records(run: Trainee, folder: Folder, summary: Summary) -> bool:
    """At its first step, where NumPy may have drawn the weights, and at its last, with this seed's own tensors."""
    evaluator, records = Evaluator(run.network, run.loss), {record["step"]: record for record in folder.records()}

    def agrees(step: int) -> bool:
        recorded = records.get(step, {}).get("train_loss", math.nan)
        loss = float(evaluator.evaluate([run], run.params[None])["train_loss"])
        return not math.isfinite(recorded) or math.isclose(loss, recorded, rel_tol=1e-3, abs_tol=1e-6)

    if not run.config.branch and not any(piece.defines("initial") for piece in run.interventions) and not agrees(0):
        return False
    if folder.has("weights") and summary["status"] in ("grokked", "stalled"):
        modules.load(run.network.model, weights := folder.read("weights"))
        run.state["params"] = run.network.layout.flat(weights)
        return agrees(summary["steps"])
    return True
