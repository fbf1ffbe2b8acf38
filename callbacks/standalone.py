"""Probes and interventions for any `LightningModule`, in a `Trainer` of your own.

Measuring touches neither the module, its optimiser, its data loader nor the random generators.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from grokking.backend.kernel import Tensors
from grokking.backend.precision import tensor_cores
from grokking.callbacks.hooks import check_windows
from grokking.callbacks.observer import Observer
from grokking.callbacks.probe import DEFAULT_PROBES, check_probes
from grokking.callbacks.probes.defect import Defect
from grokking.callbacks.runtime.adapter import Adapter
from grokking.callbacks.runtime.attached import AttachedRun, Loss, ModuleEvaluator, follow, twin_of
from grokking.callbacks.runtime.choices import Choices, choose, describe
from grokking.callbacks.runtime.evaluation import Evaluation
from grokking.callbacks.runtime.loaders import Examples, NoBatchesYetError
from grokking.callbacks.runtime.recorder import Entry, Recorder
from grokking.config import Config, Node
from grokking.config.schema import ATTACHED
from grokking.config.values import MAX_STEPS
from grokking.errors import UserError
from grokking.measures import pca
from grokking.measures.trajectory import grams_until
from grokking.piece import LOSS_HOOKS
from grokking.rows import Rows
from grokking.storage.folder import Folder, find_folders
from grokking.storage.identity import digest
from grokking.training import checkpoint
from grokking.training.evaluator import Evaluator
from grokking.training.network import Network
from grokking.training.population import Population

Place = str | PathLike[str]


def _at_least(minimum: int, **options: int) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < minimum:
            raise UserError(f"{name}={value} must be a whole number of at least {minimum}.")


class _Attachment(Adapter):
    """The adapter, set up once the Trainer shows its module. Every process intervenes, and the first one looks."""

    def __init__(self, probe: Choices | None, intervention: Choices | None, eval_every: int, p: int | None) -> None:
        self.eval_every, self.p = eval_every, p
        self.probes, self.interventions = (
            choose("probe", probe, eval_every),
            choose("intervention", intervention, eval_every),
        )
        self.examples = Examples()

    def evaluator_for(self, module: L.LightningModule, p: int) -> Evaluator:
        raise NotImplementedError

    def begin(self, run: AttachedRun) -> Sequence[Observer]:
        """Start or resume the run, and return its observers."""
        raise NotImplementedError

    def on_train_start(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.trainer = trainer
        tables = [len(each.weight) for each in module.modules() if isinstance(each, nn.Embedding)]
        named = getattr(module, "embedding_name", None)
        rows = len(module.get_parameter(named)) if named else next(iter(tables), 0)
        evaluator = self.evaluator_for(module, self.p or rows)
        pieces = [piece for _, piece in self.interventions.values()]
        run = AttachedRun(self._config(trainer, module), evaluator.network, pieces, evaluator)
        run.step = trainer.global_step // max(len(trainer.optimizers), 1)
        run.state = {key: value.cpu() for key, value in run.state.items()}
        with isolate_rng():
            observers = self.begin(run)
        run.state["done"].fill_(run.step)
        run.bind({key: value.to(module.device) for key, value in run.state.items()})
        super().__init__(
            Population([run], evaluator, module.device), module, observers if trainer.is_global_zero else []
        )
        if not run.step and any(piece.defines("initial") for piece in pieces):
            self.write_weights()
        super().on_train_start(trainer, module)

    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, *batch: Any) -> None:
        self.examples.see(batch[0])
        super().on_train_batch_end(trainer, module, outputs)

    def pause(self, stepped: bool) -> None:
        if (twin := self.run.network.model) is not self.model:
            follow(twin, self.model)
        with isolate_rng(), tensor_cores(False):
            super().pause(stepped)
        if isinstance(self.population.evaluator, ModuleEvaluator):
            self.population.evaluator.held.clear()

    def show(self) -> None:
        for observer in self.observers:
            with contextlib.suppress(NoBatchesYetError):
                observer.observe(self.population)

    def write_weights(self) -> None:
        if self.trainer.world_size > 1:  # Each process may have drawn on its own batches.
            torch.distributed.broadcast(self.run.params, 0)
        super().write_weights()

    def _config(self, trainer: L.Trainer, module: L.LightningModule) -> Config:
        """The keys that describe a task of ours are placeholders, which readers leave out."""
        optimizer = next(iter(trainer.optimizers), None)
        group = optimizer.param_groups[0] if optimizer else {}
        first = {"beta1": group["betas"][0]} if "betas" in group else {}
        return Config(
            setup=ATTACHED,
            op=type(module).__name__,
            seed=int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed())) % 2**32,
            lr=float(group.get("initial_lr", group.get("lr")) or 1e-30),
            wd=float(group.get("weight_decay") or 0),
            precision="fp64" if next(module.parameters()).dtype == torch.float64 else "fp32",
            model=describe(module, {key: value for key, value in module.hparams.items() if key != "seed"}),
            optimizer=describe(optimizer, first),
            probe={name: node for name, (node, _) in self.probes.items()},
            intervention={name: node for name, (node, _) in self.interventions.items()},
            eval_every=self.eval_every,
            probe_every=self.eval_every,
            **_PLACEHOLDERS,
        )


_PLACEHOLDERS: Node = {"p": 2, "train_frac": 0.5, "tokens": [], "batch_size": None, "grok_acc": 0.98, "onset_floor": 20}
_PLACEHOLDERS |= {"steps": MAX_STEPS, "early_stop": False, "tail": 0}


class Attach(_Attachment):
    """Records every `eval_every` optimiser steps into the run folder `out`, and applies the interventions.

    `probe` and `intervention` take names, `{name: options}` and instances, alone or in a list. `test` is a loader,
    `p` the number of operands among the embedding's rows, and `baseline` the folder of a run that gives a basis.
    Runs with the same `setting` and config, and different seeds, are pooled.
    """

    def __init__(
        self,
        out: Place,
        probe: Choices | None = DEFAULT_PROBES,
        intervention: Choices | None = (),
        eval_every: int = 100,
        *,
        test: Iterable[Any] | None = None,
        p: int | None = None,
        baseline: Place | None = None,
        loss: Loss | None = None,
        setting: str | None = None,
    ) -> None:
        _at_least(1, eval_every=eval_every)
        _at_least(2, p=2 if p is None else p)
        super().__init__(probe, intervention, eval_every, p)
        self.folder, self.test, self.baseline, self.own_loss = Folder(Path(out).expanduser()), test, baseline, loss
        self.setting, self.stored = setting, dict[str, Any]()
        for _, piece in self.interventions.values():
            if piece.defines(*LOSS_HOOKS):
                raise UserError(f"{piece.name} changes the loss itself, which here is your training_step's to do.")
        if isinstance(test, Iterator):
            raise UserError("test= is read at every record, so it must be a loader or a list, not an iterator.")

    @property
    def state_key(self) -> str:
        return self._generate_state_key(out=str(self.folder.path))

    def evaluator_for(self, module: L.LightningModule, p: int) -> Evaluator:
        self.examples = Examples(module.trainer.train_dataloader)
        return ModuleEvaluator(Network(twin_of(module), p), module, self.examples, self.test, self.own_loss)

    def begin(self, run: AttachedRun) -> Sequence[Observer]:
        folder, probes, at = self.folder, [probe for _, probe in self.probes.values()], run.step
        begun = self.stored.get("begun") or datetime.now(UTC).isoformat()
        taken = (summary := folder.summary()) is not None and summary["begun"] != begun
        if self.trainer.strategy.broadcast(taken or bool(self.stored and not at)):
            raise UserError(f"{folder.path} holds the run of another training. Choose a new folder.")
        run.config = run.config.replace(data_digest=digest(self.setting or begun))
        self._find_baseline(run)
        if not at:
            check_windows(run.interventions, 0, max(self.trainer.max_steps, 0))
        for piece in run.interventions:
            piece.check(run)
        for line in check_probes(probes, run):
            rank_zero_info(line)
        run.start()
        first_steps = self.stored.get("first_steps") or run.first_steps(at)
        if self.stored:
            checkpoint.restore_from(run, self.stored["tensors"], self.stored["notes"])
            for probe in probes if self.trainer.is_global_zero else ():
                probe.reopen(run, folder)
        way = {"compiled": False, "fused": False, "products": str(self.trainer.precision)}
        facts = {"begun": begun, "first_steps": first_steps, "device": self.trainer.strategy.root_device.type}
        self.entry = Entry(
            run, folder, facts | {"arithmetic": way, "setup_seconds": 0.0, "sources": {}, "witness": None}
        )
        if self.trainer.is_global_zero:
            self.entry.write_summary("interrupted")
        return [
            Evaluation(),
            *probes,
            _ToLoggers(self.trainer),
            Recorder([self.entry], probes, run.config.checkpoint_seconds),
        ]

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        self.stored = self.state_dict()  # For a `fit` that goes on, and before the probes let go of their memory.
        super().on_train_end(trainer, module)
        self.population.live.clear()

    def state_dict(self) -> dict[str, Any]:
        if not hasattr(self, "population") or not self.population.live:
            return self.stored
        tensors, notes = checkpoint.whole(self.run)
        facts = {key: self.entry.facts[key] for key in ("begun", "first_steps")}
        notes["history"] = list(map(dict, notes["history"]))
        return facts | {"tensors": {key: value.to("cpu", copy=True) for key, value in tensors.items()}, "notes": notes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stored = state_dict

    def _find_baseline(self, run: AttachedRun) -> None:
        needing = [piece for piece in run.interventions if piece.needs(run.config)]
        if self.baseline is None:
            for piece in needing:
                raise UserError(
                    f"{piece.name} needs a basis. Pass baseline=, the folder of a run with probe=trajectory."
                )
            return
        if not needing:
            raise UserError("baseline= has no effect: no intervention takes a basis from it.")
        place = Folder(Path(self.baseline).expanduser())
        found = [place] if place.has("pca") else [each for each in find_folders(place.path) if each.has("pca")]
        if len(found) != 1:
            raise UserError(
                f"baseline={self.baseline} must hold one finished run with probe=trajectory, not {len(found)}."
            )
        if found[0].read("pca")["basis"].shape[1] != len(run.params):
            raise UserError(f"baseline={self.baseline} is the trajectory of other parameters than this module's.")
        for piece in needing:
            if getattr(piece, "basis_seed", None) is not None or getattr(piece, "basis_until", None) is not None:
                raise UserError(f"{piece.name}: baseline= chooses the basis here, not basis_seed or basis_until.")
            run.dependencies[piece.name] = found[0]


@dataclasses.dataclass(eq=False)
class _ToLoggers(Observer):
    """Under `grokking/`, apart from what the module logs."""

    trainer: L.Trainer

    def observe(self, population: Population) -> None:
        for run in population.opened:
            columns = {
                f"grokking/{name}": value
                for name, value in run.history[-1].items()
                if value == value and name != "step"
            }
            for logger in self.trainer.loggers:
                logger.log_metrics(columns, step=self.trainer.global_step)


class _Stateful(_Attachment):
    def on_load_checkpoint(self, trainer: L.Trainer, module: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Format 1 kept the state under the class's name alone."""
        if state := checkpoint["callbacks"].get(type(self).__qualname__):
            self.load_state_dict(state)


