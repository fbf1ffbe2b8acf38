"""The built-in models in stock PyTorch, sharing none of their code."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call


def as_stock(module, build, *arguments, **options):
    """Call a stock module with the weights of ours, which must have just the same names."""
    with torch.device("meta"):
        stock = build()
    return functional_call(stock, dict(module.named_parameters()), arguments, options, strict=True)


def stock_encoder(width, hidden, layers):
    layer = nn.TransformerEncoderLayer(width, 4, hidden, 0.0, "gelu", batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def plain_attention(x, attention):
    w_q, w_k, w_v, w_o = (getattr(attention, f"W_{name}") for name in "QKVO")
    q, k, v = ((x @ w.T).unflatten(-1, (4, -1)).transpose(1, 2) for w in (w_q, w_k, w_v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) @ w_o.T


def plain_encoder(model, tokens):
    layers = model.encoder.layers
    sizes = layers[0].linear1.in_features, layers[0].linear1.out_features, len(layers)
    x = as_stock(model.encoder, lambda: stock_encoder(*sizes), model.tok_emb(tokens) + model.pos_emb)
    return model.head(model.ln(x[:, 0]))


def plain_transformer(model, tokens):
    x = model.W_E[tokens] + model.W_pos
    for block in model.blocks:
        x = x + plain_attention(x, block.attn)
        x = x + (x @ block.W_in.T + block.b_in).relu() @ block.W_out.T + block.b_out
    return x[:, -1] @ model.W_U.T


def plain_benchmark(model, tokens):
    x = (model.tok_emb(tokens) + model.pos_emb).transpose(0, 1)
    mask, width = nn.Transformer.generate_square_subsequent_mask(len(x), dtype=x.dtype), x.shape[-1]
    for layer in model.layers:
        x = layer.norm1(x)
        x = x + as_stock(layer.attn, lambda: nn.MultiheadAttention(width, 4), x, x, x, attn_mask=mask)[0]
        x = x + layer.mlp(layer.norm2(x))
    return model.head(model.ln(x[-1]))


def plain_power(model, tokens):
    x = model.tok_emb(tokens) + model.pos_emb
    for layer in model.layers:
        x = layer.norm1(x + plain_attention(x, layer.attn))
        x = layer.norm2(x + layer.mlp(x))
    return model.head(x[:, -1])


PLAIN = {
    "geometry": plain_encoder,
    "fourier": plain_transformer,
    "multi_op": plain_transformer,
    "benchmark": plain_benchmark,
    "power": plain_power,
}

ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "square": torch.square,
    "identity": lambda h: h,
}


def stock_outputs(name, model, tokens, activation, norm):
    """An attention model's outputs at every position, from its weights alone."""
    act = ACTIVATIONS[activation]

    def normed(x, module):
        if norm == "layer":
            return F.layer_norm(x, x.shape[-1:], module.weight, module.bias)
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * module.weight if norm == "rms" else x

    def packed(x, attention, causal):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype) if causal else None
        width = x.shape[-1]
        return as_stock(attention, lambda: nn.MultiheadAttention(width, 4, batch_first=True), x, x, x, attn_mask=mask)[
            0
        ]

    if name == "transformer":
        x = model.W_E[tokens] + model.W_pos
        for block in model.blocks:
            x = x + plain_attention(normed(x, block.norm1), block.attn)
            x = x + act(normed(x, block.norm2) @ block.W_in.T + block.b_in) @ block.W_out.T + block.b_out
        return normed(x, model.ln) @ model.W_U.T
    x = model.tok_emb(tokens) + model.pos_emb
    for layer in model.encoder.layers if name == "encoder" else model.layers:
        if name == "encoder":
            x = x + packed(normed(x, layer.norm1), layer.self_attn, causal=False)
            x = x + layer.linear2(act(layer.linear1(normed(x, layer.norm2))))
        elif name == "benchmark":
            x = normed(x, layer.norm1)
            x = x + packed(x, layer.attn, causal=True)
            x = x + layer.mlp[2](act(layer.mlp[0](normed(x, layer.norm2))))
        else:
            x = normed(x + plain_attention(x, layer.attn), layer.norm1)
            x = normed(x + layer.mlp[2](act(layer.mlp[0](x))), layer.norm2)
    return model.head(x if name == "power" else normed(x, model.ln))
