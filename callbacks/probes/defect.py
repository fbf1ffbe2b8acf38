"""Probes of the commutator defect, in its three forms."""

import functools

import torch
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import Probe
from grokking.config import Positive, ProbeBatchSize, Samples
from grokking.measures import defect
from grokking.rows import Rows

STREAM = "defect"  # All forms see the same batches, so they can be compared record by record.


class Defect(Probe):
    """The exact defect, with the norms that it is a ratio of."""

    def __init__(self, samples: Samples, eta: Positive, batch_size: ProbeBatchSize) -> None:
        self.samples, self.eta, self.batch_size = samples, eta, batch_size

    def measure(self, rows: Rows) -> Tensors:
        samples = rows.commutators(STREAM, self.samples, self.eta, self.batch_size)
        columns = defect.summarise(samples, self.eta, rows.network.layout.attention)
        return columns | {"weight_norm": defect.norm(rows.params)}


class LiteralDefect(Defect):
    """The paper's float32 formula, rounding error included."""

    def measure(self, rows: Rows) -> Tensors:
        gradient = functools.partial(rows.evaluator.gradient, form="plain")
        pairs = rows.pairs(STREAM, self.samples, self.batch_size)
        return {"defect_literal": defect.median([defect.literal(gradient, rows.params, *ab, self.eta) for ab in pairs])}


class LimitDefect(Probe):
    """The defect's limit for small steps, in float64."""

    def __init__(self, samples: Samples, batch_size: ProbeBatchSize) -> None:
        self.samples, self.batch_size = samples, batch_size

    def measure(self, rows: Rows) -> Tensors:
        params = (rows.params.cpu() if rows.params.is_mps else rows.params).double()

        def sample(a: defect.Minibatch, b: defect.Minibatch) -> Tensor:
            each = zip(params, zip(*a, strict=True), zip(*b, strict=True), strict=True)
            return torch.stack([defect.limit(rows.evaluator.loss, *row) for row in each])

        pairs = rows.pairs(STREAM, self.samples, self.batch_size)
        return {"defect_limit": defect.median([sample(a, b) for a, b in pairs])}
