"""A stored run's activations against values worked out from its weights."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from grokking.errors import UserError
from grokking.models.activations import named_activations
from helpers import merged, started

# The prefix of a layer's weights, and the names of its attention and its two linear maps.
LAYOUTS = {
    "encoder": ("encoder.layers", "self_attn", "linear1", "linear2"),
    "transformer": ("blocks", "attn", "in", "out"),
    "benchmark": ("layers", "attn", "mlp.0", "mlp.2"),
    "power": ("layers", "attn", "mlp.0", "mlp.2"),
}


def by_hand(kind, norm, weights, tokens, heads=4):
    prefix, attn, up, down = LAYOUTS[kind]
    units, found = F.relu if kind in ("transformer", "power") else F.gelu, {}

    def normed(x, weight, name):
        if f"{weight}.weight" not in weights:
            return x
        x = x - x.mean(-1, keepdim=True) * (norm == "layer")
        scale = found[f"{name}.hook_scale"] = ((x**2).mean(-1, keepdim=True) + 1e-5) ** 0.5
        found[f"{name}.hook_normalized"] = x / scale * weights[f"{weight}.weight"] + weights.get(f"{weight}.bias", 0)
        return found[f"{name}.hook_normalized"]

    def linear(x, at, name):
        if f"{at}W_{name}" in weights:
            return x @ weights[f"{at}W_{name}"].T + weights.get(f"{at}b_{name}", 0)
        return x @ weights[f"{at}{name}.weight"].T + weights.get(f"{at}{name}.bias", 0)

    found["hook_embed"] = weights.get("W_E", weights.get("tok_emb.weight"))[tokens]
    found["hook_pos_embed"] = weights.get("W_pos", weights.get("pos_emb")).expand_as(found["hook_embed"])
    x = found["hook_embed"] + found["hook_pos_embed"]
    for n in range(2):
        at, block, packed = f"{prefix}.{n}.", f"blocks.{n}", kind in ("encoder", "benchmark")
        u = x if kind == "power" else normed(x, f"{at}norm1", f"{block}.ln1")
        if packed:
            qkv = (u @ weights[f"{at}{attn}.in_proj_weight"].T + weights[f"{at}{attn}.in_proj_bias"]).chunk(3, -1)
        else:
            qkv = [linear(u, f"{at}attn.", name) for name in "QKV"]
        q, k, v = (torch.stack(each.chunk(heads, -1), dim=2) for each in qkv)
        scores = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / math.sqrt(q.shape[-1])
        if kind != "encoder":
            scores = scores + torch.full(scores.shape[-2:], -math.inf).triu(1)
        pattern = scores.exp() / scores.exp().sum(-1, keepdim=True)
        z = (pattern @ v.transpose(1, 2)).transpose(1, 2)
        out = linear(z.flatten(2), f"{at}{attn}.", "out_proj" if packed else "O")
        mid = (u if kind == "benchmark" else x) + out
        h = normed(mid, f"{at}norm1", f"{block}.ln1") if kind == "power" else normed(mid, f"{at}norm2", f"{block}.ln2")
        pre = linear(h, at, up)
        mlp = linear(units(pre), at, down)
        post = normed(h + mlp, f"{at}norm2", f"{block}.ln2") if kind == "power" else mid + mlp
        values = {"q": q, "k": k, "v": v, "attn_scores": scores, "pattern": pattern, "z": z}
        found |= {f"{block}.attn.hook_{name}": value for name, value in values.items()}
        values = {"resid_pre": x, "attn_out": out, "resid_mid": mid, "mlp_out": mlp, "resid_post": post}
        found |= {f"{block}.hook_{name}": value for name, value in values.items()}
        found |= {f"{block}.mlp.hook_pre": pre, f"{block}.mlp.hook_post": units(pre)}
        x = post
    read = normed(x, "ln", "ln_final")[:, 0 if kind == "encoder" else -1]
    return found | {"logits": linear(read, "", "U" if kind == "transformer" else "head")}


@pytest.mark.parametrize("norm", ["none", "layer", "rms"])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_activation_of_every_layer(kind, norm):
    options = [f"model={kind}", f"model.norm={norm}", "model.layers=2", "model.dropout=0.5", "tokens=[a,b,equals]"]
    run = started(*merged(*options))
    model, generator = run.network.model.double().eval(), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    tokens = run.task.tokens[:5]
    torch.testing.assert_close(named_activations(model, tokens), by_hand(kind, norm, model.state_dict(), tokens))


def test_an_mlps_layers():
    run = started(*merged("model=mlp", "model.layers=2"))
    model, tokens = run.network.model.eval(), run.task.tokens[:5]
    weights = model.state_dict()
    expected = {"hook_embed": weights["tok_emb.weight"][tokens]}
    x = expected["hook_embed"].flatten(1)
    for n in range(2):
        pre = expected[f"blocks.{n}.mlp.hook_pre"] = (
            x @ weights[f"body.{2 * n}.weight"].T + weights[f"body.{2 * n}.bias"]
        )
        x = expected[f"blocks.{n}.mlp.hook_post"] = pre.clamp(min=0)
    expected["logits"] = x @ weights["head.weight"].T + weights["head.bias"]
    torch.testing.assert_close(named_activations(model, tokens), expected)


def test_an_own_model_gives_its_submodules_outputs_even_if_the_next_works_in_place():
    model, x = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(inplace=True)), torch.tensor([[1.0, -2.0]])
    nn.init.eye_(model[0].weight)
    torch.testing.assert_close(named_activations(model, x), {"0": x, "1": x.relu(), "logits": x.relu()})


def test_a_stored_run_at_a_snapshot_and_an_ablation_by_hook(train):
    results = train("model=transformer", "model.layers=2", "probe=trajectory")
    (run,) = results.runs.run
    tokens = results.data(run)["test"][0]
    first, last = results.activations(run, tokens, step=0), results.activations(run, tokens.tolist())
    torch.testing.assert_close(first, by_hand("transformer", "none", results.model(run, 0).state_dict(), tokens))
    assert not torch.allclose(first["logits"], last["logits"])

    hooked, cut = results.model(run), results.model(run)
    hooked.blocks[1].attn.pattern.register_forward_hook(lambda _, __, out: out.index_fill(1, torch.tensor(0), 0))
    cut.blocks[1].attn.W_O.data[:, :2] = 0  # The first of four heads, in a width of 8.
    torch.testing.assert_close(hooked(tokens), cut(tokens))
    assert not torch.allclose(hooked(tokens), last["logits"])

    for inputs, cause in ([1, 2], r"\[batch, 2\]"), ([[1, 99]], "0 to 12"), ([[0.5, 1]], "whole numbers"):
        with pytest.raises(UserError, match=cause):
            results.activations(run, inputs)
