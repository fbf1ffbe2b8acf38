"""The geometry paper's encoder."""

import copy
import math
from collections import OrderedDict
from typing import cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Decay, Depth, Width
from grokking.errors import UserError
from grokking.models import shortcuts
from grokking.models.attention import PackedAttention, Stream
from grokking.models.parts import ACTIVATIONS, NORMS, Activation, Norm, Options, dropping
from grokking.models.stack import Layer, Stack


class _Layer(Layer):
    """A pre-norm `nn.TransformerEncoderLayer`, less the fused kernel that skips its submodules."""

    def __init__(self, width: int, heads: int, hidden: int, options: Options) -> None:
        super().__init__()
        self.self_attn = PackedAttention(width, heads, causal=False, dropout=options.dropout)
        self.linear1, self.activation = nn.Linear(width, hidden), ACTIVATIONS[options.activation]()
        self.linear2, self.dropout = nn.Linear(hidden, width), dropping(options.dropout)
        self.norm1, self.norm2 = NORMS[options.norm](width), NORMS[options.norm](width)

    def attend(self, x: Stream) -> tuple[Stream, Stream]:
        out = self.dropout(self.self_attn(self.norm1(x)))
        return out, x + out

    def after_attention(self, h: Tensor) -> Tensor:
        return h + self.dropout(self.linear2(self.dropout(self.activation(self.linear1(self.norm2(h))))))


class Encoder(Stack):
    """A pre-norm encoder, read at position 0 (Xu 2026, section 2.1).

    `encoder` has the state dict and initial weights of `nn.TransformerEncoder`, whose layers all start alike.
    """

    read_position = 0

    def __init__(
        self,
        vocab: int,
        classes: int,
        length: int,
        width: Width,
        heads: Width,
        hidden: Width,
        layers: Depth,
        dropout: Decay = 0.0,
        activation: Activation = "gelu",
        norm: Norm = "layer",
        *,
        operand_position: int = 0,
        features: int = 0,
        per_position: bool = False,
    ) -> None:
        if per_position:
            raise UserError(
                "model=encoder is not causal, and this task is read at every position. Use model=transformer."
            )
        options, pair = Options(dropout, activation, norm), length == 2  # Of a pair, the first is the operand.
        super().__init__(vocab, length, 0 if pair else operand_position, features, per_position, dropout, length > 1)
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = nn.Parameter(torch.randn(length, width) / math.sqrt(width))
        layer = _Layer(width, heads, hidden, options)
        self.encoder = nn.Sequential(OrderedDict(layers=nn.Sequential(*(copy.deepcopy(layer) for _ in range(layers)))))
        self.ln = NORMS[norm](width)
        self.head = nn.Linear(width, classes)

    def embed(self, tokens: Int[Tensor, "B L"]) -> Stream:
        return self.tok_emb(tokens) + self.pos_emb

    def stack(self) -> nn.Sequential:
        return cast(nn.Sequential, self.encoder.layers)

    def through_layers(self, x: Stream) -> Stream:
        return self.encoder(x)

    def readout(self, stream: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch C"]:
        return self.head(self.ln(stream))

    short_sites = shortcuts.encoder_sites
