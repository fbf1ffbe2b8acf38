"""The plain step: one ordinary module, `loss.backward()` and a `torch.optim` optimiser, in Lightning's own loop."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn

from grokking import randomness
from grokking.backend.precision import float64, tensor_cores
from grokking.config import targets
from grokking.errors import UserError
from grokking.piece import Optimizer
from grokking.training import modules
from grokking.training.batches import BatchLoss
from grokking.training.chain import Chain, assign, learning_rate, next_step, optimise
from grokking.training.lightning_module import PopulationModule
from grokking.training.population import Population
from grokking.training.trainee import Trainee


class RowOptimizer(torch.optim.Optimizer):
    """One of our optimisers as one of PyTorch's. Its state stays in the run's, as in the fused step."""

    def __init__(self, run: Trainee, weights: list[nn.Parameter]) -> None:
        super().__init__(weights, {"lr": run.config.lr, "weight_decay": run.config.wd})
        self.run = run

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        run, (group,), model = self.run, self.param_groups, self.run.network.model
        assert isinstance(run.optimizer, Optimizer)
        with torch.no_grad(), float64(run.config.precision == "fp64"):
            layout = run.network.layout
            params = layout.flat(modules.trainable(model))
            lr, wd = (params.new_tensor(group[key]) for key in ("lr", "weight_decay"))
            step = dataclasses.replace(next_step(run.state, run.network), params=params, lr=lr, wd=wd)
            update, changes = optimise(run.optimizer, run.state, layout.flat(modules.gradients(model)), step)
            assign(run.state, changes)
            modules.load(model, layout.named(params + update))
        return loss


def build_optimizer(run: Trainee) -> torch.optim.Optimizer:
    config, weights = run.config, [weight for weight in run.network.model.parameters() if weight.requires_grad]
    if run.optimizer is not None:
        return RowOptimizer(run, weights)
    optimizer = targets.build(config.optimizer, "optimizer", weights, lr=config.lr, weight_decay=config.wd)
    if config.wd and optimizer.param_groups[0].get("weight_decay") != config.wd:
        raise UserError(f"{config.optimizer['_target_']} takes no weight_decay. Set wd=0.")
    return optimizer


@dataclasses.dataclass
class _Epoch:
    """The numbers of the batches up to the next multiple of `eval_every`, which is a Lightning epoch."""

    population: Population
    batches_in_step: int

    def __iter__(self) -> Iterator[int]:
        step, every = self.population.step, self.population.eval_every
        return iter(range(step * self.batches_in_step, (step // every + 1) * every * self.batches_in_step))


class PlainModule(PopulationModule):
    """Trains the population's one run. `Adapter` shows it to probes and interventions."""

    def __init__(self, population: Population, callbacks: Sequence[L.Callback] = ()) -> None:
        super().__init__(population)
        (run,) = population.live
        self.run, self.callbacks, self.batches = run, callbacks, BatchLoss(run)
        self.model = run.network.model.to(population.device).train()
        run.bind({key: value.to(population.device) for key, value in run.state.items()})
        modules.load(self.model, run.network.layout.named(run.params))
        self.optimizer = build_optimizer(run)
        self._rate = run.resumed.get("rate")  # The last that warm-up gave.
        if "optimizer_state" in run.resumed:
            groups = run.resumed.get("optimizer_groups") or self.optimizer.state_dict()["param_groups"]
            self.optimizer.load_state_dict({"state": run.resumed["optimizer_state"], "param_groups": groups})
        run.collect = self._state
        self.set_rate()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def train_dataloader(self) -> _Epoch:
        return _Epoch(self.population, self.trainer.accumulate_grad_batches)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        epoch = self.population.step // self.population.eval_every
        vars(self.trainer.fit_loop.epoch_progress.current).update(processed=epoch, completed=epoch)
        if stored := self.run.resumed.get("callbacks"):
            for callback, state in zip(self.callbacks, stored["states"], strict=True):
                callback.on_load_checkpoint(self.trainer, self, stored["checkpoint"])
                if state:
                    callback.load_state_dict(state)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        with tensor_cores(self.run.config.precision == "tf32"):
            super().optimizer_step(*arguments, **options)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens)

    def training_step(self, batch: int) -> Tensor:
        """`batch` is the number of batches drawn so far."""
        run, state = self.run, self.run.state
        randomness.seed_all(key := randomness.key(run.seed, "step", batch))
        if self.population.device.type != "cpu":
            torch.manual_seed(key)
        with float64(run.config.precision == "fp64"):
            index, weights = self.batches.draw(state, state["done"].new_tensor(batch))
            chain, filled = Chain(self.batches.pieces, state), weights > 0  # Batch norm would count the padding.
            loss = self.batches.of(index[filled], weights[filled], chain, next_step(state, run.network))(self.model)
            assign(state, {key: value.detach() for key, value in chain.changes().items()})
        return loss

    def on_train_batch_end(self, *_: object) -> None:
        self.set_rate()
        self.stop_when_all_have_ended()

    def configure_gradient_clipping(self, *arguments: Any, **options: Any) -> None:
        self.clip()
        super().configure_gradient_clipping(*arguments, **options)

    def clip(self) -> None:
        if self.run.config.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.run.config.clip)

    def set_rate(self) -> None:
        """The rate is written only when it changes, so a callback may set it too."""
        if (rate := float(learning_rate(self.run.state))) != self._rate:
            for group in self.optimizer.param_groups:
                group["lr"] = self._rate = rate

    def _state(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict()
        state = {
            "optimizer_state": optimizer["state"],
            "optimizer_groups": optimizer["param_groups"],
            "rate": self._rate,
        }
        if self.callbacks:
            checkpoint = {"state_dict": self.state_dict()}
            for callback in self.callbacks:
                callback.on_save_checkpoint(self.trainer, self, checkpoint)
            states = [callback.state_dict() for callback in self.callbacks]
            state["callbacks"] = {"states": states, "checkpoint": checkpoint}
        return state
