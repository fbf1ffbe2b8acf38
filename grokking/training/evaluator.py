"""The model's passes for measuring: never in reduced precision, and on the task loss alone."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.func import grad
from torchmetrics.functional.classification import multilabel_stat_scores

from grokking import randomness
from grokking.backend.kernel import Kernel, Tensors
from grokking.measures.defect import Minibatch
from grokking.measures.losses import LOSSES, stable
from grokking.training.network import Network
from grokking.training.run import Run, stack


class Evaluator:
    """`functional` is false for a model that `torch.func` cannot differentiate or map over rows."""

    def __init__(self, network: Network, compiled: bool = False, functional: bool = True) -> None:
        self.network, self.functional = network, functional
        self._gradients = {name: Kernel(self._gradient(name), compiled, functional) for name in LOSSES}
        self._scores = Kernel(self._score, compiled, functional)

    def batches(self, runs: Sequence[Run], step: int, purpose: str, count: int, size: int) -> list[Minibatch]:
        """Of training examples, from a stream that belongs to this purpose and step alone. Rows come first."""
        tokens, labels, train_size = (stack(runs, key) for key in ("tokens", "labels", "train_size"))
        streams = train_size.new_tensor([[randomness.key(run.seed, purpose)] for run in runs])
        index = randomness.indices(streams, train_size.new_tensor(step), count * size, train_size[:, None])
        row = torch.arange(len(index), device=index.device)[:, None]
        return [(tokens[row, part], labels[row, part]) for part in index.chunk(count, dim=1)]

    def first_examples(self, run: Run, count: int) -> Minibatch:
        """Of one run's training set, without an axis for rows."""
        return tuple(run.state[key][: min(count, run.task.train_size)] for key in ("tokens", "labels"))

    def loss(self, params: Float[Tensor, " P"], *batch: Tensor, form: str = "stable") -> Float[Tensor, ""]:
        """One run's mean loss on a batch."""
        tokens, labels = (part.to(params.device) for part in batch)
        return LOSSES[form](self.network.logits(params, tokens), labels).mean()

    def gradient(self, params: Float[Tensor, "M P"], *batch: Tensor, form: str = "stable") -> Float[Tensor, "M P"]:
        """The raw gradient of each row's mean loss, in the precision of `params`."""
        parts = {f"part {i}": part for i, part in enumerate(batch)}
        return self._gradients[form]({"params": params} | parts)["gradient"]

    def score(
        self, params: Float[Tensor, "M P"], tokens: Int[Tensor, "M N L"], labels: Int[Tensor, "M N"]
    ) -> tuple[Float[Tensor, "M N"], Tensor]:
        """Each example's loss, and whether it is answered correctly."""
        count = labels.shape[1]
        chunks = -(-count // (1024 if params.device.type == "cpu" else 16384))  # What fits in the cache.
        index = torch.arange(-(-count // chunks) * chunks, device=params.device).clamp(max=count - 1)
        parts = [
            self._scores({"params": params, "tokens": tokens[:, chunk], "labels": labels[:, chunk]})
            for chunk in index.chunk(chunks)
        ]
        loss, correct = (torch.cat([part[name] for part in parts], dim=1)[:, :count] for name in parts[0])
        return loss, correct

    def mean_loss(self, params: Float[Tensor, "M P"], *batch: Tensor) -> Float[Tensor, " M"]:
        return self.score(params, *batch)[0].mean(dim=1)

    def evaluate(self, runs: Sequence[Run], params: Float[Tensor, "M P"]) -> Tensors:
        """Loss and accuracy on the whole training and test sets, and per operation if there are several."""
        tokens, labels = (stack(runs, key).to(params.device) for key in ("tokens", "labels"))
        loss, correct = (x.cpu() for x in self.score(params, tokens, labels))
        position, operation = torch.arange(loss.shape[1]), torch.full(loss.shape, -1)
        for i, run in enumerate(runs):
            operation[i, : len(run.task.operation)] = run.task.operation
        training, names = position < stack(runs, "train_size").cpu()[:, None], runs[0].task.operations
        metrics: Tensors = {}
        by_operation: Tensors = {}
        for split, member in ("train", training), ("test", ~training & (operation >= 0)):
            metrics[f"{split}_loss"] = loss.double().where(member, 0).sum(dim=1) / member.sum(dim=1)
            metrics[f"{split}_acc"] = _accuracy(correct, member)
            if len(names) > 1:
                each = {f"{split}_acc_{n}": _accuracy(correct, member & (operation == i)) for i, n in enumerate(names)}
                by_operation |= each | {f"{split}_acc_worst": torch.stack(list(each.values())).amin(dim=0)}
        return metrics | by_operation

    def _score(self, row: Tensors) -> Tensors:
        logits = self.network.logits(row["params"], row["tokens"])
        return {"loss": stable(logits, row["labels"]), "correct": logits.argmax(dim=1) == row["labels"]}

    def _gradient(self, form: str) -> Callable[[Tensors], Tensors]:
        def gradient(row: Tensors) -> Tensors:
            params, *batch = row.values()
            if self.functional:
                return {"gradient": grad(self.loss)(params, *batch, form=form)}
            with torch.enable_grad():
                params = params.detach().requires_grad_()
                return {"gradient": torch.autograd.grad(self.loss(params, *batch, form=form), params)[0]}

        return gradient


def _accuracy(correct: Tensor, member: Tensor) -> Float[Tensor, " M"]:
    """Each row is a label of its own, so its true positives over its support are its accuracy."""
    counts = multilabel_stat_scores(
        correct.T.long(), member.T.long(), num_labels=len(member), average=None, validate_args=False
    ).reshape(-1, 5)
    return counts[:, 0].double() / counts[:, 4]  # In float32, 19/20 would fall short of 0.95.
