"""Callbacks that act before the first step and after every stretch of steps."""

from typing import Any

import lightning as L
import torch

from grokking.training.population import Population


class Observer(L.Callback):
    def observe(self, population: Population) -> None:
        raise NotImplementedError

    def on_train_start(self, trainer: L.Trainer, population: Any) -> None:
        with torch.no_grad():
            self.observe(population)

    def on_train_batch_end(self, trainer: L.Trainer, population: Any, *_: Any) -> None:
        with torch.no_grad():
            self.observe(population)


class Evaluation(Observer):
    """Opens the records that are due, with losses, accuracies and what the interventions report."""

    def observe(self, population: Population) -> None:
        population.evaluate()
        for run in population.opened:
            for piece in run.interventions:
                population.write([run], {name: value[None] for name, value in piece.report().items()})
