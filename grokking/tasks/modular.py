"""The default task: operations on residues or permutations, tables of examples, and parity, as tokens."""

import functools
import itertools
import math
import random
from fractions import Fraction

import numpy as np
import torch

from grokking import randomness
from grokking.config import Config
from grokking.errors import UserError
from grokking.tasks import formula
from grokking.tasks.tables import Table
from grokking.tasks.task import Task


def build_task(config: Config, table: Table | None = None) -> Task:
    """Shuffle each operation's pairs with `random.Random(seed)`, and train on the first `train_frac`."""
    p, names, fraction = config.p, config.operations, Fraction(str(config.train_frac))
    examples = [_parity(config) if config.parity else _examples(name, config, p, table) for name in names]
    if config.within:
        halves = _split_within(examples, config, fraction)
    else:
        halves = _split(examples, config.split_seed, fraction)
    for name, (train, test) in zip(names, halves, strict=True):
        if not len(train) or not len(test):
            raise UserError(
                f"op={name} with p={p} and train_frac={config.train_frac} leaves {len(train)} training "
                f"and {len(test)} test pairs; both are needed."
            )
        _add_noise(train, config, name)
    parts = [np.insert(half[side], 3, i, axis=1) for side in (0, 1) for i, half in enumerate(halves)]
    a, b, labels, operation = torch.from_numpy(np.concatenate(parts)).T.contiguous()
    sequence, pairs = config.tokens, len(table.rows) if table else p * p
    marks = [name for name in ("equals", "eos") if name in sequence]
    columns = {"a": a, "b": b, "op": p + len(marks) + operation}
    columns |= {name: torch.full_like(a, p + i) for i, name in enumerate(marks)}
    tokens = torch.stack([columns[name] for name in sequence], dim=1)
    if config.parity:
        tokens, pairs = (a[:, None] >> torch.arange(config.parity.bits)) & 1, len(a)
    return Task(
        tokens=tokens,
        labels=labels,
        operands=None if config.parity else torch.stack([a, b], dim=1),
        operation=operation,
        operations=tuple(names),
        train_size=sum(len(train) for train, _ in halves),
        p=p,
        vocab=p + len(marks) + len(names) * ("op" in sequence),
        classes=len(table.answers) if table else p,
        capacity=pairs * len(names),
        train_capacity=(pairs if config.within else math.floor(fraction * pairs)) * len(names),
    )


def _examples(name: str, config: Config, p: int, table: Table | None = None) -> np.ndarray:
    """Rows of (a, b, answer), with a as the outer loop."""
    if table:
        number = {symbol: i for i, symbol in enumerate(table.answers)}
        return np.array([[number[symbol] for symbol in row] for row in table.rows])
    if name == formula.RANDOM_LABELS:
        labels = np.random.default_rng(randomness.key(config.split_seed, "labels")).integers(p, size=p * p)
    elif name in formula.PERMUTATIONS:
        labels = _permutation_table(*formula.PERMUTATIONS[name])
    else:
        labels = np.array(formula.answers(name, p))
    a, b = np.divmod(np.arange(p * p), p)
    keep = (labels >= 0) & ((a * b > 0) | (not config.skip_zero))
    return np.stack([a, b, labels], axis=1)[keep]


@functools.lru_cache(maxsize=4)
def _permutation_table(n: int, kind: str) -> np.ndarray:
    """a·b, a·b·a⁻¹ or a·b·a in S_n, the left factor applied first. Elements are in lexicographic order."""
    elements = np.array(list(itertools.permutations(range(n))))
    a, b = elements.repeat(len(elements), axis=0), np.tile(elements, (len(elements), 1))
    product = np.take_along_axis(b, a, axis=1)
    if kind:
        product = np.take_along_axis(a.argsort(axis=1) if kind == "conj" else a, product, axis=1)
    digits = n ** np.arange(n)[::-1]
    return np.searchsorted(elements @ digits, product @ digits)


def _parity(config: Config) -> np.ndarray:
    """Rows of (the bits as one number, 0, answer). No bit string comes twice, so none is in both splits."""
    assert config.parity
    bits, size, count = config.parity.bits, config.parity.size, config.parity.examples
    if count > 2**bits:
        raise UserError(f"parity.examples={count} is more than the {2**bits} strings of {bits} bits.")
    numbers = np.array(random.Random(randomness.key(config.split_seed, "bits")).sample(range(2**bits), count))
    return np.stack([numbers, 0 * numbers, np.bitwise_count(numbers % 2**size) % 2], axis=1)


def _add_noise(train: np.ndarray, config: Config, name: str) -> None:
    """Give a share of the training examples the answers of others. Test answers stay true."""
    if count := math.ceil(Fraction(str(config.label_noise)) * len(train)):
        rng = np.random.default_rng(randomness.key(config.split_seed, "noise", name))
        train[rng.permutation(len(train))[:count], 2] = rng.choice(train[:, 2], count)


def _split(examples: list[np.ndarray], seed: int, fraction: Fraction) -> list[list[np.ndarray]]:
    orders = _shuffles(tuple(map(len, examples)), seed)
    return [
        np.split(rows[order], [math.floor(fraction * len(rows))]) for rows, order in zip(examples, orders, strict=True)
    ]


@functools.lru_cache(maxsize=8)
def _shuffles(sizes: tuple[int, ...], seed: int) -> list[np.ndarray]:
    source, orders = random.Random(seed), [list(range(size)) for size in sizes]
    for order in orders:
        source.shuffle(order)
    return [np.array(order, dtype=np.int64) for order in orders]


def _split_within(examples: list[np.ndarray], config: Config, fraction: Fraction) -> list[list[np.ndarray]]:
    """Train only on pairs that the run at the larger modulus `within.p` trains on as well."""
    assert config.within
    p = config.within.p
    larger = _split([_examples(name, config, p) for name in config.operations], config.split_seed, fraction)
    halves = []
    for rows, (train, _) in zip(examples, larger, strict=True):
        allowed = np.isin(rows[:, 0] * p + rows[:, 1], train[:, 0] * p + train[:, 1])
        halves.append([rows[allowed], rows[~allowed]])
    return halves
