"""The base of all interventions."""

from typing import Any

import lightning as L
import torch

from grokking import randomness
from grokking.backend.precision import float64
from grokking.piece import Hooks
from grokking.training.population import Population
from grokking.training.schedules import scheduled
from grokking.training.trainee import Trainee


class Intervention(Hooks, L.Callback):
    """Changes training. Override any of the hooks of `grokking.piece.Hooks`."""

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        population = module.population
        if self.pauses_after(population.step):
            for run in population.each([run for run in population.live if self in run.interventions]):
                pause(self, run, population)


def pause(piece: Hooks, run: Trainee, population: Population) -> None:
    """Call `between`, and keep the weights that it returns and the attributes that it assigns."""
    rows = population.rows([run])
    with torch.no_grad(), randomness.seeded(run.seed, piece.name, rows.step), float64(run.config.precision == "fp64"):
        taken = scheduled(run.schedules, run.state | {"done": run.state["done"] - 1}) if run.schedules else run.state
        vars(piece).update({key: taken[f"{piece.name}/{key}"] for key in piece.tensors()})
        run.params.copy_(piece.between(rows.params[0], rows))
        for key, value in piece.tensors().items():
            if value is not taken[f"{piece.name}/{key}"]:
                run.state[f"{piece.name}/{key}"].copy_(value)
    run.bind(run.state)
