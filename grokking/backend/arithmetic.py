"""How a run computes: compiled or not, and the precision of its matrix products."""

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch

from grokking.config import Config

log = logging.getLogger("grokking")
COMPILE_FROM_STEPS = 2000


class Arithmetic(NamedTuple):
    compiled: bool = False
    products: str = "fp32"


def choose(config: Config, device: torch.device) -> Arithmetic:
    """Depends on the run and the hardware, never on the company that the run trains in."""
    long = config.steps >= COMPILE_FROM_STEPS
    wanted = long if config.compile is None else config.compile
    if not (compiled := wanted and can_compile(device)) and wanted:
        log.warning("Running uncompiled, which is slower: there is no C++ compiler to use here.")
    return Arithmetic(compiled, config.precision)


def can_compile(device: torch.device) -> bool:
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    allowed = device.type != "mps" and os.environ.get("TORCH_COMPILE_DISABLE") != "1"
    return allowed and shutil.which(compiler) is not None


@contextlib.contextmanager
def tensor_cores(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 products on a GPU."""
    backend = torch.backends.cuda.matmul
    before, backend.allow_tf32 = backend.allow_tf32, allowed
    try:
        yield
    finally:
        backend.allow_tf32 = before
