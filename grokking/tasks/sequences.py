"""Tasks for a causal model that is read at every position: Dyck languages, and two-hop composition of facts."""

import random
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from grokking import randomness
from grokking.config import Count, Positive, StepNumber, Whole
from grokking.config.values import MAX_P
from grokking.errors import UserError
from grokking.tasks.task import IGNORED

MAX_TOKENS, MAX_CHAINS = 5_000_000, 5_000_000
_Size = Annotated[Whole, Field(ge=1, le=MAX_P)]
_Length = Annotated[Whole, Field(ge=2, le=512)]


def dyck(
    seed: int,
    brackets: _Size = 2,
    length: _Length = 16,
    depth: Count = 4,
    examples: Count = 2000,
    deeper: StepNumber = 500,
    predict: Literal["closer", "depth"] = "closer",
) -> dict[str, Any]:
    """Balanced words of k kinds of `brackets`, nested at most `depth` deep: Dyck-(k, m) of Yao et al. (2021),
    arXiv:2105.11115. Token i opens a bracket, and k + i closes it.

    They model the language; here each position has one right answer. It is the `closer` of the innermost open bracket,
    wherever there is one, or the `depth` after that token. The words are distinct, uniform and of one length.
    The split `deeper` has words that nest one or two levels deeper than any other.
    """
    if length % 2:
        raise UserError(f"task.length={length} must be even, as every bracket is closed.")
    if depth > length // 2:
        raise UserError(f"task.depth={depth} is more than the {length // 2} that a word of {length} tokens can reach.")
    if (examples + deeper) * length > MAX_TOKENS:
        raise UserError(f"task=dyck would have {(examples + deeper) * length:,} tokens; the limit is {MAX_TOKENS:,}.")
    deepest = min(depth + 2, length // 2) if deeper else depth
    task: dict[str, Any] = {"vocab": 2 * brackets, "classes": 2 * brackets if predict == "closer" else deepest + 1}
    for split, key, count, low, high in (
        ("all", "examples", examples, 1, depth),
        ("deeper", "deeper", deeper, depth + 1, deepest),
    ):
        words = _Words(brackets, length, low, high)
        if count > words.count:
            raise UserError(f"task.{key}={count} is more than the {words.count:,} such words that there are.")
        if count:
            source, ranks = random.Random(randomness.key(seed, "dyck", split)), dict[int, None]()
            while len(ranks) < count:
                ranks[source.randrange(words.count)] = None
            tokens, closers, depths = np.array([words.at(rank) for rank in ranks]).transpose(2, 0, 1)
            task[split] = tokens, closers if predict == "closer" else depths
    return task


class _Words:
    """The balanced words whose greatest depth is from `low` to `high`, numbered from 0."""

    def __init__(self, brackets: int, length: int, low: int, high: int) -> None:
        self.brackets, self.length, self.low = brackets, length, low
        # The ways to end a word, by the tokens left, the depth, and whether it has been `low` deep.
        self.ways: dict[tuple[int, int, bool], int] = {(0, 0, True): 1}
        for left in range(1, length + 1):
            for depth in range(high + 1):
                for reached in (False, True):
                    closing = self.ways.get((left - 1, depth - 1, reached), 0)
                    self.ways[left, depth, reached] = brackets * self._opening(left, depth, reached) + closing
        self.count = self.ways[length, 0, False]

    def _opening(self, left: int, depth: int, reached: bool) -> int:
        return self.ways.get((left - 1, depth + 1, reached or depth + 1 >= self.low), 0)

    def at(self, rank: int) -> list[tuple[int, int, int]]:
        """Each token, with the closer that is due after it and the depth."""
        word, due, reached = [], [IGNORED], False
        for left in range(self.length, 0, -1):
            each = self._opening(left, len(due) - 1, reached)
            if rank < self.brackets * each:
                token, rank = divmod(rank, each)
                due.append(self.brackets + token)
                reached |= len(due) > self.low
            else:
                token, rank = due.pop(), rank - self.brackets * each
            word.append((token, due[-1], len(due) - 1))
        return word


def composition(
    seed: int,
    entities: Annotated[Whole, Field(ge=2, le=MAX_P)] = 100,
    relations: _Size = 40,
    degree: _Size = 20,
    held_out: StepNumber = 1,
    ratio: Positive = 9.0,
    test_size: Count = 1000,
) -> dict[str, Any]:
    """Two-hop composition, after Wang et al. (2024), arXiv:2405.15071, and their `composition.ipynb`.

    Each entity has `degree` of the relations, each to a random entity. Training has all these atomic facts, (h, r) → t,
    and `ratio` chains (h, r₁, r₂) → t for each fact that may be chained. `test` has other chains of such facts, and
    `ood` the chains of two facts that are `held_out` of all others. They hold out 5% of the facts at random; here it
    is the same number for each entity, so that no size depends on the seed.
    """
    if degree > relations:
        raise UserError(f"task.degree={degree} is more than task.relations={relations}.")
    if held_out >= degree:
        raise UserError(f"task.held_out={held_out} must be less than task.degree={degree}.")
    if entities * degree**2 > MAX_CHAINS:
        raise UserError(f"task=composition would have {entities * degree**2:,} chains; the limit is {MAX_CHAINS:,}.")
    usable = degree - held_out
    trained, available = round(ratio * entities * usable), entities * usable**2
    if trained + test_size > available:
        raise UserError(
            f"task.ratio={ratio:g} and task.test_size={test_size} need {trained + test_size:,} chains, "
            f"but there are {available:,}. Lower them, or raise task.degree."
        )
    rng = np.random.default_rng(randomness.key(seed, "composition"))
    relation = entities + rng.permuted(np.tile(np.arange(relations), (entities, 1)), axis=1)[:, :degree]
    tail = rng.integers(entities, size=(entities, degree))
    padding = entities + relations

    def chains(first: int, count: int) -> np.ndarray:
        """Rows of (h, r₁, r₂) and their labels, over `count` of each entity's facts."""
        head, i, j = np.indices([entities, count, count]).reshape(3, -1) + np.array([[0], [first], [first]])
        bridge, ignored = tail[head, i], np.full_like(head, IGNORED)
        return np.stack([head, relation[head, i], relation[bridge, j], ignored, ignored, tail[bridge, j]], axis=1)

    heads = np.arange(entities)[:, None]
    atomic = np.stack(np.broadcast_arrays(heads, relation, padding, IGNORED, tail, IGNORED), axis=2).reshape(-1, 6)
    inferred = rng.permutation(chains(0, usable))
    rows = {"train": rng.permutation(np.concatenate([atomic, inferred[test_size : test_size + trained]]))}
    rows |= {"test": inferred[:test_size]} | ({"ood": chains(usable, held_out)} if held_out else {})
    return {name: np.hsplit(part, 2) for name, part in rows.items()} | {"vocab": padding + 1, "classes": entities}
