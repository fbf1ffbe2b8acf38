"""The Lightning module in which runs train together, as the rows of one [M, P] tensor."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from grokking import randomness
from grokking.backend import kernel
from grokking.backend.precision import tensor_cores
from grokking.training import modules
from grokking.training.evaluator import Evaluator
from grokking.training.fused import FusedStep
from grokking.training.lightning_module import PopulationModule
from grokking.training.population import Population
from grokking.training.stacks import Stack, Ways, is_compiled
from grokking.training.trainee import Trainee

Built = TypeVar("Built")


class Kernels:
    """The compiled functions of one fused group. A worker keeps them from one population to the next."""

    def __init__(self, run: Trainee, compiled: bool = False) -> None:
        self.compiled, self.evaluator = compiled, Evaluator(run.network, run.loss, compiled)
        self._steps: dict[object, Any] = {}

    def step_for(self, run: Trainee) -> FusedStep:
        return self._shared(run, FusedStep)

    def ways_for(self, run: Trainee) -> Ways:
        return self._shared(run, Ways)

    def _shared(self, run: Trainee, build: Callable[[Trainee, bool], Built]) -> Built:
        constants = tuple(piece.constants() for piece in run.pieces().values())
        shapes = tuple((key, value.shape) for key, value in run.state.items())
        if (key := (build, constants, shapes)) not in self._steps:
            if len(self._steps) >= 8:
                self._steps.clear()
            self._steps[key] = build(run, self.compiled)
        return self._steps[key]


class FusedModule(PopulationModule):
    """One Lightning batch is all the steps up to the next pause."""

    def __init__(self, population: Population, kernels: Kernels) -> None:
        super().__init__(population)
        self.automatic_optimization = False
        self.tf32 = population.live[0].config.precision == "tf32"
        self._steps: dict[int, FusedStep] = {}
        self._stacks: list[Stack] = []
        if kernel.stacks_rows(population.device):
            alike = defaultdict(list)
            for run in population.each(population.live):
                alike[kernels.ways_for(run)].append(run)
            modules.place_constants(population.evaluator.network.model, population.device)
            for ways, runs in alike.items():
                self._stack(runs, ways)
        else:
            for run in population.each(population.live):
                self._steps[id(run)] = kernels.step_for(run)
                run.bind(run.state)
                if run is population.live[0] and not run.finished:
                    self._steps[id(run)].prepare(run.state)

    def configure_optimizers(self) -> None:
        """The optimiser is part of the step."""

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def training_step(self, batch: int) -> None:
        self._shrink()
        with torch.no_grad(), tensor_cores(self.tf32):
            self.advance(self.population.steps_until_pause() - 1)
            self.population.before_last_step()
            self.advance()
        self.count_steps()

    def advance(self, steps: int = 1) -> None:
        """So many steps of every live run. A core takes one run at a time, so that its weights stay in the cache."""
        population = self.population
        taken = range(population.step, population.step + steps)
        for _, stack in itertools.product(taken, self._stacks):
            if stack.advance:
                stack.advance()
        for run in population.each([run for run in population.live if id(run) in self._steps]):
            self._steps[id(run)].repeat(run.state, (randomness.key(run.seed, "step", step) for step in taken))
        for _ in taken:
            population.move_on()

    def arithmetic(self) -> Iterator[tuple[Trainee, dict[str, bool]]]:
        """How each run is being computed, whatever was meant."""
        for stack in self._stacks:
            way = {"compiled": is_compiled(stack.step), "stacked": bool(stack.advance), "graph": stack.is_recorded}
            yield from ((run, way) for run in stack.runs)
        for run in () if self._stacks else self.population.live:
            yield run, {"compiled": is_compiled(self._steps[id(run)])}

    def release(self) -> None:
        """Free the CUDA graphs now. This module and its Trainer refer to each other, and so may live long."""
        while self._stacks:
            self._stacks.pop().advance = None

    def _stack(self, runs: list[Trainee], ways: Ways) -> None:
        with torch.no_grad(), tensor_cores(self.tf32):
            self._stacks.append(stack := Stack(runs, ways, self.population.device))
        if not stack.advance:
            self._steps |= {id(run): stack.step for run in runs}

    def _shrink(self) -> None:
        live = set(self.population.live)
        for stack in list(self._stacks):
            left = [run for run in stack.runs if run in live]
            if not left or stack.is_worth_shrinking(left):
                self._stacks.remove(stack)
                stack.advance = None  # Its graph goes before the next is recorded.
                if left:
                    self._stack(left, stack.ways)
