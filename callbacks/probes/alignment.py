"""Alignment of the trajectory with the commutators."""

from typing import ClassVar

import torch

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import Probe
from grokking.config import Count, Node, Positive, Samples
from grokking.errors import UserError
from grokking.measures import defect
from grokking.rows import Rows
from grokking.training.run import Run

_LONGEST = 100  # In evaluation intervals, each of which holds a copy of the weights.


class Alignment(Probe):
    """|cos(Δθ, δ)|, where Δθ always spans the last `span` steps."""

    brief: ClassVar[Node] = {"span": 1, "samples": 2}

    def __init__(self, span: Count, samples: Samples, eta: Positive) -> None:
        self.span, self.samples, self.eta = span, samples, eta

    def check(self, run: Run) -> None:
        interval = run.config.eval_every
        if self.span % interval or self.span > _LONGEST * interval:
            raise UserError(f"probe.{self.name}.span={self.span} must be 1 to {_LONGEST} times eval_every={interval}.")

    def watch(self, rows: Rows) -> None:
        for run, params in zip(rows.runs, rows.params, strict=True):
            memory = run.memory[self.name]
            memory[str(rows.step)] = params.clone()
            for step in [step for step in memory if int(step) < rows.step - self.span]:
                del memory[step]

    def measure(self, rows: Rows) -> Tensors:
        earlier = [run.memory[self.name].get(str(rows.step - self.span)) for run in rows.runs]
        if any(params is None for params in earlier):
            return {}
        moved = rows.params - torch.stack([params.to(rows.params) for params in earlier if params is not None])
        return defect.alignment(moved, rows.commutators("alignment", self.samples, self.eta))
