import itertools
import random

import pytest
import torch
from hypothesis import given
from hypothesis import settings as more
from hypothesis import strategies as st

from grokking import randomness
from grokking.errors import UserError
from grokking.tasks import formula
from grokking.tasks.build import build_task, unused
from grokking.tasks.keys import validate
from grokking.tasks.tables import parse_table
from grokking.tasks.task import row_hashes, without_trained
from helpers import config


def task(*overrides):
    return build_task(config(*overrides))


BASE = config("p=7").model_dump()


def settings(**keys):
    return validate(BASE | keys)


def examples(task, split):
    inputs, labels = task.data()[split]
    return [(*row, label) for row, label in zip(inputs.tolist(), labels.tolist(), strict=True)]


def table(task):
    return {tuple(pair): label for pair, label in zip(task.operands.tolist(), task.labels.tolist(), strict=True)}


@pytest.mark.parametrize(
    ("seed", "first", "test"),
    [
        (42, [[73, 93], [15, 74]], [67, 19]),
        (137, [[46, 37], [20, 44]], [52, 39]),
        (2024, [[28, 82], [21, 35]], [93, 66]),
    ],
)
def test_golden_split(seed, first, test):
    add = task(f"seed={seed}")
    assert (add.tokens[:2].tolist(), add.tokens[add.train_size].tolist(), add.train_size) == (first, test, 4704)


def test_only_the_geometry_papers_mul_drops_zero():
    mul = task("op=mul")
    assert (mul.tokens[0].tolist(), mul.train_size, len(mul.labels)) == ([96, 29], 4608, 96**2)
    assert len(task("op=mul", "setup=fourier").labels) == 59**2
    assert len(task("op=div").labels) == 97 * 96


def test_seed_zero_is_a_seed_and_the_data_seed_is_its_own():
    assert not torch.equal(task("seed=0").tokens, task().tokens)
    assert torch.equal(task("seed=1", "data_seed=0").tokens, task("seed=0").tokens)


def test_train_frac_is_exact():
    assert task("p=10", "train_frac=0.29").train_size == 29  # In floats, 0.29 * 100 is 28.999….


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("A^2 + A*B", lambda a, b: a * a + a * b),
        ("a**(b**b)", lambda a, b: pow(a, b**b, 11)),
        ("a**-1+b", lambda a, b: pow(a, -1, 11) + b if a else None),
        ("a if a+b>=p else max(a,b,3)", lambda a, b: a if a + b >= 11 else max(a, b, 3)),
        ("mix1", lambda a, b: a * pow(b, -1, 11) if b % 2 else a - b),
        ("even-addition_odd-subtraction", lambda a, b: a - b if a % 2 else a + b),
        ("greater", lambda a, b: a > b),
        ("a%b", lambda a, b: a % b if b else None),
    ],
)
def test_formulas(op, expected):
    values = {pair: expected(*pair) for pair in itertools.product(range(11), repeat=2)}
    assert table(task(f"op={op}", "p=11")) == {pair: value % 11 for pair, value in values.items() if value is not None}


def _combine(terms):
    operators = st.sampled_from(["+", "-", "*", "//", "%", "&", "|", "<", ">=", "==", " and ", " or "])
    return st.one_of(
        st.builds("({}{}{})".format, terms, operators, terms),
        st.builds("({}**{})".format, terms, st.sampled_from(["0", "2", "7", "a", "b"])),
        st.builds("({}<{}<={})".format, terms, terms, terms),
        st.builds("{}({},{})".format, st.sampled_from(["max", "min"]), terms, terms),
        st.builds("({} if {} else {})".format, terms, terms, terms),
        st.builds("({}({}))".format, st.sampled_from(["-", "abs", "not "]), terms),
    )


@given(
    st.recursive(
        st.sampled_from(["a", "b", "c", "p", "0", "3", "3037000500", f"{2**62 - 1}", f"{2**63}", f"{10**22 + 1}"]),
        _combine,
        max_leaves=8,
    ),
    st.sampled_from([2, 5, 6]),
)
@more(max_examples=300)
def test_formulas_agree_with_pythons_integers(text, p):
    def python(operands):
        try:
            return eval(text, dict(zip("abc", operands, strict=False)) | {"p": p})
        except ZeroDivisionError:
            return None

    count = 3 if "c" in text else 2
    values = list(map(python, itertools.product(range(p), repeat=count)))
    assert formula.answers(text, p).tolist() == [-1 if value is None else value % p for value in values]
    assert formula.holds(text, p, count).tolist() == list(map(bool, values))


