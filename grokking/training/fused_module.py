"""The Lightning module in which runs train together, as the rows of one [M, P] tensor."""

import itertools
from collections.abc import Callable, Iterator

import torch

from grokking import randomness
from grokking.backend import kernel
from grokking.backend.graphs import record_cuda_graph
from grokking.backend.kernel import Tensors
from grokking.backend.precision import tensor_cores
from grokking.training.evaluator import Evaluator
from grokking.training.fused import FusedStep
from grokking.training.lightning_module import PopulationModule
from grokking.training.population import Population
from grokking.training.run import DATA, stack
from grokking.training.trainee import Trainee


class Kernels:
    """The compiled functions of one fused group. A worker keeps them from one population to the next."""

    def __init__(self, run: Trainee, compiled: bool = False) -> None:
        self.compiled, self.evaluator = compiled, Evaluator(run.network, run.loss, compiled)
        self._steps: dict[object, FusedStep] = {}

    def step_for(self, run: Trainee) -> FusedStep:
        constants = tuple(piece.constants() for piece in run.pieces().values())
        shapes = tuple((key, value.shape) for key, value in run.state.items())
        if (constants, shapes) not in self._steps:
            if len(self._steps) >= 8:
                self._steps.clear()
            self._steps[constants, shapes] = FusedStep(run, self.compiled)
        return self._steps[constants, shapes]


class FusedModule(PopulationModule):
    """One Lightning batch is all the steps up to the next pause."""

    def __init__(self, population: Population, kernels: Kernels) -> None:
        super().__init__(population)
        self.automatic_optimization = False
        self.tf32 = population.live[0].config.precision == "tf32"
        self._steps = {id(run): kernels.step_for(run) for run in population.each(population.live)}
        self._stack()

    def configure_optimizers(self) -> None:
        """The optimiser is part of the step."""

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def training_step(self, batch: int) -> None:
        # A stack keeps computing finished rows, because each new height costs a compilation.
        if self._replay is not None and 2 * len(self.population.live) <= self._height:
            self._stack()
        with torch.no_grad(), tensor_cores(self.tf32):
            for _ in range(self.population.steps_until_pause() - 1):
                self.advance()
            self.population.before_last_step()
            self.advance()
        self.count_steps()

    def advance(self) -> None:
        """One step of every live run."""
        population = self.population
        if self._replay is not None:
            self._replay()
        else:
            seed = torch.default_generator.manual_seed if population.device.type == "cpu" else torch.manual_seed
            for run in population.each(population.live):
                seed(randomness.key(run.seed, "step", population.step))  # For dropout, and for hooks that draw.
                self._steps[id(run)](run.state)
        population.move_on()

    def _stack(self) -> None:
        """Where rows are stacked, lay the runs' states side by side, and let each run see its own row of them."""
        runs, device = self.population.live, self.population.device
        self._replay: Callable[[], None] | None = None
        self._height = len(runs)
        steps = list({id(step): step for step in (self._steps[id(run)] for run in runs)}.values())
        if len(steps) > 1 or not kernel.stacks_rows(device):
            for run in runs:
                run.bind({key: value.to(device) for key, value in run.state.items()})
            return
        state = {key: stack(runs, key, device) for key in runs[0].state}
        state |= {key: value.contiguous() for key, value in state.items() if key not in DATA}
        for i, run in enumerate(runs):
            run.bind({key: value[i] for key, value in state.items()})
        self._replay = self._stacked_step(steps[0], state)

    def _stacked_step(self, step: FusedStep, state: Tensors) -> Callable[[], None] | None:
        """None if the step cannot be mapped over rows, as when it draws from torch's generator."""
        changing = {key: value for key, value in state.items() if key not in DATA}
        with torch.no_grad(), tensor_cores(self.tf32):
            try:
                step(state | {key: value.clone() for key, value in changing.items()}, stacked=True)
            except RuntimeError as error:
                if kernel.out_of_memory(error):
                    raise
                return None

            def advance() -> None:
                step(state, stacked=True)

            on_gpu = self.population.device.type == "cuda"
            return record_cuda_graph(advance, list(changing.values())) if on_gpu else advance
