"""The weight-trajectory logger."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from grokking.callbacks.probe import Probe
from grokking.config import Count, Whole
from grokking.errors import UserError
from grokking.measures.layout import Layout
from grokking.measures.trajectory import Trajectory
from grokking.rows import Rows
from grokking.storage.events import is_record
from grokking.storage.folder import Folder
from grokking.training.run import Run


class TrajectoryProbe(Probe):
    """Writes `trajectory.safetensors` and `pca.safetensors`.

    The window of PCA and of the trajectory basis ends at `t_stop`, or at `until` if that is sooner.
    """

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
            stopped = rows.step == run.events["t_stop"] and is_record(rows.step, run.config.eval_every)
            ends_window = stopped or rows.step == self.until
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
        return Trajectory(run.memory[self.name], self._layout, self.every or run.config.eval_every, self.snapshots)

    def _kept(self, run: Run, params: Tensor) -> Tensor:
        kept, whole = self._trajectory(run).layout, run.network.layout
        return params if kept.size == whole.size else kept.flat(whole.named(params))
