"""How the fused optimisers reach the plain step."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from grokking.backend.precision import float64
from grokking.piece import Optimizer
from grokking.training import modules
from grokking.training.chain import assign, next_step, optimise
from grokking.training.trainee import Trainee


class RowOptimizer(torch.optim.Optimizer):
    """One of our optimisers as one of PyTorch's. Its state stays in the run's, as in the fused step."""

    def __init__(self, run: Trainee, weights: list[nn.Parameter]) -> None:
        super().__init__(weights, {"lr": run.config.lr, "weight_decay": run.config.wd})
        self.run = run
        self._trains = [(weight, weight.requires_grad) for weight in run.network.model.parameters()]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        run, (group,) = self.run, self.param_groups
        if any(weight.requires_grad != trains for weight, trains in self._trains):
            run.network.require_same_weights(run.network.model)
        with torch.no_grad():
            if not self._step_in_place(group):
                with float64(run.config.precision == "fp64"):
                    self._step_as_a_row(group)
        return loss

    def _step_in_place(self, group: dict[str, Any]) -> bool:
        run, weights = self.run, group["params"]
        assert isinstance(run.optimizer, Optimizer)
        gradients = [weight.grad for weight in weights]
        if run.config.groups or not all(
            each is not None and each.dtype == run.params.dtype and not each.is_sparse and each.is_contiguous()
            for each in (*weights, *gradients)
        ):
            return False
        now = run.now
        t = int(now["done"]) + 1 - int(now["optimizer_start"])
        return run.optimizer.in_place(now, weights, gradients, t, float(group["lr"]), float(group["weight_decay"]))

    def _step_as_a_row(self, group: dict[str, Any]) -> None:
        run, model, layout, now = self.run, self.run.network.model, self.run.network.layout, self.run.now
        assert isinstance(run.optimizer, Optimizer)
        weights = modules.trainable(model)
        params = layout.flat(weights)
        lr, wd = (params.new_tensor(group[key]) for key in ("lr", "weight_decay"))
        step = dataclasses.replace(next_step(now, run.network), params=params, lr=lr, wd=wd)
        update, changes = optimise(run.optimizer, now, layout.flat(modules.gradients(model)), step)
        assign(run.state, changes)
        for name, part in layout.named(update).items():
            weights[name].add_(part)
