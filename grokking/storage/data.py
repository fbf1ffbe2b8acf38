"""The examples of a task that is a file or the user's code, stored once for all runs, under their digest."""

from pathlib import Path

import torch

from grokking.storage.folder import Folder
from grokking.tasks.examples import Examples, Pair


def _shelf(out: Path) -> Folder:
    return Folder(out / ".data")


def keep(out: Path, examples: Examples) -> None:
    shelf = _shelf(out)
    shelf.path.mkdir(exist_ok=True)
    with Folder(shelf.path / examples.digest).lock():
        if not shelf.is_whole(examples.digest):
            tensors = {
                f"{side}/{name}": torch.from_numpy(array)
                for name, pair in examples.parts.items()
                for side, array in zip("xy", pair, strict=True)
            }
            notes = {
                "splits": list(examples.parts),
                "kind": examples.kind,
                "vocab": examples.vocab,
                "classes": examples.classes,
            }
            shelf.write(examples.digest, tensors, notes)


def find(run: Path, digest: str | None) -> Examples | None:
    """For the run in that folder, which may have been set aside."""
    for out in run.absolute().parents[:2] if digest and digest.isalnum() else ():
        if _shelf(out).is_whole(str(digest)):
            tensors, notes = _shelf(out).read_with_notes(str(digest))
            parts = {name: Pair(*(tensors[f"{side}/{name}"].numpy() for side in "xy")) for name in notes["splits"]}
            return Examples(parts, notes["kind"], notes["vocab"], notes["classes"], {}, str(digest))
    return None
