"""What was typed into a notebook, as the members of one module that a `_target_` can name in any process."""

import pickle
import sys
from collections.abc import Mapping
from types import ModuleType

import cloudpickle

MODULE = "__cell__"
digests: dict[str, str] = {}  # Of the source behind each target.
parcels: dict[str, bytes] = {}  # What a worker needs to have each target.


def _unpack(name: str) -> object:
    """A worker does this on first use, where a fault is one job's and the user's files are pinned."""
    if (target := f"{MODULE}.{name}") not in parcels:
        raise AttributeError(f"{name} was typed into a notebook. Run its cell, and pass the object itself")
    return vars(_module).setdefault(name, pickle.loads(pickle.loads(parcels[target])[1]))


_module = sys.modules[MODULE] = ModuleType(MODULE)
vars(_module)["__getattr__"] = _unpack


def define(name: str, value: object, digest: str) -> str:
    """Returns its target."""
    target = f"{MODULE}.{name}"
    parcels[target] = pickle.dumps((digest, cloudpickle.dumps(value)))
    digests[target], vars(_module)[name] = digest, value
    return target


def receive(code: Mapping[str, bytes]) -> dict[str, bytes]:
    """Take the parcels out of a job's code, and return the rest.

    The process that made them keeps its originals: unpacking a class there would cut it off from its globals.
    """
    ours = {target: parcel for target, parcel in code.items() if target.startswith(f"{MODULE}.")}
    for target, parcel in ours.items():
        if parcels.get(target) != parcel:
            parcels[target], digests[target] = parcel, pickle.loads(parcel)[0]
            vars(_module).pop(target.removeprefix(f"{MODULE}."), None)
    return {path: source for path, source in code.items() if path not in ours}
