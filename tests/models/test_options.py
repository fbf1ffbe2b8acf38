"""The models' options, and the kinds of task that they serve, against stock PyTorch in float64."""

import functools
import inspect

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.fx.experimental.proxy_tensor import make_fx

from grokking.backend.counting import count
from grokking.config import built_in, targets
from grokking.errors import UserError
from grokking.models import mlp
from grokking.training.network import Network
from helpers import config, merged, started
from stock_models import ACTIVATIONS, stock_outputs

DECODERS = ["transformer", "benchmark", "power"]
ATTENTION = ["encoder", *DECODERS]
close = torch.testing.assert_close


def node(name):
    return yaml.safe_load((built_in.CONF / f"model/{name}.yaml").read_text())


def build(name, length=3, **given):
    facts = {"p": 0, "vocab": 7, "classes": 5, "operand_position": 1, "features": 0, "per_position": False}
    facts |= {key: given.pop(key) for key in list(facts) if key in given}
    small = {} if name == "mlp" else {"width": 8, "hidden": 16, "layers": 2}
    torch.manual_seed(0)
    options = targets.complete(node(name) | small | given, "model", "model")
    return targets.build(options, "model", length=length, **facts).double()


def shaken(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight) * weight.requires_grad
    return model


def tokens(length=3):
    return torch.randint(7, (6, length), generator=torch.Generator().manual_seed(1))


def with_gradients(model, outputs):
    return outputs, torch.autograd.grad(outputs.sin().sum(), list(model.parameters()))


@pytest.mark.parametrize("name", [*ATTENTION, "mlp"])
def test_neutral_values_are_the_defaults_of_constructor_and_yaml(name):
    options = node(name)
    target = options.pop("_target_")
    parameters = inspect.signature(targets.locate(target)).parameters
    defaults = {key: parameters[key].default for key in options if key not in ("width", "heads", "hidden", "layers")}
    assert built_in.NEUTRAL[built_in.short_id(target)] == defaults == {key: options[key] for key in defaults}
    assert all(parameters[key].default is inspect.Parameter.empty for key in options.keys() - defaults.keys())
    assert set(parameters) - set(options) <= {*targets.SUPPLIED["model"], "features", "per_position"}


@pytest.mark.parametrize("length", [1, 2, 3, 12])
@pytest.mark.parametrize("name", ATTENTION)
def test_every_option_equals_stock_pytorch_by_either_route(name, length):
    choices = [{}, *({"activation": kind} for kind in ACTIVATIONS), *({"norm": n} for n in ("none", "layer", "rms"))]
    for options in choices:
        model, x = shaken(build(name, length, operand_position=0, **options)), tokens(length)
        chosen = node(name) | options
        stock = stock_outputs(name, model, x, chosen["activation"], chosen["norm"])[:, 0 if name == "encoder" else -1]
        expected = with_gradients(model, stock)
        assert stock.shape == (6, 5)
        for found in model(x), model.fast_forward(x), model.readout(model.sites(x)["post_mlp"]):
            close(with_gradients(model, found), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("length", [2, 3, 12])
def test_sites_are_the_same_by_either_route(name, length):
    model, x = shaken(build(name, length, dropout=0.3, activation="tanh")), tokens(length)
    assert not model.train().takes_shortcut() and model.eval().takes_shortcut()
    short, model.shortcut = model.sites(x), False
    close(model.sites(x), short)


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_is_read_causally_at_every_position(name):
    model, x = shaken(build(name, 16, per_position=True)), tokens(16)
    stock = stock_outputs(name, model, x, node(name)["activation"], node(name)["norm"])
    assert stock.shape == (6, 16, 5)
    close(with_gradients(model, model.fast_forward(x)), with_gradients(model, stock))
    later = model(torch.cat([x[:, :9], (x[:, 9:] + 1) % 7], dim=1))
    assert torch.equal(later[:, :9], model(x)[:, :9]) and not torch.allclose(later[:, 9], model(x)[:, 9])
    with pytest.raises(UserError, match="every position"):
        model.sites(x)


@pytest.mark.parametrize(
    ("name", "options"),
    [("power", {"per_position": True, "norm": "rms"}), ("benchmark", {}), ("mlp", {"one_hot": True, "centred": True})],
)
def test_the_fused_step_can_map_and_trace_it(name, options):
    model, x = shaken(build(name, 12, **options)), tokens(12)
    network = Network(model, 0, foreign=False)
    weights = {key: weight.detach() for key, weight in model.named_parameters() if weight.requires_grad}
    rows = network.layout.flat(weights) * torch.tensor([[1.0], [0.5]])
    mapped = vmap(grad(lambda row: network.logits(row, x, training=True).sin().sum()))
    expected = grad(lambda at: functional_call(model, at, x).sin().sum())(weights)
    close(make_fx(lambda rows: mapped(rows))(rows)(rows)[0], network.layout.flat(expected))


@pytest.mark.parametrize("name", [*ATTENTION, "mlp"])
@torch.no_grad()
def test_dropout_acts_in_training_only_and_every_submodule_takes_hooks(name):
    model, without = (build(name, norm="rms", dropout=rate) for rate in (0.3, 0.0))
    x = tokens()
    close(model.state_dict(), without.state_dict())
    assert not torch.allclose(getattr(model, "fast_forward", model)(x), without(x))
    assert torch.equal(whole := model.eval()(x), without(x))
    for path, module in model.named_modules():
        with module.register_forward_hook(lambda _module, _inputs, output: torch.zeros_like(output)):
            assert not torch.allclose(model(x), whole), path


@pytest.mark.parametrize("name", ATTENTION)
def test_dropout_lies_where_pytorchs_layer_has_it(name):
    model, shapes = build(name, layers=1, dropout=0.1), []
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.register_forward_hook(lambda _module, _inputs, output: shapes.append(tuple(output.shape)))
    model.fast_forward(tokens())
    assert shapes == [(6, 4, 3, 3), (6, 3, 8), (6, 3, 16), (6, 3, 8)]


def test_mlp_on_one_hots_equals_the_product_and_shows_the_operands_table():
    model = build("mlp", one_hot=True, activation="square", bias=False, init_std=0.05, output_scale=3)
    first, x = model.body[0].weight, tokens()
    stock = 3 * (F.one_hot(x[:, [1, 2, 0]], 7).flatten(1).double() @ first) ** 2 @ model.head.weight.T
    close(with_gradients(model, model(x)), with_gradients(model, stock))
    assert [weight.std().item() for weight in model.parameters()] == pytest.approx([0.05, 0.05], rel=0.1)
    network = Network(model, 7, foreign=False)
    row = network.layout.flat(dict(model.named_parameters()))
    close((network.embeddings(row), network.logit_map(row)), (first[:7], 3 * model.head.weight))


@pytest.mark.parametrize(
    ("options", "stock"),
    [
        ({"layers": 0}, lambda: [nn.Linear(12, 5)]),
        ({"head": "no_bias"}, lambda: [nn.Linear(12, 256), nn.ReLU(), nn.Linear(256, 5, bias=False)]),
        ({"norm": "batch"}, lambda: [nn.Linear(12, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 5)]),
        (
            {"layers": 2, "hidden": 9, "activation": "tanh", "dropout": 0.5},
            lambda: [*(m for n in (12, 9) for m in (nn.Linear(n, 9), nn.Tanh(), nn.Dropout(0.5))), nn.Linear(9, 5)],
        ),
    ],
)
def test_mlp_on_real_features_starts_as_the_stock_one(options, stock):
    x = torch.randn(6, 3, 4, dtype=torch.float64)
    model = build("mlp", vocab=0, features=12, **options)
    found = with_gradients(model, model(x))
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Flatten(), *stock()).double()
    close(found, with_gradients(reference, reference(x)))
    assert hasattr(model, "unfused") == ("norm" in options)


