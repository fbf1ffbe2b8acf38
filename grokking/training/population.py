"""The Lightning module in which runs train together, as the rows of one [M, P] tensor."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import lightning as L
import torch
from torch import Tensor

from grokking import randomness
from grokking.backend import kernel
from grokking.backend.arithmetic import Arithmetic, tensor_cores
from grokking.backend.compiler import record_cuda_graph
from grokking.backend.kernel import Tensors
from grokking.errors import UserError
from grokking.rows import Rows
from grokking.storage.events import is_record
from grokking.training.evaluator import Evaluator
from grokking.training.fused import FusedStep
from grokking.training.run import Run
from grokking.training.trainee import Trainee

MOST_STEPS_IN_BATCH = 50  # Steps between chances to notice a signal.


class Kernels:
    """The compiled functions of one fused group. A worker keeps them from one population to the next."""

    def __init__(self, run: Trainee, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.evaluator = Evaluator(run.network, arithmetic.compiled)
        self._steps: dict[object, FusedStep] = {}

    def step_for(self, run: Trainee) -> FusedStep:
        constants = tuple(piece.constants() for piece in run.pieces().values())
        shapes = tuple((key, value.shape) for key, value in run.state.items())
        if (constants, shapes) not in self._steps:
            if len(self._steps) >= 8:
                self._steps.clear()
            self._steps[constants, shapes] = FusedStep(run, self.arithmetic)
        return self._steps[constants, shapes]


class Population(L.LightningModule):
    """Trains runs that have the same shapes and stand at the same step.

    One Lightning batch is a stretch of steps that ends where something outside the step is due.
    `live` lists the runs that are still training, and `opened` those whose record of this step is being made.
    """

    def __init__(self, runs: Sequence[Trainee], kernels: Kernels, device: torch.device) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.live, self.kernels, self.place = list(runs), kernels, device
        self.step, self.eval_every = runs[0].step, runs[0].config.eval_every
        self.opened: list[Trainee] = []
        self._steps = {id(run): kernels.step_for(run) for run in runs}
        self._stack()

    def configure_optimizers(self) -> None:
        """The optimiser is part of the step."""

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def training_step(self, batch: int) -> None:
        with torch.no_grad(), tensor_cores(self.kernels.arithmetic.products == "tf32"):
            for _ in range(self._steps_until_pause()):
                self.advance()
        for run in self.live:
            run.step = self.step

    def advance(self) -> None:
        """One step of every live run."""
        if self._replay is not None:
            self._replay()
        else:
            seed = torch.default_generator.manual_seed if self.place.type == "cpu" else torch.manual_seed
            for run in self.live:
                seed(randomness.key(run.seed, "step", self.step))  # For dropout, and for hooks that draw.
                self._steps[id(run)](run.state)
        self.step += 1

    def rows(self, runs: Sequence[Trainee]) -> Rows:
        """A copy of these runs' weights as they are now."""
        return Rows(runs, self.step, torch.stack([run.params for run in runs]), self.kernels.evaluator)

    def to_measure(self, runs: Sequence[Trainee]) -> Iterator[Rows]:
        """All at once on a GPU. On a CPU one by one, so that not even rounding depends on a run's company."""
        together = [runs] if kernel.stacks_rows(self.place) else [[run] for run in runs]
        return (self.rows(some) for some in together if some)

    @property
    def on_grid(self) -> bool:
        """Whether this step gets a record regardless of where the runs end."""
        return is_record(self.step, self.eval_every)

    def evaluate(self) -> None:
        """Open this step's record for the runs that are due one."""
        lacking = [run for run in self.live if not run.history or run.history[-1]["step"] < self.step]
        self.opened = [run for run in lacking if self.on_grid or run.finished]
        for rows in self.to_measure(self.opened):
            for run in rows.runs:
                run.history.append({"step": self.step})
            self.write(rows.runs, rows.evaluate())
            for run, finite in zip(rows.runs, rows.params.isfinite().all(dim=1).tolist(), strict=True):
                run.diverged = not (finite and math.isfinite(run.history[-1]["train_loss"]))
                run.remember(run.history)

    def write(self, runs: Sequence[Run], columns: Tensors) -> None:
        """Add per-row numbers to the runs' latest records."""
        for name, values in columns.items():
            if not isinstance(values, Tensor) or values.shape != (len(runs),):
                raise UserError(f"The column {name} must be a tensor with one number for each row.")
            if name in runs[0].history[-1]:
                raise UserError(f"The column {name} is written twice.")
            for run, value in zip(runs, values.tolist(), strict=True):
                run.history[-1][name] = float(f"{value:.9g}")

    def retire(self, run: Trainee) -> None:
        self.live.remove(run)
        # A stack keeps computing finished rows, because each new height costs a compilation.
        if self.live and self._replay is not None and 2 * len(self.live) <= self._height:
            self._stack()

    def _steps_until_pause(self) -> int:
        limit = min(MOST_STEPS_IN_BATCH, self.eval_every - self.step % self.eval_every)
        limit = min(limit, *(run.end - self.step for run in self.live))
        pausing = [piece for run in self.live for piece in run.interventions if piece.defines("between")]
        due = (n for n in range(1, limit) if any(piece.due(self.step + n) for piece in pausing))
        return next(due, limit)

    def _stack(self) -> None:
        """Lay the runs' states side by side, and let each run see its own row of them."""
        self._replay: Callable[[], None] | None = None
        self._height = len(self.live)
        steps = list({id(step): step for step in (self._steps[id(run)] for run in self.live)}.values())
        if len(steps) > 1:
            for run in self.live:
                run.bind({key: value.to(self.place) for key, value in run.state.items()})
            return
        keys = self.live[0].state
        state = {key: torch.stack([run.state[key] for run in self.live]).to(self.place) for key in keys}
        for i, run in enumerate(self.live):
            run.bind({key: value[i] for key, value in state.items()})
        if kernel.stacks_rows(self.place):
            self._replay = self._stacked_step(steps[0], state)

    def _stacked_step(self, step: FusedStep, state: Tensors) -> Callable[[], None] | None:
        """None if the step cannot be mapped over rows, as when it draws from torch's generator."""
        with torch.no_grad(), tensor_cores(self.kernels.arithmetic.products == "tf32"):
            try:
                step({key: value.clone() for key, value in state.items()}, stacked=True)
            except RuntimeError as error:
                if kernel.out_of_memory(error):
                    raise
                return None

            def advance() -> None:
                step(state, stacked=True)

            return record_cuda_graph(advance, list(state.values())) if self.place.type == "cuda" else advance
