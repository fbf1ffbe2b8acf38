"""One run in memory: its task, its state and its records."""

import math
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from grokking import events, randomness, targets
from grokking.config import MAX_STEPS, Config
from grokking.kernel import Tensors
from grokking.network import Network, build_model, trainable
from grokking.piece import Hooks, Optimizer, Piece, Window
from grokking.table import Table
from grokking.tasks import build_task

if TYPE_CHECKING:
    from grokking.store import Folder


class Run:
    """`state` holds all that the step reads and writes; `memory` holds what probes keep, under their names."""

    def __init__(self, config: Config, table: Table | None = None) -> None:
        self.config, self.seed = config, config["seed"]
        self.task = task = build_task(config, table)
        self.network = Network(build_model(config, task), task)
        padding = task.capacity - len(task.labels)
        self.state: Tensors = {
            "params": self.network.layout.flat(trainable(self.network.model)).float() * config["init_scale"],
            "done": torch.tensor(0),
            "lr": torch.tensor(config["lr"]),
            "wd": torch.tensor(config["wd"]),
            "warmup": torch.tensor(config["warmup"]),
            "clip": torch.tensor(config["clip"] or math.inf),
            "tokens": F.pad(task.tokens, (0, 0, 0, padding)),
            "labels": F.pad(task.labels, (0, padding)),
            "train_size": torch.tensor(task.train_size),
            "stream": torch.tensor(randomness.key(self.seed, "batches")),
        }
        self.sources: dict[str, Folder] = {}
        self.memory: defaultdict[str, Tensors] = defaultdict(dict)
        self.history: list[events.Record] = []
        self.events = events.find_events([], 1, 0)
        self.step = 0
        self.diverged = False

    @property
    def params(self) -> Float[Tensor, " P"]:
        return self.state["params"]

    @property
    def end(self) -> int:
        config = self.config
        return events.last_step(config["steps"], config["early_stop"], config["tail"], self.events["t_stop"])

    @property
    def finished(self) -> bool:
        return self.diverged or self.step >= self.end

    @cached_property
    def optimizer(self) -> Optimizer:
        return targets.build(self.config["optimizer"], "optimizer")

    @cached_property
    def interventions(self) -> list[Hooks]:
        return build_interventions(self.config)

    def pieces(self) -> dict[str, Piece]:
        return {"optimizer": self.optimizer} | {piece.name: piece for piece in self.interventions}

    def generator(self, *purpose: object) -> torch.Generator:
        return randomness.generator(self.seed, *purpose)

    def start(self) -> None:
        """Bring the state to step 0."""
        with randomness.seeded(self.seed, "setup"):
            for piece in self.interventions:
                piece.prepare(self)
                self.state["params"] = piece.initial(self.params, self)
                self.state[f"{piece.name}/window"] = torch.tensor(piece.window)
            self.optimizer.prepare(self)
        for name, part in self.pieces().items():
            self.state |= {f"{name}/{key}": value.clone() for key, value in part.tensors().items()}

    def bind(self, state: Tensors) -> None:
        """Let the state, and so the pieces' attributes, be these tensors from now on."""
        self.state = state
        for name, piece in self.pieces().items():
            vars(piece).update({key: state[f"{name}/{key}"] for key in piece.tensors()})

    def remember(self, records: list[events.Record]) -> None:
        self.history = records
        self.events = events.find_events(records, self.config["grok_acc"], self.config["onset_floor"])


def build_interventions(config: Config) -> list[Hooks]:
    """The curriculum, then the interventions in the order listed."""
    pieces = []
    for group in ("curriculum", "intervention"):
        for name, node in config[group].items():
            piece = targets.build(node, group)
            piece.name = f"{group}.{name}"
            piece.window = Window(node["start"], MAX_STEPS if node["end"] is None else node["end"], node["every"])
            pieces.append(piece)
    return pieces