def test_mlp_can_be_the_centred_mean_of_quadratic_units():
    options = {"activation": "quadratic", "curvature": 0.02, "head": "mean", "bias": False, "output_scale": 4}
    model = build("mlp", vocab=0, features=3, classes=1, centred=True, init_std=1, **options)
    x, start = torch.randn(6, 3, dtype=torch.float64), model.body[0].weight.detach().clone()
    assert not model(x).any()

    def f(weight):
        return 4 * (x @ weight.T + 0.01 * (x @ weight.T) ** 2).mean(1, keepdim=True)

    close(shaken(model)(x), f(model.body[0].weight) - f(start))
    network = Network(model, 0, foreign=False)
    assert list(network.layout.blocks) == ["body.0.weight"] and network.unembedding is None


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        *((name, {"features": 4, "vocab": 0}, "Use model=mlp") for name in ATTENTION),
        *((name, {"per_position": True}, "Use model=transformer") for name in ("encoder", "mlp")),
        ("power", {"norm": "batch"}, "not a choice"),
        ("power", {"dropout": 1}, "impossible"),
        ("mlp", {"activation": "rellu"}, "relu"),
        ("mlp", {"features": 4, "width": 8}, "width has no effect"),
        ("mlp", {"features": 4, "one_hot": True}, "one_hot has no effect"),
        ("mlp", {"one_hot": True, "width": 8}, "width has no effect"),
        ("mlp", {"layers": 0, "hidden": 8}, "hidden has no effect"),
        ("mlp", {"layers": 0, "activation": "tanh"}, "activation has no effect"),
        ("mlp", {"curvature": 0.1}, "curvature has no effect"),
        ("mlp", {"head": "mean"}, "one real target"),
        ("mlp", {"centred": True, "dropout": 0.1}, "no dropout"),
    ],
)
def test_what_cannot_work_or_has_no_effect_is_refused(name, given, cause):
    with pytest.raises(UserError, match=cause):
        build(name, **given)


def test_a_norm_leaves_the_transformer_no_logit_map():
    with pytest.raises(UserError, match="norm"):
        build("transformer", norm="layer").logit_map()


def test_options_and_three_operands_from_the_command_line():
    assert (node("mlp")["width"], node("mlp")["hidden"]) == (mlp.WIDTH, mlp.HIDDEN)
    assert config("model.norm=none").model["norm"] == "none"
    run = started(*merged("op=a+b+c", "p=5"))
    assert run.network.logits(run.params, run.task.tokens).shape == (125, 5)


@pytest.mark.parametrize("name", ATTENTION)
def test_a_taller_stack_takes_no_more_operations(name):
    """For some operations vmap quietly loops over the rows."""
    network = Network(build(name, 3), p=7, foreign=False)
    gradient = vmap(grad(lambda params, x: network.logits(params, x).sum()))
    stacks = [(torch.ones(rows, network.layout.size), tokens(3).expand(rows, -1, -1)) for rows in (2, 5)]
    low, tall = (count(functools.partial(gradient, *stack)).operations for stack in stacks)
    assert low == tall
