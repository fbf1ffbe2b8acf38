"""Probes of the measures that the papers of the canon bring."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grokking import randomness
from grokking.backend.kernel import Tensors
from grokking.callbacks.probe import MOST_ENTRIES, RowProbe
from grokking.config import Count
from grokking.errors import UserError
from grokking.measures import circuits, irreps
from grokking.rows import Rows
from grokking.tasks import groups
from grokking.training.meaning import formulas, own_cycle, require_cyclic_order
from grokking.training.run import Run

_MOST_NUMBERS = 250_000_000


def _operand_tables(run: Run, flat: Tensor) -> tuple[Tensor, Tensor]:
    """The embeddings of a and of b, in the weights or in a gradient. Most models have one table for both."""
    first, network, tokens = run.network.embeddings(flat), run.network, run.config.tokens
    if network.embedding is None or not getattr(network.model, "separate_tables", False):
        return first, first
    start = (tokens.index("b") - tokens.index("a")) % len(tokens) * run.task.vocab
    return first, network.embedding.of(flat)[start : start + network.p]


def _require_closed(run: Run, name: str) -> None:
    run.task.pairs(f"probe={name}")
    if run.task.classes != run.task.p:
        raise UserError(f"probe={name} needs answers of the same kind as the operands.")


@torch.enable_grad()
def _gradient(row: Rows, inputs: Tensor, outputs: Tensor) -> Tensor:
    """Of the sum of one output for each input."""
    params = row.params[0].detach().requires_grad_()
    logits = row.network.logits(params, inputs.to(params.device)).reshape(len(inputs), -1)
    return torch.autograd.grad(logits.gather(1, outputs.to(params.device)[:, None]).sum(), params)[0].cpu()


class InverseParticipation(RowProbe):
    """How periodic the weights are: the mean over the columns of both operands' embeddings and of the logit map."""

    def check(self, run: Run) -> None:
        _require_closed(run, self.name)
        require_cyclic_order(run, f"probe={self.name}")
        run.network.embeddings(run.params)
        run.network.logit_map(run.params)

    def measure_row(self, row: Rows) -> Tensors:
        (run,), params = row.runs, row.params[0]
        matrices = *_operand_tables(run, params), row.network.logit_map(params)
        a, b, out = (circuits.inverse_participation(matrix.cpu()[own_cycle(run)]).mean() for matrix in matrices)
        return {"ipr": (a + b + out) / 3, "ipr_logit_map": out}


class Subnetwork(RowProbe):
    """The size of the active subnetwork on the training examples, in the last hidden layer."""

    def check(self, run: Run) -> None:
        if run.task.kind != "classes" or not hasattr(run.network.model, "last_layer"):
            raise UserError(f"probe={self.name} needs model=mlp, and one class for each example.")
        run.network.logit_map(run.params)
        self._layer(run, run.params, 2)

    def measure_row(self, row: Rows) -> Tensors:
        (run,), params = row.runs, row.params[0]
        units, norms, rest = self._layer(run, params, run.task.train_size)
        count = circuits.active_neurons(units, norms, row.network.logit_map(params).cpu(), rest)
        return {"active_neurons": torch.tensor(count)}

    def _layer(self, run: Run, params: Tensor, count: int) -> list[Tensor]:
        run.network.set_mode(False)
        inputs = run.state["tokens"][:count].to(params.device)
        return [part.cpu() for part in run.network.call(params, "last_layer", inputs)]


