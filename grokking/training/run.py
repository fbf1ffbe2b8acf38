"""One run in memory: its task, its state and its records."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.config import Config, built_in
from grokking.errors import UserError
from grokking.measures.layout import Layout
from grokking.storage import early_warning, events
from grokking.storage.folder import Folder
from grokking.tasks.build import build_task
from grokking.tasks.tables import Table
from grokking.tasks.task import Task
from grokking.training.losses import Loss
from grokking.training.modules import build_model, trainable
from grokking.training.network import Network
from grokking.training.probed import Probed

DATA = ("tokens", "labels", "train_size")
# The parts of a run's state that are made anew from its config, and are never stored.
FROM_CONFIG = ("lr", "wd", "warmup", "clip", "lr_scale", "wd_scale", "stream", *DATA)


class Run:
    """`state` holds all that the step reads and writes; `memory` holds what probes keep, under their names.

    The plain step has state beside that, which `collect` gives to a checkpoint, and `resumed` holds from one.
    """

    task: Task

    def __init__(self, config: Config, table: Table | None = None, task: Task | None = None) -> None:
        task = task or build_task(config, table)
        foreign = not built_in.is_built_in(config.model["_target_"])
        self._begin(config, Network(build_model(config, task), task.p, foreign, task.vocab, task.classes))
        self.use(task)

    def _begin(self, config: Config, network: Network) -> None:
        self.config, self.seed, self.network = config, config.seed, network
        real = torch.float64 if config.precision == "fp64" else torch.float32
        self.state: Tensors = {
            "params": network.layout.flat(trainable(network.model)).to(real) * config.init_scale,
            "done": torch.tensor(0),
            "optimizer_start": torch.tensor(0),  # The step after which the optimiser's state began.
            "spike": torch.tensor(-math.inf, dtype=real),  # The greatest loss of a batch since the last record.
            "lr": torch.tensor(config.lr, dtype=real),
            "wd": torch.tensor(config.wd, dtype=real),
            "warmup": torch.tensor(config.warmup),
            "clip": torch.tensor(config.clip or math.inf, dtype=real),
            "stream": torch.tensor(randomness.key(self.seed, "batches")),
        }
        if config.groups:
            self.state |= {f"{key}_scale": value.to(real) for key, value in _scales(config, network.layout).items()}
        self.trained_before = torch.zeros(0, dtype=torch.long)  # Hashes of what its ancestors trained on.
        self.budgets = [events.Budget.of(config)]
        self.dependencies: dict[str, Folder] = {}
        self.memory: defaultdict[str, Tensors] = defaultdict(dict)
        self.probed: dict[str, Probed] = {}
        self.resumed: dict[str, Any] = {}
        self.collect: Callable[[], dict[str, Any]] | None = None
        self.step, self.buffers_change = 0, False
        self.diverged = self.stopped = False  # Only a user's callback or Trainer stops a run.
        self.remember([])

    def use(self, task: Task) -> None:
        self.task = task
        self.state["tokens"], self.state["labels"] = task.padded(self.params.dtype)
        self.state["train_size"] = torch.tensor(task.train_size)

    @cached_property
    def loss(self) -> Loss:
        return Loss(self.config, self.task)

    @property
    def params(self) -> Float[Tensor, " P"]:
        return self.state["params"]

    @property
    def end(self) -> int:
        return events.last_step(self.budgets, self.events)

    @property
    def finished(self) -> bool:
        return self.diverged or self.stopped or self.step >= self.end

    def generator(self, *purpose: object) -> torch.Generator:
        return randomness.generator(self.seed, *purpose)

    def held_between_steps(self) -> dict[str, dict[str, Any]]:
        """What interventions keep beside their state, by their names."""
        return {}

    def hold_between_steps(self, held: dict[str, dict[str, Any]]) -> None:
        pass

    def remember(self, records: list[events.Record]) -> None:
        self.history = records
        self.events = events.of(records, self.config)

    def inherit(self, records: list[events.Record]) -> None:
        """Take stored records as its own. Their forecasts may be another threshold's."""
        self.remember(records)
        self.history = early_warning.renewed(records, self.events)


def _scales(config: Config, layout: Layout) -> Tensors:
    """Of the rate and the decay, for each weight. Where groups overlap, the later one counts."""
    scales = {key: torch.ones(layout.size, dtype=torch.float64) for key in ("lr", "wd")}
    for group in config.groups:
        if group.lr_scale is None and group.wd_scale is None:
            raise UserError(f"The group {group.match} has no effect: give it lr_scale or wd_scale.")
        for name in layout.select([group.match]).blocks:
            for key, scale in ("lr", group.lr_scale), ("wd", group.wd_scale):
                if scale is not None:
                    scales[key][layout.blocks[name].span] = scale
    return scales


def stack(runs: Sequence[Run], key: str, device: torch.device | None = None) -> Tensor:
    """A part of the runs' states, with the rows as its first axis. Where all have one tensor it is not copied."""
    first = runs[0].state[key]
    if all(run.state[key].data_ptr() == first.data_ptr() for run in runs):
        return first.to(device).expand(len(runs), *first.shape)
    return torch.stack([run.state[key] for run in runs]).to(device)
