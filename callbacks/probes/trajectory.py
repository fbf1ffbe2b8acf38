"""The weight-trajectory logger."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import Probe
from grokking.config import Count, Node, Whole
from grokking.errors import UserError
from grokking.measures.layout import Layout
from grokking.measures.trajectory import Trajectory
from grokking.rows import Rows
from grokking.storage.folder import Folder
from grokking.training.modules import as_real
from grokking.training.run import Run


class TrajectoryProbe(Probe):
    """Writes `trajectory.safetensors` and `pca.safetensors`.

    The window of PCA and of the trajectory basis ends at `t_stop`, or at `until` if that is sooner.
    """

    brief: ClassVar[Node] = {"until": None}

    def __init__(
        self, snapshots: Annotated[Whole, Field(ge=4, le=4096)], parameters: list[str], until: Count | None
    ) -> None:
        self.snapshots, self.parameters, self.until = snapshots, parameters, until
        self._layout: Layout | None = None

    def check(self, run: Run) -> None:
        self._trajectory(run)
        interval = run.config.eval_every
        for option, value in ("every", self.every), ("until", self.until):
            if value and value % interval:
                raise UserError(f"probe.{self.name}.{option}={value} must be a multiple of eval_every={interval}.")

    def watch(self, rows: Rows) -> None:
        for run, params in zip(rows.runs, rows.params, strict=True):
            trajectory = self._trajectory(run)
            ends_window = rows.step in (run.events["t_stop"], self.until)
            if ends_window or trajectory.wants(rows.step):
                trajectory.add(rows.step, self._kept(run, params), ends_window)

    def finish(self, run: Run, folder: Folder) -> None:
        trajectory = self._trajectory(run)
        snapshots, analysis = trajectory.export(run.step, self._kept(run, run.params))
        folder.write("trajectory", snapshots)
        folder.write("pca", analysis)
        trajectory.release()

    def reopen(self, run: Run, folder: Folder) -> None:
        if (trajectory := self._trajectory(run)).steps and f"snapshot/{trajectory.steps[0]}" not in trajectory.memory:
            trajectory.restore(folder.read("trajectory"))

    def _trajectory(self, run: Run) -> Trajectory:
        self._layout = self._layout or run.network.layout.select(self.parameters)
        buffers = Layout({name: value.shape for name, value in _buffers(run).items()})
        return Trajectory(
            run.memory[self.name], self._layout, self.every or run.config.eval_every, self.snapshots, buffers
        )

    def _kept(self, run: Run, params: Tensor) -> Tensor:
        kept, whole = self._trajectory(run).layout, run.network.layout
        params = params if kept.size == whole.size else kept.flat(whole.named(params))
        return torch.cat([params, *(buffer.flatten().to(params) for buffer in _buffers(run).values())])


def _buffers(run: Run) -> Tensors:
    """Those that may change in training, as batch norm's do, and without which a snapshot is another model."""
    buffers = run.network.model.named_buffers() if run.buffers_change else ()
    return {name: as_real(value) for name, value in buffers}
