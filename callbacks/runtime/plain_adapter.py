"""The adapter of the plain step, where the user's own Lightning callbacks share the Trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

import lightning as L
import torch
from lightning.pytorch.loggers import Logger

from grokking.callbacks.observer import Observer
from grokking.callbacks.runtime.adapter import Adapter
from grokking.errors import UserError
from grokking.piece import Step
from grokking.training.plain import PlainModule
from grokking.training.population import Population


class RecordLogger(Logger, Observer):
    """Puts what callbacks log into the run's next record, and lets them monitor the records' columns."""

    name, version = "lightning", 0

    def __init__(self, module: PlainModule) -> None:
        self.module = module
        self.logged: dict[str, float] = {}
        self.shown: set[str] = {"epoch"}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.logged |= metrics

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The summary has the config."""

    def observe(self, population: Population) -> None:
        for run in population.opened:
            monitored = self.module.trainer.callback_metrics
            self.shown |= run.history[-1].keys()
            theirs = {name: value for name, value in (self.logged | monitored).items() if name not in self.shown}
            monitored |= {name: torch.tensor(value) for name, value in run.history[-1].items() if name != "step"}
            population.write([run], {name: torch.tensor([float(value)]) for name, value in theirs.items()})
            self.logged.clear()


class PlainAdapter(Adapter):
    """Where an epoch ends, the pause waits for the other callbacks, so that what they do then is recorded and saved."""

    def __init__(self, module: PlainModule, observers: Sequence[Observer]) -> None:
        super().__init__(module.population, module.model, observers)
        self.run.collect = lambda: module.state(self.training_weights)

    def with_rates(self, step: Step, optimizer: torch.optim.Optimizer) -> Step:
        return step if self.run.config.groups else super().with_rates(step, optimizer)

    def at_pause(self) -> None:
        if self.population.step % self.population.eval_every:
            super().at_pause()

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if self.population.live and not trainer.should_stop:
            raise UserError(f"Lightning's loop ended at step {self.population.step}, though no callback stopped it.")
        super().on_train_end(trainer, module)

    def on_train_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if self.population.step == self.pause_at:
            super().at_pause()
