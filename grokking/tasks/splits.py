"""What the splits of every task share: their names, their order, the size of the training set and its noise."""

import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterable
from fractions import Fraction

import numpy as np

from grokking.config import Config
from grokking.errors import UserError
from grokking.tasks.symbols import MISSING

REQUIRED = ("train", "test")
UNSPLIT = "all"  # Examples that are yet to be divided into training and test.
RESERVED = (UNSPLIT, "metrics", "vocab", "classes")  # Other things that a task may return.
MAX_SPLITS = 16
NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")  # It becomes part of a column's name.
NAME_RULE = "must be up to 32 lower-case letters, digits and underscores, and begin with a letter"


def in_order(names: Iterable[str]) -> list[str]:
    return [*REQUIRED, *(name for name in names if name not in REQUIRED)]


def slices(sizes: dict[str, int]) -> dict[str, slice]:
    edges = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {name: slice(start, stop) for name, (start, stop) in zip(sizes, edges, strict=True)}


def check_names(names: Collection[object]) -> None:
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise UserError(f"the name of the split {name!r} {NAME_RULE}.")
    for name in REQUIRED:
        if name not in names:
            raise UserError(f"it has no split named {name}, only {', '.join(map(str, names)) or 'none'}.")
    if len(names) > MAX_SPLITS:
        raise UserError(f"it has {len(names)} splits; the limit is {MAX_SPLITS}.")


def check_column(cells: list[tuple[int, str]]) -> None:
    """A file's column of splits, with the number of each line. A typo must not become a split of its own."""
    lines: dict[str, list[int]] = {}
    for line, name in cells:
        lines.setdefault(name, []).append(line)
    for name, (line, *others) in lines.items():
        if not NAME.fullmatch(name) or MISSING.fullmatch(name) or name in RESERVED:
            raise UserError(f"line {line} has the split {name!r}. Write train, test, or a name such as ood.")
        if name not in REQUIRED and not others and (near := difflib.get_close_matches(name, REQUIRED, 1)):
            raise UserError(f"line {line} alone has the split {name!r}. Did you mean {near[0]}?")
    check_names(lines)


def describe(config: Config) -> str:
    """The keys that decide what is trained on, for a message."""
    given = [f"{key}={value}" for key in ("split", "train_size") if (value := getattr(config, key))]
    return " and ".join(given) or f"train_frac={config.train_frac}"


def share(config: Config, count: int) -> int:
    """How many of `count` examples that are not yet split are for training."""
    return config.train_size or math.floor(Fraction(str(config.train_frac)) * count)


def kept(config: Config, count: int) -> int:
    """How many of `count` training examples are used."""
    if config.train_size and config.train_size > count:
        raise UserError(f"train_size={config.train_size} is more than the {count:,} examples there are to train on.")
    return config.train_size or count


def add_noise(labels: np.ndarray, config: Config, name: str) -> None:
    """Give a share of the training examples the answers of others, in place. Test answers stay true."""
    from grokking import randomness  # It imports torch, which reading a table does not need.

    if count := math.ceil(Fraction(str(config.label_noise)) * len(labels)):
        rng = np.random.default_rng(randomness.key(config.split_seed, "noise", name))
        labels[rng.permutation(len(labels))[:count]] = rng.choice(labels, count)
