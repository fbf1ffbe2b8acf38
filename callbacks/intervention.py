"""The base of all interventions."""

from typing import Any

import lightning as L
import torch

from grokking import randomness
from grokking.piece import Hooks


class Intervention(Hooks, L.Callback):
    """Changes training. Override any of the hooks of `grokking.piece.Hooks`."""

    def on_train_batch_end(self, trainer: L.Trainer, population: Any, *_: Any) -> None:
        if not (self.defines("between") and self.due(population.step)):
            return
        for run in population.live:
            if any(piece is self for piece in run.interventions):
                with torch.no_grad(), torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(randomness.key(run.seed, self.name, run.step))
                    rows = population.rows([run])
                    run.params.copy_(self.between(rows.params[0], rows))
                for key, value in self.tensors().items():
                    if value is not (stored := run.state[f"{self.name}/{key}"]):
                        stored.copy_(value)
                run.bind(run.state)
