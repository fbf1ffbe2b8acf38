"""The two decoders of the grokking literature."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Decay, Depth, Width
from grokking.models import shortcuts
from grokking.models.attention import Attention, PackedAttention, SelfAttention, Stream
from grokking.models.parts import ACTIVATIONS, NORMS, Activation, Norm, Options, dropping
from grokking.models.stack import Layer, Stack, decoder_outputs


class _Layer(Layer):
    attn: SelfAttention
    mlp: nn.Sequential
    dropout: nn.Module

    def attend(self, x: Stream) -> tuple[Stream, Stream]:
        u = self.before_attention(x)
        out = self.dropout(self.attn(u))
        return out, u + out

    def before_attention(self, x: Tensor) -> Tensor:
        return x


def _mlp(width: int, hidden: int, options: Options, bias: bool) -> nn.Sequential:
    """The linear maps are numbers 0 and 2, with dropout or without."""
    units = ACTIVATIONS[options.activation]()
    units = nn.Sequential(units, nn.Dropout(options.dropout)) if options.dropout else units
    return nn.Sequential(nn.Linear(width, hidden, bias), units, nn.Linear(hidden, width, bias))


class _Decoder(Stack):
    tok_emb: nn.Embedding
    pos_emb: Tensor
    layers: nn.Sequential
    ln: nn.Module
    head: nn.Linear

    def embed(self, tokens: Int[Tensor, "B L"]) -> Stream:
        return self.tok_emb(tokens) + self.pos_emb

    def stack(self) -> nn.Sequential:
        return self.layers

    def readout(self, stream: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch C"]:
        return self.head(self.ln(stream))

    short_sites = shortcuts.decoder_sites


class _BenchmarkLayer(_Layer):
    def __init__(self, width: int, heads: int, hidden: int, options: Options) -> None:
        super().__init__()
        self.norm1, self.norm2 = NORMS[options.norm](width), NORMS[options.norm](width)
        self.attn = PackedAttention(width, heads, causal=True, dropout=options.dropout)
        self.mlp, self.dropout = _mlp(width, hidden, options, bias=True), dropping(options.dropout)

    def before_attention(self, x: Tensor) -> Tensor:
        return self.norm1(x)

    def after_attention(self, h: Tensor) -> Tensor:
        return h + self.dropout(self.mlp(self.norm2(h)))


class Benchmark(_Decoder):
    """The decoder behind the published speed records (Lee et al. 2024, arXiv:2405.20233).

    It is not standard pre-norm: u = LN(x), h = u + Attn(u), y = h + MLP(LN(h)).
    """

    def __init__(
        self,
        vocab: int,
        classes: int,
        length: int,
        operand_position: int,
        width: Width,
        heads: Width,
        hidden: Width,
        layers: Depth,
        dropout: Decay = 0.0,
        activation: Activation = "gelu",
        norm: Norm = "layer",
        *,
        p: int | None = None,
        features: int = 0,
        per_position: bool = False,
    ) -> None:
        options = Options(dropout, activation, norm)
        super().__init__(vocab, length, operand_position, features, per_position, dropout)
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = nn.Parameter(torch.randn(length, width))
        self.layers = nn.Sequential(*(_BenchmarkLayer(width, heads, hidden, options) for _ in range(layers)))
        self.ln = NORMS[norm](width)
        self.head = nn.Linear(width, decoder_outputs(vocab, classes, p, per_position), bias=False)


class _PowerLayer(_Layer):
    def __init__(self, width: int, heads: int, hidden: int, options: Options) -> None:
        super().__init__()
        drawn = {f"W_{name}": nn.Linear(width, width, bias=False).weight for name in "QKVO"}
        ordered = dict(sorted(drawn.items()))  # The order of stored runs' weights.
        self.attn = Attention(width, heads, ordered, options.dropout)
        self.norm1, self.norm2 = NORMS[options.norm](width), NORMS[options.norm](width)
        self.mlp, self.dropout = _mlp(width, hidden, options, bias=False), dropping(options.dropout)

    def after_attention(self, h: Tensor) -> Tensor:
        h = self.norm1(h)
        return self.norm2(h + self.dropout(self.mlp(h)))


class Power(_Decoder):
    """The post-norm decoder of Power et al. (2022), arXiv:2201.02177, with fixed sinusoidal positions.

    Their loss also covers the closing ⟨eos⟩, and their vocabulary holds every task's tokens. Ours do not.
    """

    def __init__(
        self,
        vocab: int,
        classes: int,
        length: int,
        operand_position: int,
        width: Width,
        heads: Width,
        hidden: Width,
        layers: Depth,
        dropout: Decay = 0.0,
        activation: Activation = "relu",
        norm: Norm = "layer",
        *,
        p: int | None = None,
        features: int = 0,
        per_position: bool = False,
    ) -> None:
        options = Options(dropout, activation, norm)
        super().__init__(vocab, length, operand_position, features, per_position, dropout)
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = nn.Buffer(_sinusoids(length, width))
        self.layers = nn.Sequential(*(_PowerLayer(width, heads, hidden, options) for _ in range(layers)))
        self.ln = nn.Identity()
        self.head = nn.Linear(width, decoder_outputs(vocab, classes, p, per_position), bias=False)


def _sinusoids(length: int, width: int) -> Float[Tensor, "L d"]:
    column = torch.arange(width)
    angle = torch.arange(length)[:, None] / 10_000 ** ((column - column % 2) / width)
    return torch.where(column % 2 == 0, angle.sin(), angle.cos())
