"""A user's `LightningModule` as a run: what probes and interventions ask of one, answered by a copy of the module."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities.data import extract_batch_size
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.callbacks.runtime.loaders import Examples, is_pair
from grokking.config import Config
from grokking.errors import UserError
from grokking.measures import margin
from grokking.measures.defect import Minibatch
from grokking.piece import Hooks
from grokking.tasks.task import Task
from grokking.training import modules
from grokking.training.evaluator import Evaluator
from grokking.training.network import Network
from grokking.training.run import Run
from grokking.training.trainee import Trainee

Loss = Callable[[Any, Any], Tensor]
MOST_IN_A_TASK = 10**6
log = logging.getLogger("grokking")


def twin_of(module: L.LightningModule) -> L.LightningModule:
    """A copy in at least float32, on which `training_step` may do what it likes, and which logs nothing."""
    twin = copy.deepcopy(module)
    for tensor in (*twin.parameters(), *twin.buffers()):
        tensor.data = tensor.data.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.data
    vars(twin).update(dict.fromkeys(["log", "log_dict"], lambda *_, **__: None))
    inner = [child for child in twin.children() if next(child.parameters(), None) is not None]
    if type(twin).forward is L.LightningModule.forward and len(inner) == 1:
        vars(twin)["forward"] = inner[0].__call__
    twin.trainer = module.trainer
    return twin


def follow(twin: nn.Module, module: nn.Module) -> None:
    """Bring the copy up to date with all that is not in the row."""
    modules.load(
        twin, {name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    )
    numbers = {  # Lists are where modules collect their steps' outputs.
        name: {key: value for key, value in held.items() if isinstance(value, int | float | Tensor)}
        for name, held in modules.attributes(module).items()
    }
    modules.set_attributes(twin, copy.deepcopy(numbers), next(module.parameters()).device)
    for own, theirs in zip(twin.modules(), module.modules(), strict=False):
        own.training = theirs.training


class ModuleEvaluator(Evaluator):
    """The loss is what `training_step` returns, or else `loss(module, batch)`.

    A batch that is not (inputs, labels) goes to probes as its place in `held`. With `training`, every batch does, the
    module stays in the mode that it trains in, and a batch keeps its dropout mask across evaluations.
    """

    def __init__(
        self,
        network: Network,
        module: L.LightningModule,
        examples: Examples,
        test: Iterable[Any] | None,
        loss: Loss | None,
        training: bool = False,
    ) -> None:
        if loss is None and not module.automatic_optimization:
            raise UserError("With manual optimisation, pass a function loss(module, batch).")
        super().__init__(network, None, functional=False)
        self.module, self.examples, self.test, self.training = module, examples, test, training
        self.loss_of, self.scores = loss or _training_loss, True
        self.held: list[Any] = []

    def batches(self, runs: Sequence[Run], step: int, purpose: str, count: int, size: int) -> list[Minibatch]:
        drawn = self.examples.draw(runs[0].generator(purpose, step), count, size)
        return [tuple(part[None] for part in self._handle(self._moved(batch))) for batch in drawn]

    def first_examples(self, run: Run, count: int) -> Minibatch:
        return self._handle(self._moved(self.examples.draw(run.generator("first examples"), 1, count)[0]))

    def loss(self, params: Tensor, *batch: Tensor, form: str = "") -> Tensor:
        if not self.training:
            self.network.set_mode(False)
        place = int(batch[0]) if len(batch) == 1 else 0
        with randomness.seeded_with(place), torch.random.fork_rng(devices=[params.device] * params.is_cuda):
            torch.manual_seed(place)
            loss = self.network.call(
                params, self.loss_of, _like(self.held[place] if len(batch) == 1 else list(batch), params)
            )
        return loss["loss"] if isinstance(loss, Mapping) else loss

    def mean_loss(self, params: Tensor, *batch: Tensor) -> Tensor:
        return self.loss(params[0], *(part[0] for part in batch))[None]

    def evaluate(self, runs: Sequence[Run], params: Tensor) -> Tensors:
        columns: Tensors = {}
        for split, batches in ("train", self.examples.whole()), ("test", self.test or ()):
            sums, margins, classes = [], [], 0
            for batch in (self._moved(batch, split) for batch in batches):
                logits = self._logits(params[0], batch)
                sums.append(self._sums(params[0], batch, logits))
                if split == "test" and logits is not None:
                    margins.append(margin.each(logits, batch[1].to(logits.device)).cpu())
                    classes = logits.shape[1]
            count, loss, right = (
                torch.tensor(sums, dtype=torch.float64).sum(dim=0) if sums else torch.full([3], torch.nan)
            )
            columns |= {f"{split}_loss": (loss / count)[None], f"{split}_acc": (right / count)[None]}
            if margins:
                columns["margin"] = margin.median(torch.cat(margins), classes)[None]
        return columns if self.examples.indices or self.examples.recent else {}

    def pairs(self, split: str) -> tuple[Tensor, Tensor] | None:
        """A whole split's inputs and labels, on the CPU. None if its batches are anything else."""
        batches = list(self.examples.whole(MOST_IN_A_TASK) if split == "train" else self.test or ())
        if not batches or not all(map(is_pair, batches)):
            return None
        inputs, labels = (torch.cat(parts).cpu() for parts in zip(*batches, strict=True))
        return inputs, labels

    def _moved(self, batch: Any, split: str = "train") -> Any:
        if split == "train" and not self.examples.indices:
            return batch  # Lightning has moved it.
        return self.module.trainer.strategy.batch_to_device(self.module.on_before_batch_transfer(batch, 0))

    def _handle(self, batch: Any) -> Minibatch:
        if is_pair(batch) and not self.training:
            return tuple(batch)
        self.held.append(batch)
        return (torch.tensor(len(self.held) - 1),)

    def _sums(self, params: Tensor, batch: Any, logits: Tensor | None) -> tuple[int, float, float]:
        count, kept = extract_batch_size(batch), len(self.held)
        loss = float(self.loss(params, *self._handle(batch)))
        del self.held[kept:]
        return count, count * loss, torch.nan if logits is None else float((logits.argmax(dim=1) == batch[1]).sum())

    def _logits(self, params: Tensor, batch: Any) -> Tensor | None:
        """None unless the batch is inputs and their classes."""
        if not (self.scores and is_pair(batch) and batch[1].ndim == 1 and not batch[1].is_floating_point()):
            return None
        try:
            logits = self.network.logits(params, _like(batch[0], params))
            if logits.ndim != 2 or len(logits) != len(batch[1]):
                raise ValueError(f"it gives the shape {list(logits.shape)} for {len(batch[1])} examples")
        except Exception as error:
            log.warning("No accuracy is recorded, because forward(inputs) does not give the logits: %r", error)
            self.scores = False
            return None
        return logits


