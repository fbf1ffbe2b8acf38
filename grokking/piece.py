"""The parts of a training step that hold state: optimisers and interventions."""

import copy
import pickle
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.config import Config, Node, built_in
from grokking.config.values import MAX_STEPS
from grokking.rows import Rows
from grokking.training.network import Network
from grokking.training.run import Run

Vector = Float[Tensor, " P"]
LOSS_HOOKS = ("examples", "logits", "batch_penalty")
STEP_HOOKS = (*LOSS_HOOKS, "penalty", "gradient", "update", "weights")


@dataclass(frozen=True)
class Step:
    """What a hook can see of one run at one step. All numbers are tensors."""

    t: Tensor  # The step being taken, counted from 1.
    params: Vector  # The weights before it.
    lr: Tensor  # After warm-up and schedules. With `groups`, an optimiser gets this and wd for each weight.
    wd: Tensor
    network: Network
    lr_scale: Tensor | float = 1.0  # For each weight, from `groups`.

    def named(self, flat: Vector) -> Tensors:
        return self.network.layout.named(flat)

    def flat(self, named: Tensors) -> Vector:
        return self.network.layout.flat(named)


@dataclass(frozen=True)
class Batch:
    index: Int[Tensor, " B"]  # Into the task's examples.
    tokens: Shaped[Tensor, "B ..."]  # The inputs, whether tokens or real features.
    labels: Shaped[Tensor, "B ..."]


class Window(NamedTuple):
    """The steps start, start + every, … up to and including end."""

    start: int = 0
    end: int = MAX_STEPS
    every: int = 1

    @classmethod
    def of(cls, node: Node) -> "Window":
        return cls(node["start"], MAX_STEPS if node["end"] is None else node["end"], node["every"])

    def __contains__(self, t: object) -> bool:
        return t in range(self.start, self.end + 1, self.every)

    def after(self, t: int) -> range:
        """Those of its steps that come later than t."""
        return range(self.start + max(0, (t - self.start) // self.every + 1) * self.every, self.end + 1, self.every)


class Piece:
    """Each run has its own instance, and the hooks are written for that one run.

    After `prepare`, attributes that are floats or tensors become per-row values: they may differ within a
    fused group, hooks may assign to them, and they are checkpointed. All other attributes are constants.
    """

    copies = 0  # Of the weights, in its state, if that is enough to matter for memory and disk.
    brief: ClassVar[Node] = {}  # Options with which a few steps show all that it does, for the witness.

    def needs(self, config: Config) -> Config | None:
        """The config of another run that must finish first. It is then `run.dependencies[self.name]`."""
        return None

    def check(self, run: Run) -> None:
        """Raise `UserError` if this cannot work on such a run. Called before any job trains."""

    def prepare(self, run: Run) -> None:
        """Create the state."""

    @classmethod
    def is_built_in(cls) -> bool:
        return built_in.is_built_in(cls.__module__)

    def tensors(self) -> Tensors:
        values = vars(self).items()
        return {name: torch.as_tensor(value) for name, value in values if isinstance(value, float | Tensor)}

    def constants(self) -> object:
        """Equal for two pieces only if one compiled step can serve both."""
        varying = {"window", "log", "log_dict", *self.tensors()}  # Lightning adds the two loggers.
        fixed = {name: value for name, value in vars(self).items() if name not in varying}
        try:
            return type(self), pickle.dumps(fixed)
        except (pickle.PicklingError, AttributeError, TypeError):
            return type(self), tuple(map(id, fixed.values()))

    def bound(self, state: Tensors, prefix: str) -> Self:
        """A copy whose per-row values are those in `state`."""
        twin = copy.copy(self)
        vars(twin).update({name: state[prefix + name] for name in self.tensors()})
        return twin


class Held(NamedTuple):
    """The attribute that holds an option, or one minus it."""

    attribute: str
    complement: bool = False


class Optimizer(Piece):
    held_as: ClassVar[dict[str, Held]] = {}  # The real options that are no attribute of their own name, for schedules.

    def update(self, gradient: Vector, step: Step) -> Vector:
        """What to add to the weights, weight decay included."""
        raise NotImplementedError

    def in_place(
        self, state: Tensors, weights: list[Tensor], gradients: list[Tensor], t: int, lr: float, wd: float
    ) -> bool:
        """A faster route for the plain step, which updates a module's weights and the run's state. False if none."""
        return False


class Hooks(Piece):
    """The points at which an intervention can change training, in the order in which they come.

    The hooks that take a `step` are compiled into it: they return new tensors rather than change any in
    place, and choose with `torch.where` rather than `if`. They act only on steps in `window`.
    """

    name = ""
    window = Window()

    def initial(self, params: Vector, run: Run) -> Vector:
        return params

    def examples(self, weights: Float[Tensor, " B"], batch: Batch, step: Step) -> Float[Tensor, " B"]:
        """How much each example of the batch counts."""
        return weights

    def logits(self, logits: Float[Tensor, "B C"], step: Step) -> Float[Tensor, "B C"]:
        """What the training loss is taken of."""
        return logits

    def batch_penalty(self, activations: Tensors, batch: Batch, step: Step) -> Tensor:
        """An addition to the loss, as a scalar or for each example. `activations` has each submodule's output."""
        return step.params.new_zeros(())

    def penalty(self, params: Vector, step: Step) -> Float[Tensor, ""]:
        """An addition to the loss."""
        return params.new_zeros(())

    def gradient(self, gradient: Vector, step: Step) -> Vector:
        """After clipping."""
        return gradient

    def update(self, update: Vector, step: Step) -> Vector:
        """The optimiser's whole displacement."""
        return update

    def weights(self, params: Vector, step: Step) -> Vector:
        return params

    def between(self, params: Vector, rows: Rows) -> Vector:
        """Any Python, after each step at which `due` holds. `rows` has this run alone."""
        return params

    def due(self, t: int) -> bool:
        return t in self.window

    def first_step(self, after: int) -> int | None:
        """The first step that this changes in a run that begins at step `after`. The initial weights are step 0."""
        if self.defines("initial") and not after:
            return 0
        if self.defines(*STEP_HOOKS):
            return next(iter(self.window.after(after)), None)
        if type(self).due is Hooks.due:
            return next(iter(self.window.after(after)), None) if self.defines("between") else None
        return next((t for t in range(after + 1, after + 10**6) if self.due(t)), None)

    def pauses_after(self, t: int) -> bool:
        return self.defines("between") and self.due(t)

    def report(self) -> Tensors:
        """Scalars to write into each record."""
        return {}

    @classmethod
    def defines(cls, *hooks: str) -> bool:
        return any(getattr(cls, hook) is not getattr(Hooks, hook) for hook in hooks)
