import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grokking import randomness
from grokking.errors import UserError
from grokking.tasks import formula
from grokking.tasks.modular import build_task
from helpers import config


def task(*overrides):
    return build_task(config(*overrides))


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
        st.builds("{}({},{})".format, st.sampled_from(["max", "min"]), terms, terms),
        st.builds("({} if {} else {})".format, terms, terms, terms),
        st.builds("({}({}))".format, st.sampled_from(["-", "abs", "not "]), terms),
    )


@given(
    st.recursive(st.sampled_from(["a", "b", "p", "0", "3", "10000000000000000000001"]), _combine, max_leaves=8),
    st.sampled_from([2, 5, 6]),
)
def test_formulas_agree_with_pythons_integers(text, p):
    def python(a, b):
        try:
            return eval(text, {"a": a, "b": b, "p": p}) % p
        except ZeroDivisionError:
            return -1

    assert formula.answers(text, p) == [python(a, b) for a in range(p) for b in range(p)]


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