def _training_loss(module: L.LightningModule, batch: Any) -> Any:
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    return module.training_step(*(batch, 0)[: 1 + takes_index])


def _like(batch: Any, params: Tensor) -> Any:
    """A copy on the weights' device, with real numbers in their precision."""
    return apply_to_collection(
        batch,
        Tensor,
        lambda x: x.detach().to(params.device, params.dtype if x.is_floating_point() else None, copy=True),
    )


class AttachedRun(Trainee):
    """Its optimiser is the Trainer's, and its task is read from the loaders only if something asks for it."""

    def __init__(self, config: Config, network: Network, interventions: list[Hooks], evaluator: Evaluator) -> None:
        self._begin(config, network)
        self.evaluator, self.buffers_change = evaluator, True
        vars(self).update(optimizer=None, schedules=[], interventions=interventions)

    @cached_property
    def task(self) -> Task:  # type: ignore[override]
        assert isinstance(self.evaluator, ModuleEvaluator)
        train, test = (self.evaluator.pairs(split) for split in ("train", "test"))
        if train is None or not self.evaluator.examples.indices or train[1].ndim != 1 or train[1].is_floating_point():
            raise UserError(
                "That needs the whole training set: a DataLoader of (inputs, classes) with a usual sampler."
            )
        tokens, labels = (torch.cat(parts) for parts in zip(train, *filter(None, [test]), strict=True))
        p, size = self.network.p, len(train[1])
        symbols = tokens.ndim == 2 and not tokens.is_floating_point()
        varying = (
            [column for column in tokens.T if 0 < column.max() < p and column.min() < column.max()] if symbols else []
        )
        return Task(
            tokens=tokens,
            labels=labels,
            operands=torch.stack(varying, dim=1) if len(varying) == 2 else None,
            operation=torch.zeros_like(labels),
            operations=(self.config.op,),
            kind="classes",
            splits={"train": slice(0, size), "test": slice(size, len(labels))},
            p=p,
            vocab=int(tokens.max()) + 1 if symbols else 0,
            classes=max(int(labels.max()) + 1, p * (len(varying) == 2)),
            capacity=len(labels),
            train_capacity=size,
        )
