"""Runs that stand at the same step, and their records. Either kind of step moves them on."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from grokking.backend import kernel
from grokking.backend.devices import cores
from grokking.backend.kernel import Tensors
from grokking.errors import UserError
from grokking.rows import Rows
from grokking.storage.events import is_record
from grokking.training.evaluator import Evaluator
from grokking.training.run import Run
from grokking.training.trainee import Trainee

MOST_STEPS_WITHOUT_PAUSE = 50  # A signal is noticed only at a pause.
_MOST_WRITERS = 8  # Each holds a few copies of a trajectory.


class Population:
    """`live` lists the runs that are still training, and `opened` those whose record of this step is being made.

    `at_work` is the run that is being dealt with alone, if any: an error is then that run's.
    """

    def __init__(self, runs: Sequence[Trainee], evaluator: Evaluator, device: torch.device) -> None:
        self.live, self.evaluator, self.device = list(runs), evaluator, device
        self.step, self.eval_every = runs[0].step, runs[0].config.eval_every
        self.opened: list[Trainee] = []
        self.at_work: Run | None = None
        self._before: dict[tuple[int, int], Tensor] = {}  # By run and step.

    def each(self, runs: Sequence[Trainee]) -> Iterator[Trainee]:
        for self.at_work in list(runs):
            yield self.at_work
        self.at_work = None

    def write_files(self, runs: Sequence[Trainee], write: Callable[[Trainee], None], thread_safe: bool = True) -> None:
        """Side by side where a GPU stands idle meanwhile. On a CPU the other cores are training."""
        writers = min(len(runs), _MOST_WRITERS) if thread_safe and kernel.stacks_rows(self.device) else 1
        if writers < 2 or (writers := min(writers, cores())) < 2:
            for run in self.each(runs):
                write(run)
            return
        with ThreadPoolExecutor(
            writers, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),)
        ) as pool:
            written = {run: pool.submit(write, run) for run in runs}
            for run in self.each(runs):
                written[run].result()

    def rows(self, runs: Sequence[Run]) -> Rows:
        """A copy of these runs' weights as they are now."""
        return Rows(runs, self.step, torch.stack([run.params for run in runs]), self.evaluator)

    def to_measure(self, runs: Sequence[Trainee]) -> Iterator[Rows]:
        """All at once on a GPU. On a CPU one by one, so that not even rounding depends on a run's company."""
        if kernel.stacks_rows(self.device):
            return iter([self.rows(runs)] if runs else [])
        return (self.rows([run]) for run in self.each(runs))

    @property
    def on_grid(self) -> bool:
        """Whether this step gets a record regardless of where the runs end."""
        return is_record(self.step, self.eval_every)

    def steps_until_pause(self) -> int:
        """Evaluation, probes, kicks and checkpoints all come at pauses."""
        limit = min(MOST_STEPS_WITHOUT_PAUSE, self.eval_every - self.step % self.eval_every)
        limit = min(limit, *(run.end - self.step for run in self.live))
        pausing = [piece for run in self.live for piece in run.interventions if piece.defines("between")]
        due = (n for n in range(1, limit) if any(piece.due(self.step + n) for piece in pausing))
        return next(due, limit)

    def before_last_step(self) -> None:
        """Keep the weights from before a step that ends in a pause, to measure its update."""
        copies = torch.stack([run.params for run in self.live]) if self.live else ()
        self._before = {(id(run), self.step + 1): copy for run, copy in zip(self.live, copies, strict=True)}

    def move_on(self) -> None:
        self.step += 1
        for run in self.live:
            run.step = self.step

    def evaluate(self) -> None:
        """Open this step's record for the runs that are due one."""
        lacking = [run for run in self.live if not run.history or run.history[-1]["step"] < self.step]
        self.opened = [run for run in lacking if self.on_grid or run.finished]
        for rows in self.to_measure(self.opened):
            for run in rows.runs:
                run.history.append({"step": self.step})
            self.write(rows.runs, rows.evaluate() | self._since_last_record(rows))
            for run, finite in zip(rows.runs, rows.params.isfinite().all(dim=1).tolist(), strict=True):
                run.diverged = not (finite and math.isfinite(run.history[-1].get("train_loss", 0)))
                run.remember(run.history)
                if self.on_grid:
                    run.state["spike"].fill_(-math.inf)

    def write(self, runs: Sequence[Run], columns: Tensors) -> None:
        """Add per-row numbers to the runs' latest records."""
        for name, values in columns.items():
            if not isinstance(values, Tensor) or values.shape != (len(runs),):
                raise UserError(f"The column {name} must be a tensor with one number, or one vector, for each row.")
            if name in runs[0].history[-1]:
                raise UserError(f"The column {name} is written twice.")
            for run, value in zip(runs, values.tolist(), strict=True):
                run.history[-1][name] = float(f"{value:.9g}")

    def _since_last_record(self, rows: Rows) -> Tensors:
        unknown = rows.params.new_full((), math.nan).expand_as(rows.params[0])
        before = [self._before.get((id(run), self.step), unknown) for run in rows.runs]
        spike = rows.stack("spike")
        return {
            "update_norm": (rows.params - torch.stack(before)).norm(dim=1),
            "loss_spike": spike.where(spike > -math.inf, math.nan),
        }