def test_a_large_formula_is_exact_in_every_chunk():
    found = formula.answers("(a^9*b^7+10^30)//(a+b) + a/b", 131).reshape(131, 131)
    for a, b in itertools.product(range(131), repeat=2):
        assert found[a, b] == (((a**9 * b**7 + 10**30) // (a + b) + a * pow(b, -1, 131)) % 131 if b else -1)


@given(st.text("abp()+-*/^,.<=[]'#_ 019\n\0éifels", max_size=12))
def test_any_text_is_a_formula_or_a_clear_error(text):
    try:
        assert len(formula.answers(text, 3)) == 9
    except UserError as error:
        assert "op" in str(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("a.real", "not allowed"),
        ("a*0.5", "whole numbers"),
        ("ab+1", "write products with"),
        ("-" * 200 + "a", "nested"),
        ("a+" * 600 + "b", "limit"),
        ("a**b**b**b", "bits"),
    ],
)
def test_formulas_that_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        formula.answers(text, 97)


def test_permutations():
    elements = list(itertools.permutations(range(4)))
    product, conjugate, aba = (table(task(f"op=s4{kind}")) for kind in ("", "conj", "aba"))
    for (a, b), c in product.items():
        assert elements[c] == tuple(elements[b][i] for i in elements[a])
        assert product[conjugate[a, b], a] == c
        assert aba[a, b] == product[c, a]


@pytest.mark.parametrize("name", ["c2", "c6", "d3", "d4", "d7", "a3", "a4", "a5"])
def test_groups_compose_the_maps_that_they_stand_for(name):
    n = int(name[1:])
    if name[0] == "a":
        maps = [
            m for m in itertools.permutations(range(n)) if sum(x > y for x, y in itertools.combinations(m, 2)) % 2 == 0
        ]
    else:
        maps = [
            tuple((k + sign * x) % n for x in range(n)) for sign in (1, -1)[: 1 + (name[0] == "d")] for k in range(n)
        ]
    product, conjugate, aba = (table(build_task(settings(op=name + word))) for word in ("", "conj", "aba"))
    assert len(product) == len(maps) ** 2
    for (a, b), c in product.items():
        assert maps[c] == tuple(maps[b][x] for x in maps[a])
        assert (product[conjugate[a, b], a], aba[a, b]) == (c, product[c, a])


@given(
    st.sampled_from(["a*b+1", "a//b", "a+b*c", "a*d-b%c"]),
    st.sampled_from([None, "a<b", "a%b==1", "a+b>=p"]),
    st.sampled_from([None, 1, 3]),
    st.booleans(),
    st.integers(0, 5),
)
def test_the_splits_are_those_of_one_shuffled_list(op, split, train_size, skip_zero, seed):
    def value(text, operands):
        try:
            return eval(text, dict(zip("abcd", operands, strict=False)) | {"p": 5})
        except ZeroDivisionError:
            return None

    grid = itertools.product(range(skip_zero, 5), repeat=4 if "d" in op else 3 if "c" in op else 2)
    rows = [(*operands, value(op, operands) % 5) for operands in grid if value(op, operands) is not None]
    random.Random(seed).shuffle(rows)
    if split:
        train = [row for row in rows if value(split, row)][:train_size]
        test = [row for row in rows if not value(split, row)]
    else:
        train, test = rows[: train_size or len(rows) // 2], rows[train_size or len(rows) // 2 :]
    found = build_task(settings(op=op, p=5, split=split, train_size=train_size, skip_zero=skip_zero, seed=seed))
    assert (examples(found, "train"), examples(found, "test")) == (train, test)
    assert found.train_size <= found.train_capacity and len(found.labels) <= found.capacity


def test_further_operands_follow_b():
    found = build_task(settings(op="a+2*b+3*c", p=23, tokens=["a", "op", "b", "equals"]))
    a, operator, b, c, equals = found.tokens.T
    assert torch.equal(found.labels, (a + 2 * b + 3 * c) % 23)
    assert (set(operator.tolist()), set(equals.tolist()), found.capacity, found.operands) == ({24}, {23}, 23**3, None)


def test_a_table_gives_its_own_splits():
    def split(a, b):
        return "ood" if a == b else "train" if a < b else "test"

    rows = [(a, b, (a + b) % 5) for a in range(5) for b in range(5)]
    given = parse_table("a,b,answer,split\n" + "".join(f"{a},{b},{c},{split(a, b)}\n" for a, b, c in rows))
    keys = settings(table="t.csv", p=5)
    found, fewer = build_task(keys, given), build_task(keys.replace(train_size=4), given)
    assert list(found.splits) == ["train", "test", "ood"] and "train_frac" in unused(keys, given)
    for name in found.splits:
        assert sorted(examples(found, name)) == [row for row in rows if split(*row[:2]) == name]
        assert examples(fewer, name) == examples(found, name)[: 4 if name == "train" else None]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"op": "a+b+c", "p": 159}, "p=158 at most"),
        ({"op": "a+b+c+d", "p": 97}, "p=44 at most"),
        ({"op": ["a+b", "a+c"], "tokens": ["a", "op", "b"]}, "different numbers of operands"),
        ({"op": "a7"}, "from a3 to a6"),
        ({"op": "d1001"}, "from d2 to d1000"),
        ({"split": "a<c"}, "operand that op=add does not have"),
        ({"split": "a<x"}, "split=a<x: unknown name x"),
        ({"split": "a>=0"}, "49 training and 0 test"),
        ({"split": "a<b", "table": "t.csv"}, "column split"),
        ({"split": "a<b", "train_size": 22}, "more than the 21"),
        ({"train_size": 49}, "train_size=49 leaves 49 training and 0 test"),
        ({"train_size": 50}, "more than the 49"),
        ({"split": "a<b", "task": {"_target_": "x"}}, "split belongs to the default task"),
    ],
)
def test_keys_that_are_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        build_task(settings(**keys))


