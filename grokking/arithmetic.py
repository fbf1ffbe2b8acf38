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
# The one configuration in which benchmarks/precision.py has compared bfloat16 with float32.
_SHOWN_HARMLESS = {
    "p": 97,
    "train_frac": 0.5,
    "batch_size": 512,
    "lr": 1e-3,
    "wd": 1.0,
    "clip": 1.0,
    "table": None,
}
_SHOWN_PARTS = {
    "init_scale": 1.0,
    "label_noise": 0.0,
    "sampling": "replacement",
    "warmup": 0,
    "loss": "plain",
    "model": {
        "_target_": "grokking.models.encoder.Encoder",
        "width": 128,
        "heads": 4,
        "hidden": 256,
        "layers": 2,
    },
    "optimizer": {"_target_": "grokking.optimizers.AdamW", "beta1": 0.9, "beta2": 0.98, "eps": 1e-8},
}


class Arithmetic(NamedTuple):
    compiled: bool = False
    products: str = "fp32"


def choose(config: Config, device: torch.device) -> Arithmetic:
    """Depends on the run and the hardware, never on the company that the run trains in."""
    long = config["steps"] >= COMPILE_FROM_STEPS
    wanted = long if config["compile"] is None else config["compile"]
    if not (compiled := wanted and can_compile(device)) and wanted:
        log.warning("Running uncompiled, which is slower: there is no C++ compiler to use here.")
    if config["precision"] != "auto":
        return Arithmetic(compiled, config["precision"])
    harmless = all(config[key] == value for key, value in (_SHOWN_HARMLESS | _SHOWN_PARTS).items())
    faster = device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return Arithmetic(compiled, "bf16" if long and harmless and faster else "fp32")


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
