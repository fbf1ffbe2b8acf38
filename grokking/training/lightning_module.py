"""What the Lightning modules of both kinds of step share."""

from typing import Any

import lightning as L

from grokking.training.population import Population


class PopulationModule(L.LightningModule):
    """Callbacks find the runs in `population`, and the Trainer's `global_step` is their step."""

    def __init__(self, population: Population) -> None:
        super().__init__()
        self.population = population

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning notes the name of each hook here, 44 times a step, and `nn.Module` is slow to file it."""
        (object if name == "_current_fx_name" else L.LightningModule).__setattr__(self, name, value)

    def on_fit_start(self) -> None:
        self.count_steps()

    def count_steps(self) -> None:
        """Lightning counts only the steps of its own optimisers since `fit` began, and has no setter."""
        loop, step = self.trainer.fit_loop.epoch_loop, self.population.step
        loop.manual_optimization.optim_step_progress.total.completed = step
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
        loop._batches_that_stepped = step

    def stop_when_all_have_ended(self, *_: object) -> None:
        if not self.population.live:
            self.trainer.should_stop = True

    on_train_start = on_train_batch_end = on_train_epoch_end = stop_when_all_have_ended  # type: ignore[assignment]