class KernelAlignment(RowProbe):
    """The centred alignment of the tangent kernel with the targets, on the first test `examples`."""

    held_out_labels = True

    def __init__(self, examples: Count) -> None:
        self.examples = examples

    def check(self, run: Run) -> None:
        if run.task.kind != "real" or run.task.classes != 1:
            raise UserError(f"probe={self.name} needs a task with one real target.")
        if self.examples > (most := _MOST_NUMBERS // len(run.params)) or self.examples < 3:
            raise UserError(f"probe.{self.name}.examples must be from 3 to {most:,}, for a model of this size.")

    def measure_row(self, row: Rows) -> Tensors:
        task = row.runs[0].task
        inputs, targets = (part[task.splits["test"]][: self.examples] for part in (task.tokens, task.labels))
        gradients = torch.stack([_gradient(row, x, torch.tensor([0])) for x in inputs.split(1)])
        return {"kernel_alignment": circuits.kernel_alignment(gradients, targets[:, 0])}


class Pizza(RowProbe):
    """Gradient symmetricity and distance irrelevance, of Zhong et al. (2023), arXiv:2306.17844, section 4.1.

    The first is the mean cosine between a logit's gradients at the two embeddings, on about `examples` random triples
    (a, b, class) with a ≠ b. Pairs that share no operand have their own rows of one gradient, so they go together.
    """

    held_out_labels = True

    def __init__(self, examples: Count) -> None:
        self.examples = examples

    def check(self, run: Run) -> None:
        _require_closed(run, self.name)
        require_cyclic_order(run, f"probe={self.name}")
        run.network.embeddings(run.params)
        adds = len(run.task.operations) == 1 and formulas(run) <= {"a + b", "b + a", f"c{run.task.p}"}
        if not adds or run.network.embedding == run.network.unembedding:
            raise UserError(f"probe={self.name} needs addition, and a read-out that is not the embeddings.")

    def measure_row(self, row: Rows) -> Tensors:
        (run,), params = row.runs, row.params[0]
        task, generator, cosines = run.task, randomness.generator(run.seed, self.name), []
        a, b = task.pairs(self.name).T
        places = torch.full((task.p, task.p), -1).index_put((a, b), torch.arange(len(a)))
        for _ in range(-(-self.examples // (task.p // 2))):
            order = torch.randperm(task.p, generator=generator)
            chosen = places[order[:-1:2], order[1::2]]
            if len(chosen := chosen[chosen >= 0]):
                classes = torch.randint(task.p, chosen.shape, generator=generator)
                first, second = _operand_tables(run, _gradient(row, task.tokens[chosen], classes))
                cosines += F.cosine_similarity(first[a[chosen]], second[b[chosen]], eps=1e-30).tolist()
        right = row.network.logits(params, task.tokens.to(params.device)).cpu().gather(1, task.labels[:, None])[:, 0]
        return {
            "gradient_symmetricity": torch.tensor(cosines).mean(),
            "distance_irrelevance": circuits.distance_irrelevance(right, (a - b) % task.p),
        }


class IrrepEnergy(RowProbe):
    """The logit map's energy in each representation of the task's group, after Chughtai et al. (2023),
    arXiv:2302.03025. Residues are taken as the cyclic group, of their units where they are multiplied.
    """

    def check(self, run: Run) -> None:
        _require_closed(run, self.name)
        run.network.logit_map(run.params)
        if run.config.table or len({self._group(run, name) for name in run.task.operations}) > 1:
            raise UserError(f"probe={self.name} needs residues or one built-in group, such as op=s5.")
        if run.task.p > MOST_ENTRIES:
            raise UserError(f"probe={self.name} needs a group of at most {MOST_ENTRIES:,} elements.")

    def measure_row(self, row: Rows) -> Tensors:
        (run,) = row.runs
        found = _irreps(self._group(run, run.task.operations[0]))
        shares = found.energy(row.network.logit_map(row.params[0]).cpu()[own_cycle(run)].double().numpy())
        columns = {"irreps_spread": found.spread(shares)} | {f"irreps_energy_{i}": s for i, s in enumerate(shares)}
        return {name: torch.tensor(value) for name, value in columns.items()}

    def measure(self, rows: Rows) -> Tensors:
        """Groups of one order share a step, though they have different numbers of representations."""
        found = [self.measure_row(row) for row in rows.each()]
        missing = torch.tensor(np.nan)
        return {name: torch.stack([each.get(name, missing).double() for each in found]) for name in max(found, key=len)}

    def _group(self, run: Run, operation: str) -> groups.Group:
        return (groups.named(operation) or groups.Group("c", len(own_cycle(run)), ""))._replace(word="")


@functools.lru_cache(maxsize=8)
def _irreps(group: groups.Group) -> irreps.Irreps:
    return irreps.irreps(groups.answers(group).reshape(group.order, -1))
