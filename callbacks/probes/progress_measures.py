"""Probes of the peers' progress measures."""

import functools
from typing import Literal

import torch
from torch import Tensor

from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import Probe, RowProbe
from grokking.config import Count
from grokking.errors import UserError
from grokking.measures import fourier, progress
from grokking.rows import Rows
from grokking.tasks.task import IGNORED
from grokking.training.meaning import own_basis, require_cyclic_order, require_softmax
from grokking.training.run import Run


class Progress(RowProbe):
    """Nanda et al.'s measures, with the key frequencies of the moment unless `frequencies` fixes them.

    Run afterwards on a stored run, it takes them from the last weights, as the paper does.
    """

    held_out_labels = True

    def __init__(self, basis: Literal["natural", "dlog"] | None, frequencies: list[Count] | None) -> None:
        self.basis, self.frequencies = basis, frequencies

    def check(self, run: Run) -> None:
        run.task.pairs(f"probe={self.name}")
        require_cyclic_order(run, f"probe={self.name}")
        run.network.embeddings(run.params)
        run.network.logit_map(run.params)
        if len(run.task.operations) > 1 or run.task.classes != run.task.p:
            raise UserError(f"probe={self.name} needs one operation whose answers are residues.")
        if max(self.frequencies or [1]) > (most := len(self._waves(run))):
            raise UserError(f"probe.{self.name}.frequencies must be at most {most}.")

    def hindsight(self, last: Rows) -> None:
        self.frequencies = (self._keys(last).nonzero()[:, 0] + 1).tolist()

    def measure_row(self, row: Rows) -> Tensors:
        (run,), params, network = row.runs, row.params[0], row.network
        task, waves, keys = run.task, self._waves(run), self._keys(row)
        logits = network.logits(params, task.tokens.to(params.device))[:, : task.p].cpu()
        loss = functools.partial(run.loss, form="stable")
        restricted, excluded = progress.restricted_and_excluded(logits, task.labels, task.train_size, waves[keys], loss)
        return {
            "key_frequencies": keys.sum(),
            "restricted_loss": restricted,
            "excluded_loss": excluded,
            "gini_embeddings": progress.gini(network.embeddings(params), waves),
            "gini_logit_map": progress.gini(network.logit_map(params)[: task.p], waves),
        } | {f"key_frequency_{i + 1}": mode + 1 for i, mode in enumerate(self._strongest(row, keys))}

    def _waves(self, run: Run) -> Tensor:
        return fourier.waves(self.basis or own_basis(run), run.task.p)

    def _keys(self, row: Rows) -> Tensor:
        waves = self._waves(row.runs[0])
        if self.frequencies:
            return torch.isin(torch.arange(1, len(waves) + 1), torch.tensor(self.frequencies))
        return progress.key_frequencies(self._logit_map(row), waves)

    def _strongest(self, row: Rows, keys: Tensor) -> Tensor:
        """Up to eight key frequencies, strongest first, padded with NaN."""
        order = (fourier.spectrum(self._logit_map(row), self._waves(row.runs[0])) + keys).argsort(descending=True)[:8]
        return order.where(keys[order], torch.nan)

    def _logit_map(self, row: Rows) -> Tensor:
        return row.network.logit_map(row.params[0])[: row.network.p].cpu()


class Collapse(RowProbe):
    """The share of training examples in softmax collapse, in float32."""

    def check(self, run: Run) -> None:
        require_softmax(run, f"probe={self.name}")

    def measure_row(self, row: Rows) -> Tensors:
        task = row.runs[0].task
        logits = row.network.logits(row.params[0], task.tokens[: task.train_size].to(row.params.device))
        counted = logits[task.labels[: task.train_size] != IGNORED]
        return {"softmax_collapse": progress.softmax_collapse(counted)}


class Norms(Probe):
    """Each parameter's norm."""

    def measure(self, rows: Rows) -> Tensors:
        weights = rows.weights.items()
        return {f"norm_{name.replace('.', '_')}": w.reshape(len(w), -1).norm(dim=1) for name, w in weights}
