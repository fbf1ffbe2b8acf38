"""How a run is computed. These choices change only its rounding, so the launcher makes them by cost."""

import logging
import os
from typing import NamedTuple

import torch

from grokking.backend.libraries import cxx
from grokking.config import Config

log = logging.getLogger("grokking")


class Arithmetic(NamedTuple):
    compiled: bool = False
    fused: bool = True


def choose(
    config: Config, fusable: bool, worth_compiling: bool, device: torch.device, stored: Arithmetic | None = None
) -> Arithmetic:
    """What the user asks for, or else how the run began, or else what costs least."""
    usual = stored or Arithmetic(compiled=worth_compiling)
    fused = fusable and (usual.fused if config.fuse is None else config.fuse)
    wanted = fused and (usual.compiled if config.compile is None else config.compile)
    if not (compiled := wanted and can_compile(device)) and wanted:
        log.warning("Running uncompiled, which is slower: there is no C++ compiler to use here.")
    elif fused and not compiled and config.compile is None and worth_compiling:
        log.warning("Runs that began uncompiled go on so, to keep their rounding. compile=true is faster.")
    return Arithmetic(compiled, fused)


def can_compile(device: torch.device) -> bool:
    return device.type != "mps" and os.environ.get("TORCH_COMPILE_DISABLE") != "1" and cxx() is not None
