"""The Fourier study's transformer."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.models import shortcuts
from grokking.models.attention import Attention, Stream


def _normal(rows: int, columns: int, fan: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * fan**-0.5)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.attn = Attention(width, heads, {f"W_{name}": _normal(width, width, width) for name in "QKVO"})
        self.W_in, self.b_in = _normal(hidden, width, width), nn.Parameter(torch.zeros(hidden))
        self.activation = nn.ReLU()
        self.W_out, self.b_out = _normal(width, hidden, width), nn.Parameter(torch.zeros(width))

    def forward(self, x: Stream) -> Stream:
        h = x + self.attn(x)
        return h + self.mlp_out(self.neurons(h))

    def neurons(self, h: Tensor) -> Tensor:
        return self.activation(F.linear(h, self.W_in, self.b_in))

    def mlp_out(self, neurons: Tensor) -> Tensor:
        return F.linear(neurons, self.W_out, self.b_out)


class Transformer(nn.Module):
    """Causal attention and a ReLU MLP, without LayerNorm, read at the last position.

    The architecture and initialisation of Nanda et al. (2023), arXiv:2301.05217, at any depth.
    """

    embedding_name, unembedding_name = "W_E", "W_U"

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
        self.W_E, self.W_pos = _normal(vocab, width, width), _normal(length, width, width)
        self.blocks = nn.Sequential(*(Block(width, heads, hidden) for _ in range(layers)))
        outputs = max(vocab, classes)
        self.W_U = _normal(outputs, width, outputs)

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        return self.readout(self.blocks(F.embedding(tokens, self.W_E) + self.W_pos)[:, -1])

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return F.linear(stream, self.W_U)

    def logit_map(self) -> Float[Tensor, "C hidden"]:
        last: Any = self.blocks[-1]
        return self.W_U @ last.W_out

    sites = shortcuts.transformer_sites
    fast_forward = shortcuts.transformer_logits
