"""The models against their shortcuts and stock PyTorch, and the published golden values."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grokking.measures import defect, losses
from grokking.models.encoder import Encoder
from grokking.rows import Rows
from grokking.training.evaluator import Evaluator
from grokking.training.network import Network
from helpers import merged, started
from stock_models import PLAIN


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("setup", PLAIN)
def test_definition_equals_its_shortcut_and_stock_pytorch(setup, layers):
    run = started(*merged(f"setup={setup}", f"model.layers={layers}"))
    model, tokens = run.network.model.double(), run.task.tokens
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.3 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(weight.numel()))

    def with_gradients(logits):
        return logits, torch.autograd.grad(logits.sin().sum(), list(model.parameters()))

    defined = with_gradients(model(tokens))
    torch.testing.assert_close(with_gradients(model.fast_forward(tokens)), defined)
    torch.testing.assert_close(with_gradients(PLAIN[setup](model, tokens)), defined)
    torch.testing.assert_close(model.readout(model.sites(tokens)["post_mlp"]), defined[0])


@pytest.mark.parametrize("name", ["encoder", "transformer", "benchmark", "power", "mlp"])
@torch.no_grad()
def test_ablating_any_submodule_by_a_hook_has_an_effect(name):
    run = started(*merged(f"model={name}", "model.layers=2"))
    model, tokens = run.network.model.eval(), run.task.tokens
    whole = model(tokens)
    for path, module in model.named_modules():
        with module.register_forward_hook(lambda _module, _inputs, output: torch.zeros_like(output)):
            assert not torch.allclose(model(tokens), whole), path


def test_only_the_class_that_defines_a_shortcut_takes_it():
    class Doubled(Encoder):
        def forward(self, tokens):
            return 2 * super().forward(tokens)

    run = started(*merged())
    model, tokens = run.network.model, run.task.tokens
    assert torch.equal(run.network.logits(run.params, tokens), model.fast_forward(tokens))
    doubled = Network(Doubled(13, 13, 2, width=8, heads=4, hidden=16, layers=2), run.task.p)
    assert torch.equal(doubled.logits(run.params, tokens), 2 * model(tokens))


def test_power_keeps_the_order_of_its_stored_weights():
    names = [name for name in started(*merged("setup=power")).network.layout.blocks if "0.attn" in name]
    assert names == [f"layers.0.attn.W_{kind}" for kind in "KOQV"]


@pytest.mark.parametrize(
    ("seed", "norm", "loss", "correct", "exact", "literal"),
    [
        (42, 117.623, 4.74013, (57, 48), 0.21647, 2.42875),
        (137, 118.065, 4.73679, (59, 50), 0.23129, 2.42112),
        (2024, 115.921, 4.73542, (50, 54), 0.22225, 2.34342),
    ],
)
def test_golden_values_at_step_zero(seed, norm, loss, correct, exact, literal):
    """From the geometry paper's saved results, and from an independent implementation of its protocol."""
    run = started(f"seed={seed}")
    rows = Rows([run], 0, run.params[None], Evaluator(run.network, run.loss))
    scores, gradient = rows.evaluate(), rows.evaluator.gradient
    assert float(run.params.double().norm()) == pytest.approx(norm, abs=0.01)
    assert float(scores["train_loss"]) == pytest.approx(loss, abs=1e-4)
    assert (round(float(scores["train_acc"]) * 4704), round(float(scores["test_acc"]) * 4705)) == correct
    source = np.random.RandomState(seed)
    draws = [source.randint(4704, size=512) for _ in range(10)]
    batches = [(run.task.tokens[index][None], run.task.labels[index][None]) for index in draws]
    pairs = list(zip(batches[::2], batches[1::2], strict=True))
    samples = defect.exact(gradient, rows.params, pairs, 1e-3)
    assert float(defect.median([sample.defect for sample in samples])) == pytest.approx(exact, rel=1e-3)
    literals = [defect.literal(gradient, rows.params, a, b, 1e-3) for a, b in pairs]
    assert float(defect.median(literals)) == pytest.approx(literal, rel=5e-3)


def test_sizes_and_identical_layers():
    fast = started()
    assert (len(fast.params), len(started("setup=slow").params)) == (290_401, 422_881)
    assert len(started("setup=benchmark").params) == pytest.approx(422_000, rel=0.005)
    matrices = fast.network.layout.matrices
    assert list(matrices) == [f"L{layer}.W_{kind}" for layer in (0, 1) for kind in "QKVO"]
    assert torch.equal(matrices["L0.W_V"].of(fast.params), matrices["L1.W_V"].of(fast.params))
    assert torch.equal(
        matrices["L1.W_K"].of(fast.params), fast.network.model.encoder.layers[1].self_attn.in_proj_weight[128:256]
    )
    assert torch.equal(started("init_scale=2").params, 2 * fast.params)


@pytest.mark.parametrize("margin", [0.0, 10.0, 25.0, -80.0])
def test_stable_loss_keeps_the_gradient_of_a_float64_softmax(margin):
    labels = torch.arange(4)
    logits = torch.randn(4, 7, generator=torch.Generator().manual_seed(0)) + margin * F.one_hot(labels, 7)
    ours = torch.func.grad_and_value(lambda z: losses.stable(z, labels).sum())(logits)
    precise = torch.func.grad_and_value(lambda z: losses.plain(z, labels).sum())(logits.double())
    torch.testing.assert_close(ours, precise, rtol=1e-4, atol=0, check_dtype=False)