class TrajectoryLogger(_Stateful):
    """The probe `trajectory` alone. It writes `trajectory.safetensors` and `pca.safetensors` when training ends."""

    def __init__(
        self, folder: Place, every: int = 100, snapshots: int = 64, parameters: Sequence[str] = ("*",)
    ) -> None:
        _at_least(1, every=every)
        options = {
            "snapshots": snapshots,
            "parameters": [parameters] if isinstance(parameters, str) else list(parameters),
        }
        super().__init__({"trajectory": options}, None, every, None)
        self.folder, self.probe = Folder(Path(folder)), self.probes["trajectory"][1]
        self.memory: Tensors = {}

    @property
    def state_key(self) -> str:
        return self._generate_state_key(
            folder=str(self.folder.path), every=self.eval_every, parameters=self.probe.parameters
        )

    def evaluator_for(self, module: L.LightningModule, p: int) -> Evaluator:
        return Evaluator(Network(module, p), None)

    def begin(self, run: AttachedRun) -> Sequence[Observer]:
        if not run.step and (self.memory or self.folder.has("trajectory")):
            raise UserError(f"{self.folder.path} holds the trajectory of another training. Choose a new folder.")
        run.memory["trajectory"], run.buffers_change = self.memory, False
        self.probe.check(run)
        return [self.probe]

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        super().on_train_end(trainer, module)
        if trainer.is_global_zero:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            self.run.memory["trajectory"] = dict(self.memory)  # Finishing lets go of the snapshots.
            self.probe.finish(self.run, self.folder)

    def pc1(self) -> dict[str, float]:
        """Each matrix's PC1%, over the whole training."""
        data = self.folder.read("pca")
        _, grams = grams_until(data, int(data["until"]))
        return {name: 100 * float(pca.shares(gram.numpy())[0]) for name, gram in grams.items()}

    def state_dict(self) -> dict[str, Any]:
        return dict(self.memory)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.memory = {key: value.cpu() for key, value in state_dict.items()}


