"""Which devices this machine can really train on."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import torch

from grokking.errors import UserError

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OTHER_BUILD = "install a build of PyTorch that suits it (pytorch.org/get-started/locally)"


class _Survey(NamedTuple):
    usable: list[str]
    trouble: str | None = None  # Why the others cannot be used, and the cure.


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def devices(name: str) -> list[str]:
    """One entry for each worker that could run. `auto` never picks MPS, which has no float64."""
    if name == "cpu":
        return ["cpu"] * cores()
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise UserError("device=mps is not available here. Did you mean cpu?")
        return [name]
    usable, trouble = _survey()
    if name == "auto":
        return usable or devices("cpu")
    if chosen := [gpu for gpu in usable if name == "cuda" or torch.device(gpu) == torch.device(name)]:
        return chosen
    cause = trouble or f"PyTorch {torch.__version__} sees {len(usable)} GPUs. Did you mean cpu?"
    raise UserError(f"device={name} is not available: {cause}")


def notice(name: str) -> str | None:
    """What a user who has asked for this device should know."""
    if name == "mps":
        return "device=mps is untested. Compare a run with the same on device=cpu before you rely on it."
    if name not in ("auto", "cuda"):
        return None
    usable, trouble = _survey()
    return trouble and f"{'Leaving out a GPU' if usable else 'Training on the CPU'}: {trouble}"


def hide_gpus() -> None:
    """For a process of our own that trains on the CPU. Lightning would otherwise start CUDA in it."""
    os.environ[_VISIBLE] = ""


@contextlib.contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Make a GPU the current one. On the CPU, hide GPUs that cannot be started, which Lightning would try to.

    Working ones stay visible, because this may be the user's process, and CUDA counts them only once.
    """
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device.index or 0))
        elif (survey := _survey()).trouble and not survey.usable:
            stack.callback(_show, os.environ.get(_VISIBLE))
            hide_gpus()
        yield


def _show(visible: str | None) -> None:
    if visible is None:
        del os.environ[_VISIBLE]
    else:
        os.environ[_VISIBLE] = visible


def _survey() -> _Survey:
    """Until CUDA has started, torch counts the GPUs with NVML, which does not know whether they can be used."""
    if not torch.cuda.device_count():
        return _Survey([])
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except Exception as error:
        cause = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
        return _Survey([], f"CUDA does not start ({cause}). Update the GPU's driver, or {_OTHER_BUILD}.")
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    if not (unserved := [gpu for gpu in gpus if not _has_kernels(gpu)]):
        return _Survey(gpus)
    trouble = f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(unserved[0])}"
    return _Survey([gpu for gpu in gpus if gpu not in unserved], f"{trouble}. To use it, {_OTHER_BUILD}.")


def _has_kernels(gpu: str) -> bool:
    """Machine code serves the later GPUs of its own generation, and PTX all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    own = torch.cuda.get_device_capability(gpu)
    return not built or any(
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0]) for kind, major, minor in built
    )
