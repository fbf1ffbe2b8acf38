"""Several runs at one step: what a probe is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional.classification import multilabel_stat_scores

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.measures import defect
from grokking.training.evaluator import Evaluator
from grokking.training.network import Network
from grokking.training.run import Run

PROBE_BATCH = 512


@dataclass(frozen=True)
class Rows:
    runs: Sequence[Run]
    step: int
    params: Float[Tensor, "M P"]
    evaluator: Evaluator

    @property
    def network(self) -> Network:
        return self.evaluator.network

    @property
    def weights(self) -> Tensors:
        """Each parameter under its own name, with the rows as its first axis."""
        return self.network.layout.named(self.params)

    def stack(self, key: str) -> Tensor:
        return torch.stack([run.state[key] for run in self.runs]).to(self.params.device)

    def batches(self, purpose: str, count: int, size: int = PROBE_BATCH) -> list[defect.Minibatch]:
        """Batches of training examples, from a stream that belongs to this purpose and step alone."""
        device, tokens, labels = self.params.device, self.stack("tokens"), self.stack("labels")
        streams = torch.tensor([[randomness.key(run.seed, purpose)] for run in self.runs], device=device)
        step = torch.tensor(self.step, device=device)
        index = randomness.indices(streams, step, count * size, self.stack("train_size")[:, None])
        row = torch.arange(len(index), device=device)[:, None]
        return [(tokens[row, part], labels[row, part]) for part in index.chunk(count, dim=1)]

    def pairs(
        self, purpose: str, count: int, size: int = PROBE_BATCH
    ) -> list[tuple[defect.Minibatch, defect.Minibatch]]:
        batches = self.batches(purpose, 2 * count, size)
        return list(zip(batches[::2], batches[1::2], strict=True))

    def commutators(self, purpose: str, count: int, eta: float, size: int = PROBE_BATCH) -> list[defect.Commutator]:
        return defect.exact(self.evaluator.gradient, self.params, self.pairs(purpose, count, size), eta)

    def evaluate(self) -> Tensors:
        """Loss and accuracy on the whole training and test sets, and per operation if there are several."""
        loss, correct = (x.cpu() for x in self.evaluator.score(self.params, *map(self.stack, ("tokens", "labels"))))
        position, operation = torch.arange(loss.shape[1]), torch.full(loss.shape, -1)
        for i, run in enumerate(self.runs):
            operation[i, : len(run.task.operation)] = run.task.operation
        training, names = position < self.stack("train_size").cpu()[:, None], self.runs[0].task.operations
        metrics: Tensors = {}
        by_operation: Tensors = {}
        for split, member in ("train", training), ("test", ~training & (operation >= 0)):
            metrics[f"{split}_loss"] = loss.double().where(member, 0).sum(dim=1) / member.sum(dim=1)
            metrics[f"{split}_acc"] = _accuracy(correct, member)
            if len(names) > 1:
                each = {f"{split}_acc_{n}": _accuracy(correct, member & (operation == i)) for i, n in enumerate(names)}
                by_operation |= each | {f"{split}_acc_worst": torch.stack(list(each.values())).amin(dim=0)}
        return metrics | by_operation


def _accuracy(correct: Tensor, member: Tensor) -> Float[Tensor, " M"]:
    """Each row is a label of its own, so its true positives over its support are its accuracy."""
    counts = multilabel_stat_scores(
        correct.T.long(), member.T.long(), num_labels=len(member), average=None, validate_args=False
    ).reshape(-1, 5)
    return counts[:, 0].double() / counts[:, 4]  # In float32, 19/20 would fall short of 0.95.
