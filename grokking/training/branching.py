"""Start a run from another's state."""

from pathlib import Path

from grokking.backend.kernel import Tensors
from grokking.config import Config, Role, keys_with
from grokking.errors import UserError
from grokking.storage import migration
from grokking.storage.events import on_grid
from grokking.storage.folder import Folder
from grokking.storage.identity import identity
from grokking.training import checkpoint
from grokking.training.checkpoint import Notes
from grokking.training.run import Run


def keep(run: Run, folder: Folder) -> None:
    """Write `checkpoints/STEP.safetensors`, from which other runs can branch."""
    place = Folder(folder.path / "checkpoints")
    place.path.mkdir(exist_ok=True)
    tensors, notes = checkpoint.contents(run)
    place.write(str(run.step), tensors, notes | {"config": run.config.model_dump()})


def _read(config: Config) -> tuple[Tensors, Notes, Config]:
    path = Path(str(config.branch)).expanduser()
    tensors, notes = Folder(path.parent).read_with_notes(path.stem)
    if "config" not in notes:
        raise UserError(f"branch={path} must be a file from the `checkpoints` folder of probe=checkpoints.")
    return tensors, notes, Config(**migration.parent_config(notes, path))


def check(config: Config) -> int:
    """Returns the step to branch from. The split must be the parent's, or its training pairs would be tested."""
    tensors, _, parent = _read(config)
    ours, theirs, step = identity(config), identity(parent), int(tensors["done"])
    if parent.data_digest != config.data_digest:
        raise UserError(f"branch={config.branch} was trained on other data than {config.table or config.op}.")
    for key in keys_with(Role.INHERITED):
        if theirs.get(key) != ours.get(key):
            raise UserError(
                f"The checkpoint to branch from has {key}={getattr(parent, key)}, not {getattr(config, key)}."
            )
    if parent.split_seed != config.split_seed:
        raise UserError(
            f"The checkpoint to branch from has the split of seed {parent.split_seed}. Set seed or data_seed."
        )
    if config.init_scale not in (1, parent.init_scale):
        raise UserError(f"init_scale={config.init_scale:g} has no effect on a branch, which has its parent's weights.")
    if config.steps < step:
        raise UserError(f"steps={config.steps} ends before step {step}, where the branch begins. It counts from 0.")
    return step


def branch(run: Run) -> None:
    """Move a started run to another run's checkpoint. Records and unchanged pieces' state carry over."""
    tensors, notes, parent = _read(run.config)
    ours, theirs = identity(run.config), identity(parent)
    run.state["optimizer_start"] = tensors["done"].clone()
    checkpoint.restore_beside(run, tensors, notes)
    shared = ["params", "done"]
    if theirs["optimizer"] == ours["optimizer"]:
        run.state["optimizer_start"].zero_()
        shared += ["optimizer/", "optimizer_start"]
    for group in ("intervention", "curriculum"):
        shared += [f"{group}.{name}/" for name, node in ours.get(group, []) if (name, node) in theirs.get(group, [])]
    for key, value in tensors.items():
        if key.startswith(tuple(shared)):
            run.state[key] = value.to(run.state[key].dtype)
    # The rate and the decay are the branch's own, and a changed piece of the plain step begins afresh.
    plain = {"optimizer_state": "optimizer", "callbacks": "callbacks"}
    run.resumed = {
        key: run.resumed[key] for key, of in plain.items() if key in run.resumed and theirs.get(of) == ours.get(of)
    }
    run.step = int(run.state["done"])
    run.remember(on_grid(notes["history"], run.config.eval_every))
