"""The plain step: one ordinary module, `loss.backward()` and a `torch.optim` optimiser, in Lightning's own loop."""

import contextlib
import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.backend.precision import float64, tensor_cores
from grokking.config import targets
from grokking.errors import UserError
from grokking.training import modules
from grokking.training.batches import BatchLoss
from grokking.training.chain import Chain, assign, learning_rate, next_step
from grokking.training.lightning_module import PopulationModule
from grokking.training.population import Population
from grokking.training.row_optimizer import RowOptimizer
from grokking.training.trainee import Trainee


def build_optimizer(run: Trainee) -> tuple[torch.optim.Optimizer, list[tuple[float, float]]]:
    """With the scales of the rate and the decay in each of its groups of parameters."""
    config, named = run.config, {name: run.network.model.get_parameter(name) for name in run.network.layout.blocks}
    if run.optimizer is not None:
        return RowOptimizer(run, list(named.values())), [(1, 1)]
    if not targets.takes(target := config.optimizer["_target_"], "weight_decay") and config.wd:
        raise UserError(f"{target} takes no weight_decay. Set wd=0.")
    groups = defaultdict(list)
    for name, weight in named.items():
        at = run.network.layout.blocks[name].span.start
        lr, wd = (float(run.state[key][at]) if config.groups else 1 for key in ("lr_scale", "wd_scale"))
        groups[lr, wd].append(weight)
    weights = [{"params": members} for members in groups.values()] if len(groups) > 1 else list(named.values())
    return targets.build(config.optimizer, "optimizer", weights, lr=config.lr, weight_decay=config.wd), list(groups)


def has_modes(optimizer: object) -> bool:
    return callable(getattr(optimizer, "train", None)) and callable(getattr(optimizer, "eval", None))


@dataclasses.dataclass
class _Epoch:
    """Counts the batches up to the next multiple of `eval_every`, which is a Lightning epoch."""

    population: Population
    trainer: L.Trainer

    def __iter__(self) -> Iterator[int]:
        steps = self.population.eval_every - self.population.step % self.population.eval_every
        # A callback may set the accumulation after Lightning has begun to draw.
        return itertools.takewhile(lambda i: i < steps * self.trainer.accumulate_grad_batches, itertools.count())


class Draws:
    """Each batch's examples, by the number of batches before it. They are the fused step's, drawn many at a time."""

    def __init__(self, run: Trainee) -> None:
        self.run, self.size, self.drawn = run, run.config.batch_size or run.task.train_size, dict[int, Tensor]()

    def __getitem__(self, batch: int) -> Tensor:
        if batch not in self.drawn:
            self.drawn = dict(self._around(batch))
        return self.drawn[batch]

    def _around(self, batch: int) -> Iterator[tuple[int, Tensor]]:
        config, task, state = self.run.config, self.run.task, self.run.state
        stream, count, many = state["stream"], state["train_size"], 1 + 2**14 // self.size
        if not config.batch_size:
            return enumerate([torch.arange(self.size, device=stream.device)] * many, batch)
        if config.sampling == "epochs":
            epoch, place = divmod(batch, math.ceil(task.train_size / self.size))
            order = randomness.shuffled(stream, stream.new_tensor(epoch), task.train_capacity, count)
            return enumerate(order[: task.train_size].split(self.size), batch - place)
        steps = torch.arange(batch + 1, batch + 1 + many, device=stream.device)
        return enumerate(randomness.indices(stream, steps[:, None], self.size, count), batch)


