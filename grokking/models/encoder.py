"""The geometry paper's encoder."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.errors import UserError
from grokking.models.attention import head_width, look_up, table_rows


class Encoder(nn.Module):
    """Pre-norm `nn.TransformerEncoder` on the tokens (a, b), read at position 0 (Xu 2026, section 2.1).

    The stock modules hold and initialise the weights, so a state dict loads into a stock model. The forward
    pass is the same function in three fifths of the arithmetic.
    """

    def __init__(
        self, vocab: int, classes: int, length: int, width: Width, heads: Width, hidden: Width, layers: Depth
    ) -> None:
        super().__init__()
        if length != 2:
            raise UserError(f"model=encoder reads two tokens, not {length}. Set tokens=[a,b].")
        self.heads, self.scale = heads, head_width(width, heads) ** -0.5
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = nn.Parameter(torch.randn(2, width) / math.sqrt(width))
        layer = nn.TransformerEncoderLayer(
            width, heads, hidden, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.ln = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Int[Tensor, "B 2"]) -> Float[Tensor, "B C"]:
        return self.readout(self.sites(tokens)["post_mlp"])

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return self.head(self.ln(stream))

    def sites(self, tokens: Int[Tensor, "B 2"]) -> dict[str, Tensor]:
        table = self.tok_emb.weight + self.pos_emb[:, None]
        rows = table_rows(tokens, table)
        x = look_up(table, rows)  # [position, example, width]
        operand = x[0]
        layers: list[Any] = list(self.encoder.layers)
        for layer in layers:
            attention, kept = layer.self_attn, 1 if layer is layers[-1] else 2  # Only position 0 is read out.
            (w_q, w_k, w_v), (b_q, _, b_v) = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
            bias = torch.cat([b_q, torch.zeros_like(b_q), b_v])  # The keys' bias cancels in the softmax.
            if layer is layers[0]:  # Only 2p distinct inputs exist: project those, then look up.
                projected = F.linear(layer.norm1(table), attention.in_proj_weight, bias)
                q, k, v = look_up(projected, rows).chunk(3, dim=-1)
                q, key_gap = q[:kept], k[0] - k[1]
            else:
                normed = layer.norm1(x)
                q, v = F.linear(normed[:kept], w_q, b_q), F.linear(normed, w_v, b_v)
                key_gap = F.linear(normed[0] - normed[1], w_k)
            # A softmax over two keys is a sigmoid of their difference.
            q, key_gap, v = (part.unflatten(-1, (self.heads, -1)) for part in (q, key_gap, v))
            first = torch.sigmoid((q * key_gap).sum(-1, keepdim=True) * self.scale)
            out = attention.out_proj((v[1] + first * (v[0] - v[1])).flatten(-2))
            middle = x[:kept] + out
            x = middle + layer.linear2(F.gelu(layer.linear1(layer.norm2(middle))))
        return {"operand": operand, "attention_out": out[0], "post_attention": middle[0], "post_mlp": x[0]}
