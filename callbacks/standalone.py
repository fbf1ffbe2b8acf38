"""The trajectory and defect probes for any `LightningModule`, in a `Trainer` of your own.

Neither touches the module, its optimiser, its data loader or the random generators.
"""

import copy
import inspect
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.errors import UserError
from grokking.measures import defect, pca
from grokking.measures.layout import Layout
from grokking.measures.trajectory import Trajectory, grams_until
from grokking.storage.folder import Folder
from grokking.training.modules import trainable


def _layout(module: L.LightningModule) -> Layout:
    return Layout({name: weight.shape for name, weight in trainable(module).items()})


def _at_least(minimum: int, **options: int) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < minimum:
            raise UserError(f"{name}={value} must be a whole number of at least {minimum}.")


class TrajectoryLogger(L.Callback):
    """Writes `trajectory.safetensors` and `pca.safetensors` to `folder` when training ends."""

    def __init__(
        self,
        folder: str | PathLike[str],
        every: int = 100,
        snapshots: int = 64,
        parameters: Sequence[str] = ("*",),
    ) -> None:
        _at_least(1, every=every)
        _at_least(4, snapshots=snapshots)
        self.folder, self.every, self.snapshots = Folder(Path(folder)), every, snapshots
        self.parameters = [parameters] if isinstance(parameters, str) else list(parameters)
        self.memory: Tensors = {}

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if not trainer.global_step and (self.memory or self.folder.has("trajectory")):
            raise UserError(f"{self.folder.path} holds the trajectory of another training. Choose a new folder.")
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.trajectory = Trajectory(self.memory, _layout(module).select(self.parameters), self.every, self.snapshots)
        self.on_train_batch_end(trainer, module)

    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, *_: Any) -> None:
        if self.trajectory.wants(trainer.global_step):
            self.trajectory.add(trainer.global_step, self.trajectory.layout.flat(trainable(module)))

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if trainer.is_global_zero:
            params = self.trajectory.layout.flat(trainable(module))
            snapshots, analysis = self.trajectory.export(trainer.global_step, params)
            self.folder.write("trajectory", snapshots)
            self.folder.write("pca", analysis)

    def pc1(self) -> dict[str, float]:
        """Each matrix's PC1%, over the whole training."""
        data = self.folder.read("pca")
        _, grams = grams_until(data, int(data["until"]))
        return {name: 100 * float(pca.shares(gram.numpy())[0]) for name, gram in grams.items()}

    def state_dict(self) -> dict[str, Any]:
        return dict(self.memory)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.memory = {key: value.cpu() for key, value in state_dict.items()}


class DefectMonitor(L.Callback):
    """Measures the exact defect every `every` optimiser steps, into `history` and the trainer's loggers.

    It works on a float64 copy of the module, with the last 2·`samples` training batches. The loss is what
    `training_step` returns, or else `loss(module, batch)`. A batch keeps its dropout mask across evaluations.
    """

    def __init__(
        self,
        every: int = 100,
        samples: int = 5,
        eta: float = 1e-3,
        loss: Callable[[Any, Any], Tensor] | None = None,
    ) -> None:
        _at_least(1, every=every, samples=samples)
        if not eta > 0:
            raise UserError(f"eta={eta} must be positive.")
        self.every, self.eta, self.loss = every, eta, loss
        self.history: list[dict[str, float]] = []
        self.batches: deque[Any] = deque(maxlen=2 * samples)

    def on_fit_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if self.loss is None and not module.automatic_optimization:
            raise UserError("With manual optimisation, give DefectMonitor a function loss(module, batch).")
        self.place = torch.device("cpu") if module.device.type == "mps" else module.device
        self.twin = copy.deepcopy(module).to(self.place).double()
        vars(self.twin).update(dict.fromkeys(["log", "log_dict"], lambda *_, **__: None))

    def on_train_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.batches.append(batch)
        step, last = trainer.global_step, self.history[-1]["step"] if self.history else 0
        if step // self.every > last // self.every and len(self.batches) >= 2:
            self.twin.trainer = trainer
            columns = self._measure(module)
            self.history.append({"step": step, **columns})
            for logger in trainer.loggers:
                logger.log_metrics(columns, step=step)

    def _measure(self, module: L.LightningModule) -> dict[str, float]:
        self.twin.load_state_dict(module.state_dict())
        for own, theirs in zip(self.twin.modules(), module.modules(), strict=False):
            own.training = theirs.training
        layout = _layout(module)
        params = layout.flat(trainable(module)).to(self.place).double()[None]
        batches = [(i, apply_to_collection(batch, Tensor, self._promote)) for i, batch in enumerate(self.batches)]

        def gradient(at: Tensor, seed: int, batch: Any) -> Tensor:
            return self._gradient(layout, at[0], seed, batch)[None]

        pairs = zip(batches[::2], batches[1::2], strict=False)
        samples = [defect.stable(gradient, params, a, b, self.eta) for a, b in pairs]
        columns = defect.summarise(samples, self.eta, layout.attention) | {"weight_norm": defect.norm(params)}
        return {name: float(value) for name, value in columns.items()}

    def _gradient(self, layout: Layout, params: Tensor, seed: int, batch: Any) -> Tensor:
        self.twin.load_state_dict(layout.named(params), strict=False)
        weights = {name: self.twin.get_parameter(name).requires_grad_() for name in layout.blocks}
        with isolate_rng(), torch.enable_grad():
            for reseed in (random.seed, np.random.seed, torch.manual_seed):
                reseed(seed)
            loss = self.loss(self.twin, batch) if self.loss else self._training_loss(batch)
            loss = loss["loss"] if isinstance(loss, Mapping) else loss
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        return layout.flat(dict(zip(weights, gradients, strict=True)))

    def _training_loss(self, batch: Any) -> Any:
        takes_index = len(inspect.signature(self.twin.training_step).parameters) > 1
        return self.twin.training_step(*(batch, 0)[: 1 + takes_index])

    def _promote(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.place, torch.float64 if tensor.is_floating_point() else None, copy=True)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])
