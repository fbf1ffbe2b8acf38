"""The two decoders of the grokking literature, read at the last position."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.models import shortcuts
from grokking.models.attention import Attention, PackedAttention, SelfAttention, Stream


class _Layer(nn.Module):
    attn: SelfAttention

    def forward(self, x: Stream) -> Stream:
        u = self.before_attention(x)
        return self.after_attention(u + self.attn(u))

    def before_attention(self, x: Tensor) -> Tensor:
        return x

    def after_attention(self, h: Tensor) -> Tensor:
        raise NotImplementedError


class _Decoder(nn.Module):
    """A subclass chooses the positions' embeddings, the layer and the last norm."""

    pos_emb: Tensor
    layer_type: Callable[[int, int, int], _Layer]
    last_norm: Callable[[int], nn.Module]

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
    ) -> None:
        super().__init__()
        self.operand_position = operand_position
        self.tok_emb = nn.Embedding(vocab, width)
        self.pos_emb = self.positions(length, width)
        self.layers = nn.Sequential(*(self.layer_type(width, heads, hidden) for _ in range(layers)))
        self.ln, self.head = self.last_norm(width), nn.Linear(width, max(vocab, classes), bias=False)

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        return self.readout(self.layers(self.tok_emb(tokens) + self.pos_emb)[:, -1])

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return self.head(self.ln(stream))

    def positions(self, length: int, width: int) -> Float[Tensor, "L d"]:
        raise NotImplementedError

    sites = shortcuts.decoder_sites


class _BenchmarkLayer(_Layer):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = PackedAttention(width, heads, causal=True)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def before_attention(self, x: Tensor) -> Tensor:
        return self.norm1(x)

    def after_attention(self, h: Tensor) -> Tensor:
        return h + self.mlp(self.norm2(h))


class Benchmark(_Decoder):
    """The decoder behind the published speed records (Lee et al. 2024, arXiv:2405.20233).

    It is not standard pre-norm: u = LN(x), h = u + Attn(u), y = h + MLP(LN(h)).
    """

    layer_type, last_norm = _BenchmarkLayer, nn.LayerNorm

    def positions(self, length: int, width: int) -> Float[Tensor, "L d"]:
        return nn.Parameter(torch.randn(length, width))

    fast_forward = shortcuts.read_out_sites


class _PowerLayer(_Layer):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        drawn = {f"W_{name}": nn.Linear(width, width, bias=False).weight for name in "QKVO"}
        self.attn = Attention(width, heads, dict(sorted(drawn.items())))  # The order of stored runs' weights.
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, width, bias=False))

    def after_attention(self, h: Tensor) -> Tensor:
        h = self.norm1(h)
        return self.norm2(h + self.mlp(h))


class Power(_Decoder):
    """The post-norm decoder of Power et al. (2022), arXiv:2201.02177, with fixed sinusoidal positions.

    Their loss also covers the closing ⟨eos⟩, and their vocabulary holds every task's tokens. Ours do not.
    """

    layer_type, last_norm = _PowerLayer, nn.Identity

    def positions(self, length: int, width: int) -> Float[Tensor, "L d"]:
        column = torch.arange(width)
        angle = torch.arange(length)[:, None] / 10_000 ** ((column - column % 2) / width)
        return nn.Buffer(torch.where(column % 2 == 0, angle.sin(), angle.cos()))

    fast_forward = shortcuts.read_out_sites
