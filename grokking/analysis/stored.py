"""A finished run as the analyses see it."""

from functools import cached_property

import pandas as pd
import torch
from torch import Tensor, nn

from grokking.backend.arithmetic import can_compile
from grokking.config import Config
from grokking.errors import UserError
from grokking.rows import Rows
from grokking.storage.folder import Folder
from grokking.tasks.tables import read_table
from grokking.training.evaluator import Evaluator
from grokking.training.network import build_model
from grokking.training.run import Run

Tables = dict[str, pd.DataFrame]
BUILT_IN_MODELS = {
    f"grokking.models.{name}"
    for name in (
        "encoder.Encoder",
        "transformer.Transformer",
        "decoders.Benchmark",
        "decoders.Power",
        "mlp.Mlp",
    )
}


class NotApplicableError(UserError):
    """The run lacks what an analysis needs. That is a result, not a failure."""


class StoredRun:
    """A model that is not built in is imported only if the caller names it as `trusted`."""

    def __init__(self, folder: Folder, trusted: str | None = None) -> None:
        if (summary := folder.summary()) is None:
            raise UserError(f"{folder.path} is not a run's folder.")
        self.folder, self.summary, self.config = folder, summary, Config(**summary["config"])
        self.trusted, self.device = trusted, torch.device("cpu")

    @cached_property
    def run(self) -> Run:
        target = self.config.model["_target_"]
        if target != self.trusted and target not in BUILT_IN_MODELS:
            raise UserError(f"{self.folder.path} names the model {target}. To import it, pass it as trust (--trust).")
        return Run(self.config, read_table(self.folder.path / "table.csv") if self.config.table else None)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.run.network, self.summary["arithmetic"]["compiled"] and can_compile(self.device))

    @cached_property
    def snapshots(self) -> dict[int, Tensor]:
        """The weights at each stored step."""
        stored, layout = self.tensors("trajectory"), self.run.network.layout
        if not stored.keys() >= layout.blocks.keys():
            raise NotApplicableError("its trajectory holds only some of the parameters")
        return dict(zip(stored["step"].tolist(), layout.flat(stored), strict=True))

    def tensors(self, name: str) -> dict[str, Tensor]:
        if "trajectory" not in self.config.probe:
            raise NotApplicableError("it was trained without probe=trajectory")
        return self.folder.read(name)

    def rows(self, step: int) -> Rows:
        """What a probe would have been given at a stored step."""
        return Rows([self.run], step, self.snapshots[step][None].to(self.device), self.evaluator)

    def model(self, step: int | None = None) -> nn.Module:
        """A plain module with the last weights, or with those of a snapshot."""
        model = build_model(self.config, self.run.task)
        if step is not None and step not in self.snapshots:
            raise UserError(f"There is no snapshot at step {step}. Choose from: {list(self.snapshots)}.")
        layout = self.run.network.layout
        weights = self.folder.read("weights") if step is None else layout.named(self.snapshots[step])
        model.load_state_dict(weights, strict=False)
        return model.eval()


class Analysis:
    def __call__(self, stored: StoredRun) -> Tables:
        raise NotImplementedError
