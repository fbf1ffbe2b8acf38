"""Save a run so that it can go on exactly where it was."""

from grokking.errors import DamagedError
from grokking.run import Run
from grokking.schedule import is_record
from grokking.store import Folder

_FROM_CONFIG = ("lr", "wd", "warmup", "clip", "tokens", "labels", "train_size", "stream")


def save(run: Run, folder: Folder) -> None:
    """A record made only because the run ended there is left out, as a longer run would not have it."""
    tensors = {f"state/{key}": value for key, value in run.state.items() if key not in _FROM_CONFIG}
    for name, memory in run.memory.items():
        tensors |= {f"memory/{name}/{key}": value for key, value in memory.items()}
    history = [record for record in run.history if is_record(int(record["step"]), run.config["eval_every"])]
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
