"""A model's activations, under the names and in the shapes that TransformerLens gives them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from grokking.config import built_in
from grokking.models.attention import SelfAttention
from grokking.models.mlp import Mlp
from grokking.models.stack import Stack
from grokking.models.transformer import Block, Transformer

Named = Iterator[tuple[str, Tensor]]


class _Call(NamedTuple):
    input: Any
    output: Any


@torch.no_grad()
def named_activations(model: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Of a model in evaluation mode, ending in `logits`. One that is not built in gives its submodules' outputs."""
    calls, is_ours = _trace(model, inputs), built_in.is_built_in(type(model).__module__)
    if is_ours and isinstance(model, Stack):
        found = _of_stack(model, inputs, calls)
    elif is_ours and isinstance(model, Mlp):
        found = _of_mlp(model, calls)
    else:
        found = ((name, calls[part].output) for name, part in model.named_modules() if name and part in calls)
    return {name: value for name, value in found if value is not None} | {"logits": calls[model].output}


def _trace(model: nn.Module, inputs: Tensor) -> dict[nn.Module, _Call]:
    """Each submodule's last call. Outputs are copied, as the next layer may work in place."""
    calls = {}

    def keep(module: nn.Module, arguments: tuple[Any, ...], output: object) -> None:
        first = output[0] if isinstance(output, tuple) else output
        calls[module] = _Call(next(iter(arguments), None), first.clone() if isinstance(first, Tensor) else None)

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(keep))
        model(inputs)
    return calls


def _of_mlp(model: Mlp, calls: dict[nn.Module, _Call]) -> Named:
    if model.tok_emb is not None:
        yield "hook_embed", calls[model.tok_emb].output
    for index, part in enumerate(model.body):
        yield f"blocks.{index // 2}.mlp.hook_{'post' if index % 2 else 'pre'}", calls[part].output


def _of_stack(model: Any, tokens: Tensor, calls: dict[nn.Module, _Call]) -> Named:
    bare = isinstance(model, Transformer)
    table, positions = (model.W_E, model.W_pos) if bare else (model.tok_emb.weight, model.pos_emb)
    yield "hook_embed", table[tokens]
    yield "hook_pos_embed", positions.detach().repeat(len(tokens), 1, 1)
    for index, layer in enumerate(model.stack()):
        yield from _under(f"blocks.{index}", _of_layer(layer, calls))
    yield from _under("ln_final", _of_norm(model.ln, calls[layer].output))


def _of_layer(layer: Any, calls: dict[nn.Module, _Call]) -> Named:
    attention = next(part for part in layer.children() if isinstance(part, SelfAttention))
    if hasattr(layer, "mlp"):
        _, units, down = layer.mlp
    else:
        units, down = layer.activation, layer.mlp_out if isinstance(layer, Block) else layer.linear2
    yield "hook_resid_pre", calls[layer].input
    yield from _under("ln1", _of_norm(layer.norm1, calls[layer.norm1].input))
    yield from _under("attn", _of_attention(attention, calls))
    yield "hook_attn_out", calls[attention].output
    yield "hook_resid_mid", layer.attend(calls[layer].input)[1]
    yield from _under("ln2", _of_norm(layer.norm2, calls[layer.norm2].input))
    yield "mlp.hook_pre", calls[units].input
    yield "mlp.hook_post", calls[units].output
    yield "hook_mlp_out", down(calls[units].output)
    yield "hook_resid_post", calls[layer].output


def _of_attention(attention: SelfAttention, calls: dict[nn.Module, _Call]) -> Named:
    q, k, v = attention.split(calls[attention].input)
    yield from zip(("hook_q", "hook_k", "hook_v"), (q, k, v), strict=True)
    yield from zip(("hook_attn_scores", "hook_pattern"), calls[attention.pattern], strict=True)
    yield "hook_z", attention.mix(q, k, v)


def _of_norm(norm: Any, x: Tensor) -> Named:
    if not isinstance(norm, nn.Identity):
        centred = x - x.mean(-1, keepdim=True) if isinstance(norm, nn.LayerNorm) else x
        yield "hook_scale", (centred.square().mean(-1, keepdim=True) + norm.eps).sqrt()
        yield "hook_normalized", norm(x)


def _under(prefix: str, found: Named) -> Named:
    return ((f"{prefix}.{name}", value) for name, value in found)