def test_a_split_has_one_spelling():
    assert settings(split="(A <b^2)").split == settings(split="a<b**2").split


def test_a_branch_is_never_tested_on_what_its_parent_trained_on():
    parent = build_task(settings(train_size=30))
    for keys in {"train_size": 10}, {"train_size": 10, "seed": 1}, {"split": "a<b"}:
        branch = build_task(settings(**keys))
        found = without_trained(branch, parent.train_hashes)
        assert examples(found, "train") == examples(branch, "train")
        assert examples(found, "test") == [
            row for row in examples(branch, "test") if row not in examples(parent, "train")
        ]
        assert torch.equal(found.operands, found.tokens) and len(found.operation) == len(found.labels)
    assert without_trained(parent, parent.train_hashes) is parent
    with pytest.raises(UserError, match="every example of the split test"):
        without_trained(parent, row_hashes(parent.tokens))


def test_parity():
    parity = task("setup=parity")
    assert torch.equal(parity.labels, parity.tokens[:, :3].sum(1) % 2)
    assert parity.tokens.unique(dim=0).shape == (2000, 40)


def test_label_noise_touches_training_answers_only():
    clean, noisy = task(), task("label_noise=0.2")
    changed = clean.labels != noisy.labels
    assert changed[:4704].float().mean() == pytest.approx(0.2, abs=0.01)
    assert not changed[4704:].any()


def test_random_labels_have_no_structure():
    random = task("op=random_labels")
    assert (random.labels == random.operands.sum(1) % 97).float().mean() < 0.02
    assert len(random.labels.unique()) == 97


def test_each_operation_has_its_own_token_and_split():
    both = task("setup=multi_op")
    assert both.tokens[:, 1].unique().tolist() == [60, 61]
    assert both.operation[: both.train_size].bincount().tolist() == [1044, 1044]
    assert not torch.equal(both.operands[:1044], both.operands[1044:2088])


def test_the_counter_based_generator_is_uniform_and_independent():
    stream = torch.tensor(randomness.key(0, "batches"))
    draws = torch.stack([randomness.indices(stream, torch.tensor(t), 512, torch.tensor(10)) for t in range(200)])
    for earlier, later in (draws[:-1], draws[1:]), (draws[:, :-1], draws[:, 1:]):
        counts = (10 * earlier + later).flatten().bincount().float()
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 150  # χ² with 99 degrees of freedom.
    noise = randomness.normal(stream, torch.tensor(1), 100_000)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.01)
