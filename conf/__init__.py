"""The config groups, and the resolvers that they use. Hydra imports this when it searches `pkg://grokking.conf`."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf


def _lam(default: float, *, _root_: Any) -> Any:
    """`${lam:10}` is the top-level `lam` if that is set, and otherwise 10."""
    return default if _root_.get("lam") is None else _root_.lam


OmegaConf.register_new_resolver("lam", _lam, replace=True)
OmegaConf.register_new_resolver("grokking.path", lambda path: str(Path(str(path)).expanduser()), replace=True)
OmegaConf.register_new_resolver("grokking.absolute", lambda path: str(Path(str(path)).absolute()), replace=True)
