"""The default task: operations on residues or in groups, tables of examples, and parity, as tokens."""

import functools
import hashlib
import random

import numpy as np
import torch

from grokking import randomness
from grokking.config import Config
from grokking.errors import UserError
from grokking.tasks import formula, groups, splits
from grokking.tasks.tables import Table
from grokking.tasks.task import Task

Parts = dict[str, np.ndarray]  # Each split's rows of (the operands, the answer).


def build_task(config: Config, table: Table | None = None) -> Task:
    """Shuffle each operation's examples with `random.Random(seed)`, and train on the first of those that may train."""
    p, names = config.p, config.operations
    parts = _split_within(config) if config.within else _split(config, table)
    for name, part in zip(names, parts, strict=True):
        if not len(part["train"]) or not len(part["test"]):
            raise UserError(
                f"op={name} with p={p} and {splits.describe(config)} leaves {len(part['train'])} training "
                f"and {len(part['test'])} test pairs; both are needed."
            )
        splits.add_noise(part["train"][:, -1], config, name)
    blocks = [np.insert(part[split], 0, i, axis=1) for split in parts[0] for i, part in enumerate(parts)]
    operation, *operands, labels = torch.from_numpy(np.concatenate(blocks)).T.contiguous()
    marks = [name for name in ("equals", "eos") if name in config.tokens]
    columns = {"a": operands[:1], "b": operands[1:], "op": [p + len(marks) + operation]}
    columns |= {name: [torch.full_like(labels, p + i)] for i, name in enumerate(marks)}
    tokens = torch.stack([column for name in config.tokens for column in columns[name]], dim=1)
    if config.parity:
        tokens = (operands[0][:, None] >> torch.arange(config.parity.bits)) & 1
    possible = len(table.rows) if table else len(labels) if config.parity else p ** len(operands)
    return Task(
        tokens=tokens,
        labels=labels,
        kind="classes",
        splits=splits.slices({split: sum(len(part[split]) for part in parts) for split in parts[0]}),
        operands=torch.stack(operands, dim=1) if len(operands) == 2 and not config.parity else None,
        operation=operation,
        operations=tuple(names),
        p=p,
        vocab=p + len(marks) + len(names) * ("op" in config.tokens),
        classes=len(table.answers) if table else p,
        capacity=possible * len(names),
        symbols=(table and hashlib.sha256(repr(table.answers).encode()).hexdigest()[:16]) or None,
        train_capacity=_train_capacity(config, table, possible) * len(names),
    )


def _train_capacity(config: Config, table: Table | None, possible: int) -> int:
    """The training examples of an operation that is defined everywhere."""
    if config.within:
        return possible
    if table and table.splits:
        return config.train_size or table.splits.count("train")
    if config.split:
        return config.train_size or int(_may_train(config).sum())
    return splits.share(config, possible)


def _may_train(config: Config) -> np.ndarray:
    assert config.split
    return formula.holds(config.split, config.p, formula.arity(config.operations[0]))


def _examples(name: str, config: Config, table: Table | None = None) -> np.ndarray:
    """Rows of (the operands, the answer), with a as the outermost loop."""
    p = config.p
    if config.parity:
        return _parity(config)
    if table:
        number = {symbol: i for i, symbol in enumerate(table.answers)}
        return np.array([[number[symbol] for symbol in row] for row in table.rows])
    if name == formula.RANDOM_LABELS:
        labels = np.random.default_rng(randomness.key(config.split_seed, "labels")).integers(p, size=p * p)
    elif group := groups.named(name):
        labels = groups.answers(group)
    else:
        labels = formula.answers(name, p)
    operands = np.indices([p] * formula.arity(name)).reshape(-1, len(labels))
    keep = (labels >= 0) & (operands.all(axis=0) | (not config.skip_zero))
    return np.stack([*operands, labels], axis=1)[keep]


def _parity(config: Config) -> np.ndarray:
    """Rows of (the bits as one number, 0, answer). No bit string comes twice, so none is in both splits."""
    assert config.parity
    bits, size, count = config.parity.bits, config.parity.size, config.parity.examples
    if count > 2**bits:
        raise UserError(f"parity.examples={count} is more than the {2**bits} strings of {bits} bits.")
    numbers = np.array(random.Random(randomness.key(config.split_seed, "bits")).sample(range(2**bits), count))
    return np.stack([numbers, 0 * numbers, np.bitwise_count(numbers % 2**size) % 2], axis=1)


def _places(rows: np.ndarray, p: int) -> np.ndarray:
    """Where each row's operands come among all that the modulus allows."""
    return np.ravel_multi_index(tuple(rows[:, :-1].T), [p] * (rows.shape[1] - 1))


def _split(config: Config, table: Table | None = None) -> list[Parts]:
    examples = [_examples(name, config, table) for name in config.operations]
    parts = []
    for rows, order in zip(examples, _shuffles(tuple(map(len, examples)), config.split_seed), strict=True):
        rows = rows[order]
        if table and table.splits:
            assigned = np.array(table.splits)[order]
            part = {name: rows[assigned == name] for name in splits.in_order(sorted(set(table.splits)))}
        elif config.split:
            trains = _may_train(config)[_places(rows, config.p)]
            part = {"train": rows[trains], "test": rows[~trains]}
        else:
            count = splits.share(config, len(rows))
            part = {"train": rows[:count], "test": rows[count:]}
        parts.append(part | {"train": part["train"][: splits.kept(config, len(part["train"]))]})
    return parts


@functools.lru_cache(maxsize=8)
def _shuffles(sizes: tuple[int, ...], seed: int) -> list[np.ndarray]:
    source, orders = random.Random(seed), [list(range(size)) for size in sizes]
    for order in orders:
        source.shuffle(order)
    return [np.array(order, dtype=np.int64) for order in orders]


def _split_within(config: Config) -> list[Parts]:
    """Train only on examples that the run at the larger modulus `within.p` trains on as well."""
    assert config.within
    p, parts = config.within.p, []
    for name, larger in zip(config.operations, _split(config.replace(p=p)), strict=True):
        rows = _examples(name, config)
        allowed = np.isin(_places(rows, p), _places(larger["train"], p))
        parts.append({"train": rows[allowed], "test": rows[~allowed]})
    return parts