class PlainModule(PopulationModule):
    """Trains the population's one run. `Adapter` shows it to probes and interventions."""

    def __init__(self, population: Population, callbacks: Sequence[L.Callback] = ()) -> None:
        super().__init__(population)
        (run,) = population.live
        self.run, self.callbacks, self.batches = run, callbacks, BatchLoss(run)
        self.model = run.network.model.to(population.device).train()
        run.bind({key: value.to(population.device) for key, value in run.state.items()})
        modules.load(self.model, run.network.layout.named(run.params))
        self.draws, self._weights = Draws(run), list(self.model.parameters())
        self.optimizer, self._scales = build_optimizer(run)
        self._rates = run.resumed.get("rates", {})  # The last that were written to the optimiser.
        if stored := run.resumed.get("optimizer"):
            self.optimizer.load_state_dict(stored["state_dict"])
            vars(self.optimizer).update(stored["attributes"])
        if has_modes(self.optimizer):
            self.optimizer.train()  # type: ignore[attr-defined]
            modules.load(self.model, stored["training weights"] if stored else {})
        self.set_rate()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def train_dataloader(self) -> _Epoch:
        return _Epoch(self.population, self.trainer)

    def on_before_batch_transfer(self, batch: int, dataloader_idx: int) -> int:
        in_step = self.trainer.accumulate_grad_batches
        return self.population.step * in_step + batch % in_step

    def on_fit_start(self) -> None:
        super().on_fit_start()
        epoch = self.population.step // self.population.eval_every
        vars(self.trainer.fit_loop.epoch_progress.current).update(processed=epoch, completed=epoch)
        if stored := self.run.resumed.get("callbacks"):
            for callback, state in zip(self.callbacks, stored["states"], strict=True):
                callback.on_load_checkpoint(self.trainer, self, stored["checkpoint"])
                if state:
                    callback.load_state_dict(state)

    def transfer_batch_to_device(self, batch: int, device: torch.device, dataloader_idx: int) -> int:
        return batch

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        with tensor_cores(True) if self.run.config.precision == "tf32" else contextlib.nullcontext():
            super().optimizer_step(*arguments, **options)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens)

    def training_step(self, batch: int) -> Tensors:
        """`batch` is the number of batches drawn so far."""
        run, index = self.run, self.draws[batch]
        randomness.seed_all(key := randomness.key(run.seed, "step", batch))
        if self.population.device.type != "cpu":
            torch.manual_seed(key)
        with float64(run.config.precision == "fp64"):
            if self.batches.pieces or self.batches.bfloat16:
                total, loss = self._weighted_loss(index)
            else:
                inputs, targets = (run.state[key].index_select(0, index) for key in ("tokens", "labels"))
                total = loss = run.loss.mean(self.model(inputs).to(run.params.dtype), targets)
        return {"loss": total, "task_loss": loss.detach()}

    def _weighted_loss(self, index: Tensor) -> tuple[Tensor, Tensor]:
        run, state = self.run, self.run.now
        chain, weights = Chain(self.batches.pieces, state), run.params.new_ones(len(index))
        losses = self.batches.of(index, weights, chain, next_step(state, run.network))(self._forward)
        assign(run.state, {key: value.detach() for key, value in chain.changes().items()})
        return losses

    def _forward(self, tokens: Tensor) -> Tensors:
        return modules.activations(self.model, tokens) if self.batches.looks_inside else {"logits": self.model(tokens)}

    def on_train_batch_end(self, *_: object) -> None:
        if self.run.schedules or self.population.step <= self.run.config.warmup:
            self.set_rate()
        self.stop_when_all_have_ended()

    def configure_gradient_clipping(self, *arguments: Any, **options: Any) -> None:
        self.clip()
        if self.trainer.gradient_clip_val:
            super().configure_gradient_clipping(*arguments, **options)

    def clip(self) -> None:
        if self.run.config.clip:
            nn.utils.clip_grad_norm_(self._weights, float(self.run.now["clip"]))

    def set_rate(self) -> None:
        """The rate and the decay are written only when they change, so a callback may set them too."""
        now = self.run.now
        for i, (key, rate) in enumerate({"lr": float(learning_rate(now)), "weight_decay": float(now["wd"])}.items()):
            if rate != self._rates.get(key):
                self._rates[key] = rate
                for group, scales in zip(self.optimizer.param_groups, self._scales, strict=True):
                    group[key] = rate * scales[i]

    def state(self, training_weights: Tensors) -> dict[str, Any]:
        """For a checkpoint. Some optimisers count outside their state dict."""
        counters = {
            key: value
            for key, value in vars(self.optimizer).items()
            if isinstance(value, int | float) and key[0] != "_"
        }
        optimizer = {
            "state_dict": self.optimizer.state_dict(),
            "attributes": counters,
            "training weights": training_weights,
        }
        state = {"optimizer": optimizer, "rates": self._rates}
        if self.callbacks:
            checkpoint = {"state_dict": self.state_dict()}
            for callback in self.callbacks:
                callback.on_save_checkpoint(self.trainer, self, checkpoint)
            states = [callback.state_dict() for callback in self.callbacks]
            state["callbacks"] = {"states": states, "checkpoint": checkpoint}
        return state
