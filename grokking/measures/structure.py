"""Decide whether a task's training examples have a group's structure, and which functions express it."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from grokking import randomness
from grokking.measures import characters
from grokking.measures.characters import Examples, Solutions
from grokking.tasks.task import Task

_MATRIX_SIZES = (2, 3, 4, 5, 6)
_EXAMPLES_PER_SYMBOL = 30  # More only slow the search down.
_MOST_CANDIDATES = 64
_APART = 0.25  # The squared distance at which two answers count as told apart.


@dataclass
class Structure:
    """`fit` is that of the best solution, and `null` that of the same search with the answers shuffled."""

    examples: Examples
    best: Solutions
    fit: float
    null: float
    solutions: list[Solutions] = field(default_factory=list)
    # For a, b and the answer: the symbols that the solutions do not explain, as 0 is for multiplication.
    exceptions: list[Tensor] = field(default_factory=list)

    @property
    def found(self) -> bool:
        return bool(self.solutions)

    def describe(self) -> str:
        fits = f"fit {self.fit:.2f}, against {self.null:.2f} with shuffled answers"
        if not self.found:
            return f"no group structure ({fits})"
        sizes = [(len(s.fits), s.values[0].shape[-1]) for s in self.solutions]
        kinds = " and ".join(f"{n} of size {k}×{k}" if k > 1 else f"{n} of phases" for n, k in sizes)
        return f"group structure ({fits}), with characters: {kinds}"

    def columns(self, *roles: int) -> Float[Tensor, "symbols n"]:
        """Functions of about unit length that span what those roles need, with one for each exception."""
        parts = []
        for role in roles:
            odd = self.exceptions[role]
            for solution in self.solutions:
                functions = solution.columns(role) * ~odd[:, None]
                parts.append(functions / functions.norm(dim=0).max())
            parts.append(torch.eye(len(odd))[:, odd])
        return torch.cat(parts, dim=1)


def discover_structures(task: Task, keep: int, seed: int) -> list[Structure]:
    """One for each operation. Several operations share the `keep` solutions between them."""
    count = len(task.operations)
    return [
        find_structure(
            training_examples(task, i), task.classes, -(-keep // count), randomness.generator(seed, "discover", i)
        )
        for i in range(count)
    ]


def training_examples(task: Task, operation: int = 0) -> Examples:
    """All that the search ever sees."""
    train = slice(task.train_size)
    return torch.stack([*task.pairs("The search for characters")[train].T, task.labels[train]])[
        :, task.operation[train] == operation
    ]


def find_structure(examples: Examples, symbols: int, keep: int, generator: torch.Generator) -> Structure:
    """Look for phases, then for matrices, until the solutions tell all answers apart.

    A solution counts if it closes three quarters of the gap between the null and a perfect fit. Of size k,
    `keep` / k solutions are taken, and more only if they are needed to tell answers apart.
    """
    examples = examples[:, : _EXAMPLES_PER_SYMBOL * symbols]
    shuffled = torch.stack([*examples[:2], examples[2, torch.randperm(examples.shape[1], generator=generator)]])
    answers = examples[2].unique()
    # A representation's dimension divides its group's order, and its square is smaller than that.
    sizes = [1, *(k for k in _MATRIX_SIZES if len(answers) % k == 0 and k * k < len(answers))]
    result, gaps = (
        Structure(examples, Solutions([], torch.zeros(0)), 0, 0),
        torch.zeros(len(answers) * (len(answers) - 1) // 2),
    )
    for size in sizes:
        # Sparse examples leave more local optima, and are cheaper to search.
        starts = 12 if size > 1 else max(32, min(512, 5000 * symbols // examples.shape[1]))
        known = [torch.cat([s.columns(role) for s in result.solutions], 1) for role in range(3) if result.solutions]
        candidates = characters.search(examples, symbols, size, starts, generator, known)
        fit = float(candidates.fits[0])
        if size > 1 and fit < 0.75:
            continue
        null = float(characters.search(shuffled, symbols, size, starts, generator).fits[0])
        good = candidates.fits > max(1 - (1 - null) / 4, fit - 0.02) + 1e-4
        chosen = candidates.take([0])
        if good.any():
            chosen, gaps = _choose(candidates.take(good), gaps, answers, max(1, keep // size))
            result.solutions.append(chosen)
        if size == 1 or good.any():
            result.best, result.fit, result.null = chosen, fit, null
        if (gaps >= _APART).all():
            break
    if result.found:
        result.exceptions = _exceptions(result.solutions[0], examples, symbols)
    return result


def _gaps(solution: Solutions, answers: Tensor) -> Tensor:
    """The squared distance between the values of each pair of answers."""
    return torch.pdist(solution.columns(2)[answers]).square() / solution.values[0].shape[-1]


def _choose(candidates: Solutions, gaps: Tensor, answers: Tensor, keep: int) -> tuple[Solutions, Tensor]:
    """Take the candidates that best pull apart the answers that are still close, and return the new gaps."""
    # Copies of one solution have the same fit and lie side by side, so sample the whole list.
    stride = -(-len(candidates.fits) // _MOST_CANDIDATES)
    candidates = candidates.take(list(range(0, len(candidates.fits), stride)))
    singles = [candidates.take([i]) for i in range(len(candidates.fits))]
    offers, chosen = {i: _gaps(single, answers) for i, single in enumerate(singles)}, list[int]()
    while offers and (len(chosen) < keep or (gaps < _APART).any()):
        best = min(offers, key=lambda i: float((-4 * (gaps + offers[i])).logsumexp(dim=0)))
        widened = gaps + offers[best]
        if len(chosen) >= keep and (widened < _APART).sum() == (gaps < _APART).sum():
            break
        chosen, gaps = [*chosen, best], widened
        span = characters.orthonormal(candidates.take(chosen).columns(2))
        functions = {i: singles[i].columns(2) for i in offers}
        offers = {i: offers[i] for i, new in functions.items() if (span.T @ new).norm() < 0.5 * new.norm()}
    return candidates.take(chosen), gaps


def _exceptions(solution: Solutions, examples: Examples, symbols: int) -> list[Tensor]:
    agreement = characters.agreement(solution.values, examples).mean(dim=1)
    means = (index.bincount(agreement, symbols) / index.bincount(minlength=symbols) for index in examples)
    return [mean < 0.5 for mean in means]
