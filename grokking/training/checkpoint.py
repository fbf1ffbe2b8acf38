"""Save a run so that it can go on exactly where it was."""

from typing import Any

import torch

from grokking.backend.kernel import Tensors
from grokking.config.schema import ATTACHED
from grokking.errors import DamagedError
from grokking.storage import nested
from grokking.storage.events import is_record, on_grid
from grokking.storage.folder import FORMAT, Folder
from grokking.training import modules
from grokking.training.run import FROM_CONFIG, Run

Notes = dict[str, Any]


def contents(run: Run) -> tuple[Tensors, Notes]:
    """The state that the step changes, and the records."""
    tensors = {key: value for key, value in run.state.items() if key not in FROM_CONFIG}
    model, beside = run.network.model, run.collect() if run.collect else dict(run.resumed)
    if (run.network.holds_more_than_its_row or run.buffers_change) and run.config.setup != ATTACHED:
        beside |= {"constants": modules.constants(model), "attributes": modules.attributes(model)}
    if held := run.held_between_steps():
        beside["pieces"] = held
    notes = {"format": FORMAT, "history": run.history, "beside": nested.pack(beside, tensors)}
    if run.config.setup != ATTACHED:  # What a branch must know.
        tensors |= {"trained/own": run.task.train_hashes, "trained/before": run.trained_before}
        notes |= {"config": run.config.model_dump(), "symbols": run.task.symbols}
    return tensors, notes


def restore_beside(run: Run, tensors: Tensors, notes: Notes) -> None:
    """Put back what the model holds beside its row, and leave the rest for the plain step."""
    run.resumed = nested.unpack(notes.get("beside"), tensors) or {}
    modules.load(run.network.model, run.resumed.get("constants", {}))
    modules.set_attributes(run.network.model, run.resumed.get("attributes", {}), torch.device("cpu"))


def whole(run: Run) -> tuple[Tensors, Notes]:
    """With the probes' memory."""
    state, notes = contents(run)
    tensors = {
        key if key.startswith(("nested/", "trained/")) else f"state/{key}": value for key, value in state.items()
    }
    for name, memory in run.memory.items():
        tensors |= {f"memory/{name}/{key}": value for key, value in memory.items()}
    return tensors, notes | {"diverged": run.diverged}


def save(run: Run, folder: Folder) -> None:
    folder.write("checkpoint", *whole(run))


def restore(run: Run, folder: Folder) -> None:
    """Move a started run to its checkpoint."""
    restore_from(run, *folder.read_with_notes("checkpoint"))


def restore_from(run: Run, tensors: Tensors, notes: Notes) -> None:
    for key, value in run.state.items():
        if key not in FROM_CONFIG:
            stored = tensors.get(f"state/{key}", None if "/" in key or key in ("params", "done") else value)
            if stored is None or stored.shape != value.shape:
                raise DamagedError(f"Its checkpoint does not fit this run's {key}.")
            run.state[key] = stored
    for key, value in tensors.items():
        if key.startswith("memory/"):
            _, name, rest = key.split("/", 2)
            run.memory[name][rest] = value
    restore_beside(run, tensors, notes)
    run.hold_between_steps(run.resumed.pop("pieces", {}))
    run.step = int(run.state["done"])
    run.inherit(notes["history"])
    if run.step < run.end:  # A longer run would not have stopped to look at this step.
        run.remember(on_grid(run.history, run.config.eval_every))
    run.diverged = notes["diverged"] and (run.step >= run.end or is_record(run.step, run.config.eval_every))
