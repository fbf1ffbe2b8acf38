"""Nested state, such as an optimiser's `state_dict`, as tensors and JSON, so that nothing has to be pickled."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grokking.errors import UserError


def pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The value as JSON. Its tensors are added to `tensors`, under keys that begin with `nested/`."""
    if isinstance(value, Tensor | np.ndarray):
        tensor = torch.as_tensor(value).detach()
        tensors[key := f"nested/{len(tensors)}"] = (
            torch.view_as_real(tensor) if tensor.is_complex() else tensor
        ).clone()
        return {"complex" if tensor.is_complex() else "tensor" if isinstance(value, Tensor) else "array": key}
    if isinstance(value, dict):
        return {"dict": [[pack(key, tensors), pack(inner, tensors)] for key, inner in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [pack(inner, tensors) for inner in value]}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    raise UserError(
        f"A {type(value).__name__} cannot be checkpointed. Keep state as tensors, numbers, lists and dicts."
    )


def unpack(packed: Any, tensors: dict[str, Tensor]) -> Any:
    match packed:
        case {"tensor": key}:
            return tensors[key]
        case {"complex": key}:
            return torch.view_as_complex(tensors[key])
        case {"array": key}:
            return tensors[key].numpy()
        case {"dict": items}:
            return {unpack(key, tensors): unpack(inner, tensors) for key, inner in items}
        case {"list": items}:
            return [unpack(inner, tensors) for inner in items]
        case {"tuple": items}:
            return tuple(unpack(inner, tensors) for inner in items)
    return packed
