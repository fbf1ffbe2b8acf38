"""The probes, tasks and options that the canon brings, in toy runs."""

import itertools
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grokking.errors import UserError
from grokking.measures import circuits
from grokking.models.mlp import Mlp
from grokking.models.transformer import Transformer
from grokking.tasks import teachers
from grokking.tasks.digits import digits
from helpers import folder, started, weights

FEATURES = ["p=DEFAULT", "model.width=DEFAULT"]


def test_the_shortcut_of_separate_tables_is_the_model():
    model = Mlp(5, 3, 3, 4, 6, 2, separate=True, operand_position=1).double()
    tokens = torch.cartesian_prod(*[torch.arange(5)] * 3)
    torch.testing.assert_close(model.fast_forward(tokens), model(tokens))
    assert model.tok_emb(tokens)[1, 1].equal(model.tok_emb.weight[0])  # The first operand has the first rows.


@pytest.mark.parametrize("length", [3, 10])
def test_an_attention_rate_stays_causal_and_takes_the_shortcut(length):
    model = Transformer(7, 7, length, 0, 8, 2, 8, 2, attention_rate=0.25).double()
    tokens = torch.arange(2 * length).view(2, -1) % 7
    torch.testing.assert_close(model.fast_forward(tokens), model(tokens))
    pattern = model.blocks[0].attn.pattern(torch.tensor([[0, -torch.inf], [0, 0]]))
    assert pattern.tolist() == [[1, 0], [0.875, 0.875]]


def test_gradient_symmetricity_is_the_mean_over_all_triples(train):
    results = train("setup=pizza", "p=4", "probe=pizza", "probe.pizza.examples=200", "steps=0")
    model, cosines = results.model(results.runs.run.item()), []
    embedded = model.embed(torch.tensor(list(itertools.permutations(range(4), 2)))).detach().requires_grad_()
    for logit in model.readout(model.through_layers(embedded)[:, -1]).sum(dim=0):
        cosines.append(F.cosine_similarity(*torch.autograd.grad(logit, embedded, retain_graph=True)[0].unbind(1)))
    assert results.runs.gradient_symmetricity.item() == pytest.approx(float(torch.cat(cosines).mean()), abs=0.03)


def test_the_probes_read_each_operands_own_table(train):
    """The two rows are summed, so their gradients are equal."""
    options = ["setup=gromov", "model.width=DEFAULT", "tokens=[eos,a,op,b]", "steps=0", "probe=[ipr,pizza]"]
    results = train(*options)
    stored = folder(results).read("weights")
    parts = stored["body.0.weight"][:13], stored["body.0.weight"][30:43], stored["head.weight"]
    assert results.runs.ipr.item() == pytest.approx(np.mean([circuits.inverse_participation(w).mean() for w in parts]))
    assert results.runs.gradient_symmetricity.item() == pytest.approx(1)


def test_products_are_measured_in_the_order_of_the_discrete_logarithm(train):
    options = ["setup=gromov", "model.width=DEFAULT", "op=mul,a*b", "skip_zero=true", "probe=[ipr,irreps,progress]"]
    results = train(*options, "steps=0")
    units = folder(results, "op == 'mul'").read("weights")["head.weight"][[pow(2, n, 13) for n in range(12)]]
    power = torch.fft.fft(units.double(), dim=0).abs().square().sum(dim=1)
    named, written = results.metrics.drop(columns=["run", "op"], errors="ignore").select_dtypes("number").to_numpy()
    np.testing.assert_equal(named, written)
    assert results.runs.ipr_logit_map[0] == pytest.approx(float(circuits.inverse_participation(units).mean()))
    assert results.runs.irreps_energy_1[0] == pytest.approx(float(power[6] / power.sum()))


def test_kernel_alignment_is_that_of_the_papers_kernel(train):
    sizes = [
        "task.features=6",
        "task.examples=9",
        "task.test_size=12",
        "model.curvature=0.5",
        "probe.kernel.examples=10",
    ]
    results = train("setup=lazy_to_rich", *FEATURES, *sizes, "probe=kernel", "steps=0")
    (run,) = results.runs.run
    x, y = (part[:10].double() for part in results.data(run)["test"])
    slopes = 1 + 0.5 * x @ results.model(run).body[0].weight.detach().double().T
    centring = torch.eye(10).double() - 0.1
    kernel, y = centring @ (x @ x.T * (slopes @ slopes.T)) @ centring, centring @ y[:, 0]
    assert results.runs.kernel_alignment.item() == pytest.approx(
        float(y @ kernel @ y / kernel.norm() / (y @ y)), rel=1e-4
    )


