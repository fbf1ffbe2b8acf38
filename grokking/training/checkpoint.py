"""Save a run so that it can go on exactly where it was."""

from pathlib import Path

from torch import Tensor

from grokking.config import Config, Node, Role, keys_with
from grokking.errors import DamagedError, UserError
from grokking.storage.events import is_record
from grokking.storage.folder import Folder
from grokking.training.run import Run

_FROM_CONFIG = ("lr", "wd", "warmup", "clip", "tokens", "labels", "train_size", "stream")


def save(run: Run, folder: Folder) -> None:
    """A record made only because the run ended there is left out, as a longer run would not have it."""
    tensors = {f"state/{key}": value for key, value in run.state.items() if key not in _FROM_CONFIG}
    for name, memory in run.memory.items():
        tensors |= {f"memory/{name}/{key}": value for key, value in memory.items()}
    history = [record for record in run.history if is_record(int(record["step"]), run.config.eval_every)]
    folder.write("checkpoint", tensors, {"history": history, "diverged": run.diverged})


def restore(run: Run, folder: Folder) -> None:
    """Move a started run to its checkpoint."""
    tensors, notes = folder.read_with_notes("checkpoint")
    for key, value in run.state.items():
        if key not in _FROM_CONFIG:
            stored = tensors.pop(f"state/{key}", None)
            if stored is None or stored.shape != value.shape:
                raise DamagedError(f"{folder.path / 'checkpoint.safetensors'} does not fit this run's {key}.")
            run.state[key] = stored
    for key, value in tensors.items():
        kind, name, rest = key.split("/", 2)
        if kind == "memory":
            run.memory[name][rest] = value
    run.step, run.diverged = int(run.state["done"]), notes["diverged"]
    run.remember(notes["history"])


def keep(run: Run, folder: Folder) -> None:
    """Write `checkpoints/STEP.safetensors`, from which other runs can branch."""
    place = Folder(folder.path / "checkpoints")
    place.path.mkdir(exist_ok=True)
    tensors = {key: value for key, value in run.state.items() if key not in _FROM_CONFIG}
    place.write(str(run.step), tensors, {"history": run.history, "config": run.config.model_dump()})


def _read_branch(run: Run) -> tuple[dict[str, Tensor], Node]:
    path = Path(str(run.config.branch)).expanduser()
    tensors, notes = Folder(path.parent).read_with_notes(path.stem)
    if not (isinstance(notes, dict) and "config" in notes):
        raise UserError(f"branch={path} must be a file from the `checkpoints` folder of probe=checkpoints.")
    return tensors, notes


def check_branch(run: Run) -> None:
    """The split must be the parent's, or the branch would be tested on what the parent trained on."""
    parent = Config(**_read_branch(run)[1]["config"])
    for key in keys_with(Role.INHERITED):
        if getattr(parent, key) != getattr(run.config, key):
            raise UserError(
                f"The checkpoint to branch from has {key}={getattr(parent, key)}, not {getattr(run.config, key)}."
            )
    if parent.split_seed != run.config.split_seed:
        raise UserError(
            f"The checkpoint to branch from has the split of seed {parent.split_seed}. Set seed or data_seed."
        )


def branch(run: Run) -> None:
    """Move a started run to another run's checkpoint. Its records and any state that it shares carry over."""
    tensors, notes = _read_branch(run)
    parent = notes["config"]
    shared = ["params", "done"] + ["optimizer/"] * (parent["optimizer"] == run.config.optimizer)
    for group in ("intervention", "curriculum"):
        shared += [
            f"{group}.{name}/" for name, node in getattr(run.config, group).items() if parent[group].get(name) == node
        ]
    run.state |= {key: value for key, value in tensors.items() if key.startswith(tuple(shared))}
    run.step = int(run.state["done"])
    run.remember(notes["history"])
