"""The two decoders of the grokking literature, read at the last position."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.models.attention import causal_attention, head_width, look_up, table_rows


class _Decoder(nn.Module):
    tok_emb: nn.Embedding
    pos_emb: Tensor
    layers: nn.ModuleList
    ln: nn.Module
    head: nn.Linear
    operand_position: int

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        return self.readout(self.sites(tokens)["post_mlp"])

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return self.head(self.ln(stream))

    def sites(self, tokens: Int[Tensor, "B L"]) -> dict[str, Tensor]:
        x = table = self.tok_emb.weight + self.pos_emb[:, None]
        rows, layers = table_rows(tokens, table), list[Any](self.layers)
        for layer in layers:
            source, first = layer.before_attention(x), layer is layers[0]
            out = layer.attend(source, rows if first else None, last_only=layer is layers[-1])
            middle = (look_up(source, rows[-len(out) :]) if first else source[-len(out) :]) + out
            x = layer.after_attention(middle)
        operand = look_up(table, rows[self.operand_position])
        return {"operand": operand, "attention_out": out[-1], "post_attention": middle[-1], "post_mlp": x[-1]}


class _BenchmarkLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, heads)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def before_attention(self, x: Tensor) -> Tensor:
        return self.norm1(x)

    def attend(self, x: Tensor, rows: Tensor | None, last_only: bool) -> Tensor:
        projections = list(zip(self.attn.in_proj_weight.chunk(3), self.attn.in_proj_bias.chunk(3), strict=True))
        return self.attn.out_proj(causal_attention(x, rows, last_only, projections, self.attn.num_heads))

    def after_attention(self, h: Tensor) -> Tensor:
        return h + self.mlp(self.norm2(h))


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
    ) -> None:
        super().__init__()
        head_width(width, heads)
        self.operand_position = operand_position
        self.tok_emb, self.pos_emb = nn.Embedding(vocab, width), nn.Parameter(torch.randn(length, width))
        self.layers = nn.ModuleList(_BenchmarkLayer(width, heads, hidden) for _ in range(layers))
        self.ln, self.head = nn.LayerNorm(width), nn.Linear(width, max(vocab, classes), bias=False)


class _PowerLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attn = nn.ParameterDict({f"W_{name}": nn.Linear(width, width, bias=False).weight for name in "QKVO"})
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, width, bias=False))

    def before_attention(self, x: Tensor) -> Tensor:
        return x

    def attend(self, x: Tensor, rows: Tensor | None, last_only: bool) -> Tensor:
        projections = [(self.attn[f"W_{name}"], None) for name in "QKV"]
        return causal_attention(x, rows, last_only, projections, self.heads) @ self.attn["W_O"].T

    def after_attention(self, h: Tensor) -> Tensor:
        h = self.norm1(h)
        return self.norm2(h + self.mlp(h))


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
    ) -> None:
        super().__init__()
        head_width(width, heads)
        self.operand_position = operand_position
        self.tok_emb = nn.Embedding(vocab, width)
        column = torch.arange(width)
        angle = torch.arange(length)[:, None] / 10_000 ** ((column - column % 2) / width)
        self.register_buffer("pos_emb", torch.where(column % 2 == 0, angle.sin(), angle.cos()))
        self.layers = nn.ModuleList(_PowerLayer(width, heads, hidden) for _ in range(layers))
        self.ln, self.head = nn.Identity(), nn.Linear(width, max(vocab, classes), bias=False)
