"""A finished run as the analyses see it."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from grokking.backend.arithmetic import can_compile
from grokking.config import Config, built_in, targets
from grokking.config.schema import ATTACHED
from grokking.errors import DamagedError, UserError
from grokking.measures.subspaces import Subspace
from grokking.models.activations import named_activations
from grokking.rows import Rows
from grokking.storage import data
from grokking.storage.folder import Folder
from grokking.tasks import own
from grokking.tasks.build import build_task
from grokking.tasks.tables import Table, read_stored
from grokking.tasks.task import Task, without_trained
from grokking.training import checkpoint, modules
from grokking.training.evaluator import Evaluator
from grokking.training.run import Run

Tables = dict[str, pd.DataFrame]


class NotApplicableError(UserError):
    """The run lacks what an analysis needs. That is a result, not a failure."""


def phase(scores: dict[str, Tensor]) -> str:
    """Of one row's evaluation, by the names of Xu (2026)."""
    if scores["test_acc"] >= 0.95:
        return "post-grok"
    return "early" if scores["train_acc"] < 0.95 else "memorization" if scores["test_acc"] < 0.3 else "pre-grok"


class StoredRun:
    """A model that is not built in is imported only if the caller names it as `trusted`."""

    def __init__(self, folder: Folder, trusted: str | Sequence[str] | None = None) -> None:
        if (summary := folder.summary()) is None:
            raise UserError(f"{folder.path} is not a run's folder.")
        config = Config(**summary["config"])
        self.folder, self.summary, self.config = folder, summary, config.replace(model=built_in.relocated(config.model))
        self.trusted, self.device = (
            trusted.split(",") if isinstance(trusted, str) else trusted or [],
            torch.device("cpu"),
        )

    @cached_property
    def task(self) -> Task:
        config = self.config
        if examples := data.find(self.folder.path, self.summary.get("examples")):
            task = own.divide(examples, config)
        else:
            config = config.replace(task=config.task and built_in.relocated(config.task))
            self._require_trust("task", config.task)
            task = build_task(config, self._table() if config.table else None)
        trained = (
            self.folder.read("checkpoint").get("trained/before")
            if (config.branch or "more_data" in config.curriculum) and self.summary["format"] > 1
            else None
        )
        return task if trained is None else without_trained(task, trained)

    @cached_property
    def run(self) -> Run:
        return self._build()

    def _build(self) -> Run:
        self._require_trust("model", self.config.model)
        run = Run(self.config, task=self.task)
        if run.network.holds_more_than_its_row and self.folder.has("checkpoint"):
            checkpoint.restore_beside(run, *self.folder.read_with_notes("checkpoint"))
        return run

    def _require_trust(self, kind: str, node: object) -> None:
        """Nothing that a folder names is imported, unless it is ours, a layer of PyTorch's, or trusted."""
        if self.config.setup == ATTACHED:
            raise NotApplicableError("it was trained in your own Trainer, so its model and data cannot be built again")
        for target in targets.named_in(node):
            ours = target in built_in.targets().values() and target.startswith(f"grokking.{kind}s.")
            if not (ours or target in self.trusted or re.fullmatch(r"torch\.nn\.[A-Z]\w+", target)):
                raise UserError(
                    f"{self.folder.path} names the {kind} {target}. To import it, pass it as trust (--trust)."
                )

    @cached_property
    def evaluator(self) -> Evaluator:
        way = self.summary["arithmetic"]
        self._require_trust("loss", self.config.loss)
        return Evaluator(self.run.network, self.run.loss, way["compiled"] and can_compile(self.device), way["fused"])

    @cached_property
    def snapshots(self) -> dict[int, Tensor]:
        """The weights at each stored step."""
        stored, layout = self.tensors("trajectory"), self.run.network.layout
        if not stored.keys() >= layout.blocks.keys():
            raise NotApplicableError("its trajectory holds only some of the parameters")
        return dict(zip(stored["step"].tolist(), layout.flat(stored), strict=True))

    def spread(self, points: int) -> list[int]:
        """The steps of so many snapshots, evenly from the last back, and that of the first to have memorised.

        A run that generalises soon after it memorises would otherwise have no point in between.
        """
        steps, t_mem = list(self.snapshots), self.summary["t_mem"]
        even = [steps[index] for index in np.linspace(len(steps) - 1, 0, points).round().astype(int)]
        return sorted({*even, *[step for step in steps if t_mem is not None and step >= t_mem][:1]})

    def trajectory_basis(self) -> Subspace:
        basis, blocks = self.tensors("pca").get("basis"), self.run.network.layout.matrices
        if basis is None or not blocks:
            raise NotApplicableError("its model has no weight matrix")
        return Subspace(basis, [block.span for block in blocks.values()])

    def tensors(self, name: str) -> dict[str, Tensor]:
        if "trajectory" not in self.config.probe:
            raise NotApplicableError("it was trained without probe=trajectory")
        return self.folder.read(name)

    def rows(self, step: int) -> Rows:
        """What a probe would have been given at a stored step."""
        params = self.snapshots[step][None].to(self.device)
        modules.load(self.run.network.model, self._buffers(step))
        return Rows([self.run], step, params, self.evaluator)

    def data(self) -> dict[str, tuple[Tensor, ...]]:
        real = torch.float64 if self.config.precision == "fp64" else torch.float32
        return {
            name: tuple(part.to(real) if part.is_floating_point() else part for part in pair)
            for name, pair in self.task.data().items()
        }

    def model(self, step: int | None = None) -> nn.Module:
        """A plain module with the last weights, or with those of a snapshot."""
        if step is not None and step not in self.snapshots:
            raise UserError(f"There is no snapshot at step {step}. Choose from: {list(self.snapshots)}.")
        model, network = self._build().network.model, self.run.network
        weights = (
            self.folder.read("weights")
            if step is None
            else network.layout.named(self.snapshots[step]) | self._buffers(step)
        )
        modules.load(model, weights)
        return model.eval()

    def activations(self, inputs: object, step: int | None = None) -> dict[str, Tensor]:
        given, (like, _) = torch.as_tensor(inputs), self.data()["train"]
        if given.shape[1:] != like.shape[1:] or not len(given):
            shape = ", ".join(map(str, ["batch", *like.shape[1:]]))
            raise UserError(f"The inputs have the shape {list(given.shape)}, and this run's are [{shape}].")
        if (vocab := self.task.vocab) and (given.is_floating_point() or given.min() < 0 or given.max() >= vocab):
            raise UserError(f"This run's inputs are tokens: whole numbers from 0 to {vocab - 1}.")
        return named_activations(self.model(step), given.to(like))

    @cached_property
    def _stored_buffers(self) -> dict[str, Tensor]:
        names = dict(self.run.network.model.named_buffers())
        return {name: value for name, value in self.tensors("trajectory").items() if name in names} if names else {}

    def _buffers(self, step: int) -> dict[str, Tensor]:
        return {name: values[list(self.snapshots).index(step)] for name, values in self._stored_buffers.items()}

    def _table(self) -> Table:
        """Format 1 did not escape its symbols."""
        for escaped in (True, False):
            if (table := read_stored(self.folder.path / "table.csv", escaped)).digest == self.config.data_digest:
                return table
        raise DamagedError(f"{self.folder.path / 'table.csv'} is not the table that the run was trained on.")


class Analysis:
    def __call__(self, stored: StoredRun) -> Tables:
        raise NotImplementedError
