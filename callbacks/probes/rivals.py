"""Probes of the early warnings that others have published, and of a cheap stand-in for the defect."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import Probe, RowProbe
from grokking.config import Count, Positive, ProbeBatchSize
from grokking.errors import UserError
from grokking.measures import defect, representations
from grokking.rows import Rows
from grokking.storage import events, first_passage
from grokking.training.run import Run


class FirstPassage(RowProbe):
    """The squared norm V of the weights, its ratio to V at `t_mem`, and with a `critical` V the law's forecast."""

    def __init__(self, kappa: Positive, critical: Positive | None) -> None:
        self.kappa, self.critical = kappa, critical

    def check(self, run: Run) -> None:
        if self.critical is None and self.kappa != 1:
            raise UserError(f"probe.{self.name}.kappa has no effect without probe.{self.name}.critical.")

    def measure_row(self, row: Rows) -> Tensors:
        (run,), now = row.runs, float(defect.norm(row.params[0])) ** 2
        t_mem, start, step = run.events["t_mem"], math.nan, math.nan
        if t_mem is not None and t_mem <= row.step:
            norms = [*events.curve(run.history, "squared_norm"), (row.step, now)]
            step, start = next((t, value) for t, value in norms if t >= t_mem)
        columns = {"squared_norm": now, "norm_ratio": now / start if start else math.nan}
        if self.critical is not None:
            decay = self.kappa * run.config.lr * run.config.wd
            columns["norm_forecast"] = step + first_passage.delay(start, self.critical, decay)
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in columns.items()}


class _OfRepresentations(RowProbe):
    """They are the `post_mlp` site of a model that has one, and else what its last linear layer is given."""

    split: str

    def __init__(self, examples: Count) -> None:
        self.examples = examples

    def check(self, run: Run) -> None:
        if run.task.kind == "sequence":
            raise UserError(f"probe={self.name} needs one answer for each example, and this task has a sequence.")
        if not hasattr(run.network.model, "sites") and _read_out(run) is None:
            model = type(run.network.model).__name__
            raise UserError(f"probe={self.name} needs {model} to end in an nn.Linear, or to have the method `sites`.")
        if not len(self._sample(run)[1]):
            raise UserError(f"probe={self.name} needs {self.split} examples.")

    def _sample(self, run: Run) -> tuple[Tensor, Tensor]:
        """The same examples at every step, evenly spaced, since a split may be sorted."""
        part = run.task.splits[self.split]
        size = part.stop - part.start
        count = min(size, self.examples)
        index = part.start + torch.arange(count) * size // max(count, 1)
        return run.task.tokens[index], run.task.labels[index]

    def _points(self, row: Rows, inputs: Tensor) -> Float[Tensor, "N d"]:
        params, inputs = row.params[0], inputs.to(row.params.device)
        if hasattr(row.network.model, "sites"):
            return row.network.sites(params, inputs)["post_mlp"]
        seen: list[Tensor] = []
        layer = row.network.model.get_submodule(_read_out(row.runs[0]) or "")
        with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
            row.network.logits(params, inputs)
        if not seen or len(seen[-1]) != len(inputs):
            raise UserError(f"probe={self.name} needs the last nn.Linear to be called with the examples first.")
        return seen[-1].flatten(1)


def _read_out(run: Run) -> str | None:
    """The name of the linear layer that gives the logits."""
    network = run.network
    linear = [name for name, module in network.model.named_modules() if isinstance(module, nn.Linear)]
    named = (name for name in linear if network.layout.blocks.get(f"{name}.weight") is network.unembedding)
    return next(named, None) if network.unembedding else next(reversed(linear), None)


class RepresentationEntropy(_OfRepresentations):
    """The normalised spectral entropy of the representations of training examples."""

    split = "train"

    def measure_row(self, row: Rows) -> Tensors:
        points = self._points(row, self._sample(row.runs[0])[0])
        return {"representation_entropy": representations.normalised_entropy(points.cpu())}


class ClassSeparation(_OfRepresentations):
    """Between-class over within-class distance of the representations of test examples."""

    split, held_out_labels = "test", True

    def check(self, run: Run) -> None:
        if run.task.kind == "real":
            raise UserError(f"probe={self.name} needs classes, and this task's targets are real numbers.")
        super().check(run)

    def measure_row(self, row: Rows) -> Tensors:
        inputs, labels = self._sample(row.runs[0])
        return {"class_separation": representations.class_separation(self._points(row, inputs).cpu(), labels.cpu())}


class DefectProxy(Probe):
    """√2·‖H_A g_B‖ / (‖g_A‖·‖g_B‖): the defect's limit, if its two terms were orthogonal and equally long.

    It takes three gradients. The step along g_B has the length `radius`, so float32 keeps it however small g_B is.
    """

    def __init__(self, radius: Positive, batch_size: ProbeBatchSize) -> None:
        self.radius, self.batch_size = radius, batch_size

    def measure(self, rows: Rows) -> Tensors:
        gradient, params, (a, b) = rows.evaluator.gradient, rows.params, rows.batches("defect", 2, self.batch_size)
        g_a, g_b = gradient(params, *a), gradient(params, *b)
        direction = (g_b / defect.norm(g_b)[:, None]).to(params.dtype)
        change = gradient(params - self.radius * direction, *a) - g_a
        return {"defect_proxy": 2**0.5 * defect.norm(change) / (self.radius * defect.norm(g_a))}
