"""The base of all interventions."""

from typing import Any

import lightning as L
import torch

from grokking import randomness
from grokking.piece import Hooks
from grokking.rows import Rows
from grokking.training.trainee import Trainee


class Intervention(Hooks, L.Callback):
    """Changes training. Override any of the hooks of `grokking.piece.Hooks`."""

    def on_train_batch_end(self, trainer: L.Trainer, population: Any, *_: Any) -> None:
        if self.pauses_after(population.step):
            for run in population.live:
                if any(piece is self for piece in run.interventions):
                    self.pause(population.rows([run]))

    def pause(self, rows: Rows) -> None:
        """Call `between`, and keep the weights that it returns and the attributes that it assigns."""
        (run,) = rows.runs
        assert isinstance(run, Trainee)
        with torch.no_grad(), randomness.seeded(run.seed, self.name, rows.step):
            run.params.copy_(self.between(rows.params[0], rows))
        for key, value in self.tensors().items():
            if value is not (stored := run.state[f"{self.name}/{key}"]):
                stored.copy_(value)
        run.bind(run.state)
