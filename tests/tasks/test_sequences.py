import itertools

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from grokking.errors import UserError
from grokking.tasks.build import build_task
from helpers import ROOT, config

BASE = config()


def task(name, keys=None, **options):
    node = yaml.safe_load((ROOT / "conf" / "task" / f"{name}.yaml").read_text())["task"]
    return build_task(BASE.replace(task=node | options, **keys or {}))


def rows(task, *splits):
    pairs = (zip(*(part.tolist() for part in task.data()[split]), strict=True) for split in splits)
    return [(tuple(tokens), labels) for tokens, labels in itertools.chain(*pairs)]


def stacks(word, k):
    """The open brackets after each token, or None if the word is not balanced."""
    found, stack = [], []
    for token in word:
        if token >= k and stack[-1:] != [token - k]:
            return None
        stack = [*stack, token] if token < k else stack[:-1]
        found.append(stack)
    return None if stack else found


@pytest.mark.parametrize(("k", "length", "depth"), [(1, 10, 2), (2, 6, 1), (2, 6, 2), (3, 4, 1)])
@pytest.mark.parametrize("predict", ["closer", "depth"])
def test_dyck_can_draw_every_balanced_word_and_no_other(k, length, depth, predict):
    shallow, deep = {}, {}
    for word in itertools.product(range(2 * k), repeat=length):
        if (found := stacks(word, k)) and (most := max(depths := list(map(len, found)))) <= depth + 2:
            closers = [stack[-1] + k if stack else -100 for stack in found]
            (shallow if most <= depth else deep)[word] = closers if predict == "closer" else depths
    options = {"brackets": k, "length": length, "depth": depth, "predict": predict, "deeper": len(deep)}
    dyck = task("dyck", examples=len(shallow), **options)
    assert sorted(rows(dyck, "train", "test")) == sorted(shallow.items())
    assert sorted(rows(dyck, "deeper")) == sorted(deep.items())
    with pytest.raises(UserError, match=f"more than the {len(shallow)} such words"):
        task("dyck", examples=len(shallow) + 1, **options)


@given(st.integers(0, 99), st.integers(0, 2), st.sampled_from([0.5, 1.0, 2.0]))
def test_composition_chains_the_facts_that_it_trains_on(seed, held_out, ratio):
    options = {"entities": 6, "relations": 7, "degree": 5, "held_out": held_out, "ratio": ratio, "test_size": 10}
    found = task("composition", {"seed": seed}, **options)
    train, test, ood = rows(found, "train"), rows(found, "test"), rows(found, "ood") if held_out else []
    facts = {(h, r): labels[1] for (h, r, last), labels in train if last == 13 and labels[::2] == [-100, -100]}
    inferred = [row for row in train if row[0][2] != 13]

    def used(examples):
        for (h, first, second), labels in examples:
            assert labels == [-100, -100, facts[facts[h, first], second]]
            yield from ((h, first), (facts[h, first], second))

    assert not set(used(inferred + test)) & set(used(ood))
    assert (len(facts), len(inferred), len(test), len(ood)) == (30, ratio * 6 * (5 - held_out), 10, 6 * held_out**2)
    assert len(found.tokens.unique(dim=0)) == len(found.tokens)


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("dyck", "1,000 train, 1,000 test, 500 deeper examples, from 16 of 4 tokens to 4 classes at each position"),
        (
            "composition",
            "19,100 train, 1,000 test, 100 ood examples, from 3 of 141 tokens to 100 classes at each position",
        ),
    ],
)
def test_the_seed_changes_the_examples_but_no_size(name, description):
    first, second = (task(name, {"seed": seed}) for seed in (0, 1))
    assert first.describe() == second.describe() == description
    assert not torch.equal(first.tokens, second.tokens)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("dyck", {"length": 7}, "must be even"),
        ("dyck", {"depth": 9}, "more than the 8"),
        ("dyck", {"depth": 8}, "task.deeper=500 is more than the 0"),
        ("dyck", {"examples": 10**6}, "limit"),
        ("composition", {"degree": 41}, "more than task.relations"),
        ("composition", {"held_out": 20}, "less than task.degree"),
        ("composition", {"ratio": 19}, "need 37,100 chains, but there are 36,100"),
        ("composition", {"keys": {"train_size": 100}}, "Set task.ratio"),
    ],
)
def test_impossible_options(name, options, cause):
    with pytest.raises(UserError, match=cause):
        task(name, **options)
