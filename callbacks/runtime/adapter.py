"""Shows an ordinary module to probes and interventions as one row. The plain step and `Attach` both use it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from grokking.backend.kernel import Tensors
from grokking.backend.precision import float64
from grokking.callbacks.intervention import pause
from grokking.callbacks.observer import Observer
from grokking.errors import UserError
from grokking.piece import Step
from grokking.training import modules
from grokking.training.chain import Chain, assign, next_step, rehearse
from grokking.training.plain import PlainModule, has_modes
from grokking.training.population import Population

_AROUND_THE_OPTIMISER = ("penalty", "gradient", "update", "weights")


class Adapter(L.Callback):
    """The weights live in `model`, and are copied to the run's row only for a hook or a pause.

    Penalties join the gradient before Lightning clips it. The other hooks hang on the optimiser's own `step`, so
    they see a gradient that is accumulated, reduced, unscaled and clipped, and miss the steps that a scaler skips.
    """

    def __init__(self, population: Population, model: nn.Module, observers: Sequence[Observer]) -> None:
        self.population, self.model, self.observers = population, model, observers
        (self.run,) = population.live
        self.layout, self.wide = self.run.network.layout, float64(self.run.config.precision == "fp64")
        self.pieces = [piece for piece in self.run.interventions if piece.defines(*_AROUND_THE_OPTIMISER)]
        self.handles: list[Any] = []
        self.optimizers: Sequence[Any] = []
        self.training_weights: Tensors = {}
        self.acting: tuple[Chain, Step] | None = None
        self.step_loss: Tensor | None = None
        self.pause_at = self.counted = self.depth = 0

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.counted = trainer.global_step
        self.connect(trainer.optimizers)
        self.pause(stepped=False)

    def on_train_batch_start(self, *_: Any) -> None:
        if self.population.step + 1 == self.pause_at:
            with self.as_evaluated():
                self.read_weights()
            self.population.before_last_step()

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Optimizer) -> None:
        self.acting = None
        if any(self.population.step + 1 in piece.window for piece in self.pieces):
            self.wide(self._begin_step)(optimizer)

    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(module, PlainModule):  # Without what a batch penalty has added.
            loss = outputs["task_loss"] / trainer.accumulate_grad_batches
        if isinstance(loss, Tensor) and loss.numel() == 1:  # Lightning has divided it by the batches in a step.
            self.step_loss = loss.detach().reshape(()) + (0 if self.step_loss is None else self.step_loss)
        if trainer.global_step != self.counted:
            self.counted = trainer.global_step
            self.end_step()
            if self.population.step == self.pause_at:
                self.at_pause()

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        for handle in self.handles:
            handle.remove()
        if self.population.live:  # The Trainer has stopped of its own accord.
            self.run.stopped = True
            self.pause(stepped=False)

    def connect(self, optimizers: Sequence[Optimizer]) -> None:
        self.optimizers = optimizers
        if self.pieces and len(optimizers) != 1:
            raise UserError(f"{self.pieces[0].name} needs one optimiser, and the module has {len(optimizers)}.")
        if self.pieces:
            rehearse(self.pieces, self.run.state, self.wide(self._rehearsal))
            self.handles = [
                optimizers[0].register_step_pre_hook(self._before_update),
                optimizers[0].register_step_post_hook(self.wide(self._after_update)),
            ]

    def end_step(self) -> None:
        state = self.run.state
        if self.step_loss is not None:
            state["spike"], self.step_loss = torch.maximum(state["spike"], self.step_loss.to(state["spike"])), None
        state["done"] += 1
        self.population.move_on()

    def at_pause(self) -> None:
        self.pause(stepped=True)

    @torch.no_grad()
    def pause(self, stepped: bool) -> None:
        """Let the interventions that act between steps do so, and then the observers look."""
        population, modes = self.population, [module.training for module in self.model.modules()]
        self.read_weights()
        if due := [piece for piece in self.run.interventions if stepped and piece.pauses_after(population.step)]:
            for piece in due:
                pause(piece, self.run, population)
            self.write_weights()
        with self.as_evaluated():
            self.show()
        for module, mode in zip(self.model.modules(), modes, strict=True):
            module.training = mode
        self.pause_at = population.step + population.steps_until_pause() if population.live else -1

    @contextlib.contextmanager
    def as_evaluated(self) -> Iterator[None]:
        """A schedule-free optimiser is evaluated at other weights than it trains at. They come back to the last bit."""
        switching = [
            each for each in self.optimizers if has_modes(each) and each.param_groups[0].get("train_mode", True)
        ]
        self.training_weights = (
            {name: w.clone() for name, w in modules.trainable(self.model).items()} if switching else {}
        )
        for optimizer in switching:
            optimizer.eval()
            self.read_weights()
        try:
            yield
        finally:
            for optimizer in switching:
                optimizer.train()
                modules.load(self.model, self.training_weights)

    def show(self) -> None:
        for observer in self.observers:
            observer.observe(self.population)

    def read_weights(self) -> None:
        self.run.params.copy_(
            self.layout.flat({name: modules.as_real(weight.detach()) for name, weight in self.model.named_parameters()})
        )

    def write_weights(self) -> None:
        modules.load(self.model, self.layout.named(self.run.params))

    def with_rates(self, step: Step, optimizer: Optimizer) -> Step:
        """The rate and the decay that hooks see are those of the first group of parameters."""
        lr, wd = (
            step.params.new_tensor(float(optimizer.param_groups[0].get(key) or 0)) for key in ("lr", "weight_decay")
        )
        return dataclasses.replace(step, lr=lr, wd=wd)

    def _begin_step(self, optimizer: Optimizer) -> None:
        self.run.network.require_same_weights(self.model)
        self.read_weights()
        now = self.run.now
        step = self.with_rates(next_step(now, self.run.network), optimizer)
        self.acting = (chain := Chain(self.pieces, now)), step
        if chain.defines("penalty"):
            self._change_gradient(lambda gradient: chain.with_penalties(gradient, step))

    def _before_update(self, optimizer: Optimizer, arguments: Any, options: Any) -> tuple[Any, Any] | None:
        """Where `step` is given a closure, the gradient exists only once that has run."""
        self.depth += 1
        if self.depth > 1:  # An optimiser's `step` has called that of its base class.
            return None
        if (closure := options.get("closure")) is None:
            return self.wide(self._steer)()

        def steered() -> Any:
            loss = closure()
            self.wide(self._steer)()
            return loss

        return arguments, options | {"closure": steered}

    def _steer(self) -> None:
        if self.acting and self.acting[0].defines("gradient"):
            chain, step = self.acting
            self._change_gradient(lambda gradient: chain.apply("gradient", gradient, step))

    @torch.no_grad()
    def _after_update(self, *_: Any) -> None:
        self.depth -= 1
        if self.depth or not self.acting:
            return
        (chain, step), self.acting = self.acting, None
        if chain.defines("update", "weights"):
            params = self.layout.flat(modules.trainable(self.model)).to(step.params)
            update = params - step.params
            params = params + (chain.apply("update", update, step) - update)  # Exact where nothing is changed.
            modules.load(self.model, self.layout.named(chain.apply("weights", params, step)))
        assign(self.run.state, chain.changes())

    @torch.no_grad()
    def _change_gradient(self, change: Callable[[Tensor], Tensor]) -> None:
        unused = [weight for weight in self.model.parameters() if weight.requires_grad and weight.grad is None]
        gradients = modules.gradients(self.model)
        for name, value in self.layout.named(change(self.layout.flat(gradients).to(self.run.params))).items():
            gradients[name].copy_(value)
        for weight in unused:  # An optimiser skips these, decay and all.
            weight.grad = weight.grad if weight.grad is not None and weight.grad.any() else None

    def _rehearsal(self, state: Tensors, chain: Chain) -> None:
        step = next_step(state, self.run.network)
        vector = chain.with_penalties(step.params.clone(), step)
        for hook in _AROUND_THE_OPTIMISER[1:]:
            vector = chain.apply(hook, vector, step)