def test_groups_of_one_order_each_get_their_own_representations(train):
    runs = train("setup=group", "p=DEFAULT", "op=c6,s3", "probe=irreps", "steps=0").runs.set_index("op")
    shares = runs.filter(like="irreps_energy")
    assert shares.notna().sum(axis=1).to_dict() == {"c6": 4, "s3": 3} and np.allclose(shares.sum(axis=1), 1)


def test_more_data_gives_its_weights_and_keeps_its_examples_out_of_the_test(train):
    first = ["curriculum.more_data.train_size=100", "curriculum.more_data.steps=4", "curriculum.more_data.wd=1"]
    results = train("curriculum=more_data", *first, "train_size=30", "wd=1,2", "steps=0", "model=mlp")
    parent, child = results.runs.query("train_size == 100"), results.runs.query("wd == 2")
    assert len(results.runs) == 3 and weights(results, "wd == 2").equal(weights(results, "train_size == 100"))
    theirs, ours = (results.data(runs.run.item()) for runs in (parent, child))
    assert ours["train"][0].equal(theirs["train"][0][:30]) and ours["test"][0].equal(theirs["test"][0])
    assert child.test_loss.item() == pytest.approx(parent.test_loss.item())


def test_the_progress_analysis_has_the_last_key_frequencies(train):
    results = train("setup=nanda", "probe=[trajectory,progress]", "analysis=progress", "lr=0.1", "probe_every=10")
    table = results.table("probe_progress")
    assert set(table.key_frequencies) == {results.runs.key_frequencies.item()} and len(table) == 3


def test_the_teachers_give_what_their_papers_describe():
    x, y = teachers.sparse_parity(0, 9, 3, 50, 5)["train"]
    assert set(x.ravel()) == {-1, 1} and (y == (x[:, 0] * x[:, 1] * x[:, 2] == 1)).all()
    x, y = teachers.linear_teacher(0, 400, 4000, 5)["train"]
    assert (x.var(), y.var()) == pytest.approx((1, 1 / 2), rel=0.2)
    x, y = teachers.quadratic_teacher(0, 400, 4000, 5)["train"]
    assert (400 * x.var(), y.mean(), y.var()) == pytest.approx((1, 1 / 2, 1 / 2), rel=0.3)
    few, many = (teachers.mlp_teacher(0, 5, 100, 5, count, 7) for count in (3, 9))
    assert (few["test"][1] == many["test"][1]).all() and few["test"][1].shape == (7, 5)


def test_shuffled_real_targets_are_other_examples_own():
    true, noisy = (started("setup=teacher_student", f"label_noise={share}").task.data() for share in (0, 1))
    assert torch.isin(noisy["train"][1], true["train"][1]).all() and noisy["test"][1].equal(true["test"][1])
    assert (noisy["train"][1] != true["train"][1]).all(dim=1).sum() > 90


def test_the_tolerance_is_of_each_output_or_of_their_root_mean_square():
    errors = torch.tensor([[0.07, 0, 0, 0, 0], [0.071, 0, 0, 0, 0], [0.03] * 5])
    losses = [started("setup=teacher_student", f"tolerance_norm={norm}").loss for norm in ("rms", "max")]
    assert [loss.is_right(errors, 0 * errors).tolist() for loss in losses] == [
        [True, False, True],
        [False, False, True],
    ]


def test_the_digits_come_from_mlxtend_or_say_how_to_get_it(monkeypatch):
    data = types.SimpleNamespace(mnist_data=lambda: (np.array([[0.0, 255]]), np.array([3])))
    monkeypatch.setitem(sys.modules, "mlxtend.data", data)
    assert [part.tolist() for part in digits()] == [[[0, 1]], [3]]
    monkeypatch.setitem(sys.modules, "mlxtend.data", None)
    with pytest.raises(UserError, match="pip install mlxtend"):
        digits()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("probe=subnetwork", "needs model=mlp"),
        ("probe=kernel", "one real target"),
        ("probe=ipr op=s3 p=DEFAULT", "no cyclic order"),
        ("probe=pizza op=sub", "needs addition"),
        ("curriculum=more_data", "In the run that curriculum.more_data needs first: train_size"),
        ("tolerance_norm=rms", "no effect"),
        ("model=mlp model.head=binary", "two classes"),
        ("model=mlp model.init=fan_in model.init_std=1", "no effect"),
        ("curriculum=more_data curriculum.more_data.train_size=50", "over this run's 84"),
    ],
)
def test_what_has_no_meaning_is_refused(train, overrides, cause):
    with pytest.raises(UserError, match=cause):
        train(*overrides.split())
