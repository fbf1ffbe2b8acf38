"""Callbacks that act before the first step and at every pause."""

from typing import Any

import lightning as L
import torch

from grokking.training.population import Population


class Observer(L.Callback):
    """In the fused step Lightning calls it. Around a plain module, `Adapter` does."""

    def observe(self, population: Population) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def on_train_start(self, trainer: L.Trainer, module: Any) -> None:
        self.observe(module.population)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        self.observe(module.population)
