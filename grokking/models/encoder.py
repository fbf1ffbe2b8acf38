"""The geometry paper's encoder."""

import copy
import math
from collections import OrderedDict

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.errors import UserError
from grokking.models import shortcuts
from grokking.models.attention import PackedAttention, Stream


class _Layer(nn.Module):
    """A pre-norm `nn.TransformerEncoderLayer` with GELU, less the fused kernel that skips its submodules."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.self_attn = PackedAttention(width, heads, causal=False)
        self.linear1, self.activation, self.linear2 = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Stream) -> Stream:
        return self.after_attention(x + self.self_attn(self.norm1(x)))

    def after_attention(self, h: Tensor) -> Tensor:
        return h + self.linear2(self.activation(self.linear1(self.norm2(h))))


class Encoder(nn.Module):
    """A pre-norm encoder on the tokens (a, b), read at position 0 (Xu 2026, section 2.1).

    `encoder` has the state dict and initial weights of `nn.TransformerEncoder`, whose layers all start alike.
    """

    def __init__(
        self, vocab: int, classes: int, length: int, width: Width, heads: Width, hidden: Width, layers: Depth
    ) -> None:
        super().__init__()
        if length != 2:
            raise UserError(f"model=encoder reads two tokens, not {length}. Set tokens=[a,b].")
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = nn.Parameter(torch.randn(2, width) / math.sqrt(width))
        layer = _Layer(width, heads, hidden)
        self.encoder = nn.Sequential(OrderedDict(layers=nn.Sequential(*(copy.deepcopy(layer) for _ in range(layers)))))
        self.ln = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Int[Tensor, "B 2"]) -> Float[Tensor, "B C"]:
        return self.readout(self.encoder(self.tok_emb(tokens) + self.pos_emb)[:, 0])

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return self.head(self.ln(stream))

    sites = shortcuts.encoder_sites
    fast_forward = shortcuts.read_out_sites
