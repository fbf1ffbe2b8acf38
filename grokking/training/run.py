"""One run in memory: its task, its state and its records."""

import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.config import Config
from grokking.storage import events
from grokking.storage.folder import Folder
from grokking.tasks.modular import build_task
from grokking.tasks.tables import Table
from grokking.training.network import Network, build_model, trainable


class Run:
    """`state` holds all that the step reads and writes; `memory` holds what probes keep, under their names."""

    def __init__(self, config: Config, table: Table | None = None) -> None:
        self.config, self.seed = config, config.seed
        self.task = task = build_task(config, table)
        self.network = Network(build_model(config, task), task)
        padding = task.capacity - len(task.labels)
        self.state: Tensors = {
            "params": self.network.layout.flat(trainable(self.network.model)).float() * config.init_scale,
            "done": torch.tensor(0),
            "lr": torch.tensor(config.lr),
            "wd": torch.tensor(config.wd),
            "warmup": torch.tensor(config.warmup),
            "clip": torch.tensor(config.clip or math.inf),
            "tokens": F.pad(task.tokens, (0, 0, 0, padding)),
            "labels": F.pad(task.labels, (0, padding)),
            "train_size": torch.tensor(task.train_size),
            "stream": torch.tensor(randomness.key(self.seed, "batches")),
        }
        self.dependencies: dict[str, Folder] = {}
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
        return events.last_step(config.steps, config.early_stop, config.tail, self.events["t_stop"])

    @property
    def finished(self) -> bool:
        return self.diverged or self.step >= self.end

    def generator(self, *purpose: object) -> torch.Generator:
        return randomness.generator(self.seed, *purpose)

    def remember(self, records: list[events.Record]) -> None:
        self.history = records
        self.events = events.find_events(records, self.config.grok_acc, self.config.onset_floor)
