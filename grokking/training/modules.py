"""What an `nn.Module` holds: weights that train, constants, and attributes that PyTorch does not know of."""

import contextlib
import functools
import hashlib
import io
import uuid
from collections.abc import Mapping
from typing import Any, cast

import cloudpickle
import torch
from torch import Tensor, nn

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.backend.precision import widen
from grokking.config import Config, built_in, targets
from grokking.errors import UserError
from grokking.storage import nested
from grokking.tasks.task import Task

_MODULES_OWN = frozenset(vars(nn.Module()))


def build_model(config: Config, task: Task) -> nn.Module:
    """The model with the initial weights of the config's seed, drawn on the CPU, and alike in every precision."""
    facts = {"p": task.p, "vocab": task.vocab, "classes": task.classes, "length": task.tokens.shape[1]}
    facts |= {"features": task.features, "per_position": task.kind == "sequence"}
    facts["operand_position"] = 0 if config.task else config.tokens.index("a")
    if config.task and built_in.is_built_in(config.model["_target_"]):
        facts["p"] = 0  # It is no operation, so a decoder has just the task's outputs.
    with randomness.seeded_with(config.seed):
        model = targets.build(config.model, "model", **facts)
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_={config.model['_target_']} does not give an nn.Module.")
    for tensor in (*model.parameters(), *model.buffers()) if config.precision == "fp64" else ():
        tensor.data = widen(tensor.data)
    return model


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of reals, which is how it lies in a row and in every file."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def trainable(model: nn.Module) -> Tensors:
    """Views of the weights, through which they can also be written."""
    return {name: as_real(weight.detach()) for name, weight in model.named_parameters() if weight.requires_grad}


def gradients(model: nn.Module) -> Tensors:
    """Views of the weights' gradients. A weight that the loss did not use is given zeros."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in weights.values():
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense().resolve_conj()
    return {name: as_real(cast(Tensor, weight.grad)) for name, weight in weights.items()}


def constants(model: nn.Module) -> Tensors:
    """Buffers and frozen parameters: what a model holds beside its row."""
    frozen = {name: weight.detach() for name, weight in model.named_parameters() if not weight.requires_grad}
    return frozen | dict(model.named_buffers())


def place_constants(model: nn.Module, device: torch.device) -> None:
    """Move all but the trainable weights. A step that had to fetch them could not be recorded as a CUDA graph."""
    moved: dict[Tensor, Tensor] = {}  # What was shared stays so.
    for module in model.modules():
        plain = [(name, value) for name, value in vars(module).items() if isinstance(value, Tensor)]
        for name, value in (*plain, *module.named_buffers(recurse=False), *module.named_parameters(recurse=False)):
            if not value.requires_grad and (there := value.to(device)) is not value:
                there = nn.Parameter(there, requires_grad=False) if isinstance(value, nn.Parameter) else there
                setattr(module, name, moved.setdefault(value, there))


def activations(model: nn.Module, inputs: Tensor) -> Tensors:
    """What each submodule gives, by its name, and under `logits` what the model does."""
    found: Tensors = {}

    def keep(name: str, module: nn.Module, arguments: object, output: object) -> None:
        if isinstance(first := output[0] if isinstance(output, tuple) else output, Tensor):
            found[name] = first

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(functools.partial(keep, name or "logits")))
        model(inputs)
    return found


def load(model: nn.Module, values: Mapping[str, Tensor]) -> None:
    """Write those of the weights and constants that are given."""
    for name, tensor in (trainable(model) | constants(model)).items():
        if name in values:
            as_real(tensor).copy_(as_real(values[name]))


def attributes(model: nn.Module) -> dict[str, dict[str, Any]]:
    """What each submodule holds that a state dict leaves out: numbers, unregistered tensors, lists, generators."""
    return {
        name: {
            key: value.detach() if isinstance(value, Tensor) else value
            for key, value in nested.held_by(module, _MODULES_OWN).items()
        }
        for name, module in model.named_modules()
    }


def set_attributes(model: nn.Module, values: Mapping[str, Mapping[str, Any]], device: torch.device) -> None:
    for name, module in model.named_modules():
        found = values.get(name, {}).items()
        vars(module).update({key: value.to(device) if isinstance(value, Tensor) else value for key, value in found})


def fingerprint(model: nn.Module) -> str:
    """Equal for two models only if they differ in nothing but their trainable weights."""
    weights = {id(weight): name for name, weight in model.named_parameters() if weight.requires_grad}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> object:
            if isinstance(value, Tensor):
                return weights.get(id(value)) or value.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()
            return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else None

    try:
        Pickler(content := io.BytesIO()).dump(model)
    except Exception:  # What cannot be looked into is shared with nothing.
        return uuid.uuid4().hex
    return hashlib.sha256(content.getvalue()).hexdigest()
