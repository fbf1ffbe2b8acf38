"""The built-in models in stock PyTorch, sharing none of their code."""

import torch.nn.functional as F
from torch import nn


def plain_attention(x, w_q, w_k, w_v, w_o):
    q, k, v = ((x @ w.T).unflatten(-1, (4, -1)).transpose(1, 2) for w in (w_q, w_k, w_v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) @ w_o.T


def plain_encoder(model, tokens):
    return model.head(model.ln(model.encoder(model.tok_emb(tokens) + model.pos_emb)[:, 0]))


def plain_transformer(model, tokens):
    x = model.W_E[tokens] + model.W_pos
    for block in model.blocks:
        x = x + plain_attention(x, *block.attn.parameters())
        x = x + (x @ block.W_in.T + block.b_in).relu() @ block.W_out.T + block.b_out
    return x[:, -1] @ model.W_U.T


def plain_benchmark(model, tokens):
    x = (model.tok_emb(tokens) + model.pos_emb).transpose(0, 1)
    mask = nn.Transformer.generate_square_subsequent_mask(len(x), dtype=x.dtype)
    for layer in model.layers:
        x = layer.norm1(x)
        x = x + layer.attn(x, x, x, attn_mask=mask)[0]
        x = x + layer.mlp(layer.norm2(x))
    return model.head(model.ln(x[-1]))


def plain_power(model, tokens):
    x = model.tok_emb(tokens) + model.pos_emb
    for layer in model.layers:
        x = layer.norm1(x + plain_attention(x, *(layer.attn[f"W_{name}"] for name in "QKVO")))
        x = layer.norm2(x + layer.mlp(x))
    return model.head(x[:, -1])


PLAIN = {
    "geometry": plain_encoder,
    "fourier": plain_transformer,
    "multi_op": plain_transformer,
    "benchmark": plain_benchmark,
    "power": plain_power,
}