class DefectMonitor(_Stateful):
    """The probe `defect` alone, in float64 and on the last 2·`samples` batches, into `history` and the loggers."""

    def __init__(self, every: int = 100, samples: int = 5, eta: float = 1e-3, loss: Loss | None = None) -> None:
        _at_least(1, every=every, samples=samples)
        if not eta > 0:
            raise UserError(f"eta={eta} must be positive.")
        super().__init__(None, None, every, None)
        self.samples, self.eta, self.own_loss, self.examples = samples, eta, loss, Examples(recent=2 * samples)
        self.history: list[dict[str, float]] = []

    @property
    def state_key(self) -> str:
        loss = getattr(self.own_loss, "__name__", None)
        return self._generate_state_key(every=self.eval_every, samples=self.samples, eta=self.eta, loss=loss)

    def evaluator_for(self, module: L.LightningModule, p: int) -> Evaluator:
        return ModuleEvaluator(Network(twin_of(module), p), module, self.examples, None, self.own_loss, training=True)

    def begin(self, run: AttachedRun) -> Sequence[Observer]:
        return []

    def show(self) -> None:
        step, samples = self.population.step, len(self.examples.recent) // 2
        if samples and not step % self.eval_every and step > (self.history[-1]["step"] if self.history else 0):
            params = (self.run.params.cpu() if self.run.params.is_mps else self.run.params).double()
            rows = Rows([self.run], step, params[None], self.population.evaluator)
            columns = {name: float(value) for name, value in Defect(samples, self.eta, 1).measure(rows).items()}
            self.history.append({"step": step, **columns})
            for logger in self.trainer.loggers:
                logger.log_metrics(columns, step=step)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])
