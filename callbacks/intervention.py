"""The base of all interventions."""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

import lightning as L
import torch

from grokking import randomness
from grokking.backend.precision import float64
from grokking.callbacks.methods import read_by
from grokking.callbacks.part import Part
from grokking.config import Node, built_in
from grokking.errors import UserError
from grokking.piece import STEP_HOOKS, Hooks, Window
from grokking.storage import nested
from grokking.training.population import Population
from grokking.training.schedules import scheduled
from grokking.training.trainee import Trainee


class Intervention(Hooks, Part):
    """Changes training. Override any of the hooks of `grokking.piece.Hooks`."""

    group = "intervention"

    def take(self, options: Node) -> None:
        self.window = Window.of(options)

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        population = module.population
        if self.pauses_after(population.step):
            for run in population.each([run for run in population.live if self in run.interventions]):
                pause(self, run, population)


def pause(piece: Hooks, run: Trainee, population: Population) -> None:
    """Call `between`, and keep the weights that it returns and the attributes that it assigns."""
    rows = population.rows([run])
    with torch.no_grad(), randomness.seeded(run.seed, piece.name, rows.step), float64(run.config.precision == "fp64"):
        taken = scheduled(run.schedules, run.state | {"done": run.state["done"] - 1}) if run.schedules else run.state
        vars(piece).update({key: taken[f"{piece.name}/{key}"] for key in piece.tensors()})
        with contextlib.nullcontext() if piece.is_built_in() else _refusing_lost_changes(piece, run):
            params = piece.between(rows.params[0], rows)
        run.params.copy_(params)
        for key, value in piece.tensors().items():
            if value is not taken[f"{piece.name}/{key}"]:
                run.state[f"{piece.name}/{key}"].copy_(value)
    run.bind(run.state)


@contextlib.contextmanager
def _refusing_lost_changes(piece: Hooks, run: Trainee) -> Iterator[None]:
    in_step = read_by(type(piece), STEP_HOOKS)
    before = _must_stay(piece, run, in_step)
    yield
    for key in (key for key, value in _must_stay(piece, run, in_step).items() if before.get(key, value) != value):
        raise UserError(
            f"{type(piece).__name__}.between changes {key}, which a checkpoint or the step would not see. "
            "Make it a tensor in `prepare`."
        )


def _must_stay(piece: Hooks, run: Trainee, in_step: set[str]) -> dict[str, bytes]:
    """The attributes that cannot be checkpointed, and the constants of the step, which other rows share."""
    found, in_step = {}, in_step - piece.tensors().keys()
    for key, value in vars(piece).items():
        is_ours = (
            value is run.network.model or built_in.is_built_in(type(value).__module__) or key in ("log", "log_dict")
        )
        if not is_ours and (key in in_step or not nested.can_pack(value)):
            with contextlib.suppress(Exception):
                found[key] = pickle.dumps(value)
    return found
