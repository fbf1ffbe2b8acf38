"""Nested state, such as an optimiser's `state_dict`, as tensors and JSON, so that nothing has to be pickled."""

import random
from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grokking.errors import UserError

_GENERATORS = (torch.Generator, np.random.Generator, random.Random)


def can_pack(value: object) -> bool:
    """And get the same back. A parameter would come back as a tensor apart from its module."""
    if isinstance(value, dict):
        return type(value) is dict and all(map(can_pack, (*value, *value.values())))
    if isinstance(value, list | tuple | deque):
        return type(value) in (list, tuple, deque) and all(map(can_pack, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "bif"
    if isinstance(value, np.random.Generator):
        return type(value.bit_generator) is np.random.PCG64
    return type(value) in (Tensor, str, int, bool, float, type(None), *_GENERATORS) or isinstance(value, np.number)


def held_by(owner: object, but: Collection[str] = ()) -> dict[str, Any]:
    """Those of an object's attributes that can be packed."""
    return {key: value for key, value in vars(owner).items() if key not in but and can_pack(value)}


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
    if isinstance(value, deque):
        return {"deque": pack(list(value), tensors), "maxlen": value.maxlen}
    if isinstance(value, torch.Generator):
        return {"torch generator": pack(value.get_state(), tensors), "device": str(value.device)}
    if isinstance(value, np.random.Generator):
        return {"numpy generator": value.bit_generator.state}
    if isinstance(value, random.Random):
        return {"random": pack(value.getstate(), tensors)}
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
        case {"deque": items, "maxlen": maxlen}:
            return deque(unpack(items, tensors), maxlen)
        case {"torch generator": state, "device": device}:
            return torch.Generator(device).set_state(unpack(state, tensors))
        case {"numpy generator": state}:
            (bits := np.random.PCG64()).state = state
            return np.random.Generator(bits)
        case {"random": state}:
            (generator := random.Random()).setstate(unpack(state, tensors))
            return generator
    return packed
