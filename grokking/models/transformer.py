"""The Fourier study's transformer."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.models.attention import causal_attention, head_width, look_up, table_rows


def _normal(rows: int, columns: int, fan: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * fan**-0.5)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        head_width(width, heads)
        self.heads = heads
        self.W_Q, self.W_K, self.W_V, self.W_O = (_normal(width, width, width) for _ in range(4))

    def forward(self, x: Tensor, rows: Tensor | None, last_only: bool) -> Float[Tensor, "Q B d"]:
        projections = [(self.W_Q, None), (self.W_K, None), (self.W_V, None)]
        return F.linear(causal_attention(x, rows, last_only, projections, self.heads), self.W_O)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.attn = Attention(width, heads)
        self.W_in, self.b_in = _normal(hidden, width, width), nn.Parameter(torch.zeros(hidden))
        self.W_out, self.b_out = _normal(width, hidden, width), nn.Parameter(torch.zeros(width))


class Transformer(nn.Module):
    """Causal attention and a ReLU MLP, without LayerNorm, read at the last position.

    The architecture and initialisation of Nanda et al. (2023), arXiv:2301.05217, at any depth.
    The first layer projects the table of distinct inputs, and the last computes one position.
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
        self.blocks = nn.ModuleList(Block(width, heads, hidden) for _ in range(layers))
        outputs = max(vocab, classes)
        self.W_U = _normal(outputs, width, outputs)

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        sites = self._up_to_neurons(tokens)
        last: Any = self.blocks[-1]
        # Nothing stands between W_out and W_U, and their product is narrower than either.
        through_mlp = F.linear(sites["neurons"], self.logit_map())
        return self.readout(sites["post_attention"] + last.b_out) + through_mlp

    def logit_map(self) -> Float[Tensor, "C hidden"]:
        last: Any = self.blocks[-1]
        return self.W_U @ last.W_out

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return F.linear(stream, self.W_U)

    def sites(self, tokens: Int[Tensor, "B L"]) -> dict[str, Tensor]:
        sites = self._up_to_neurons(tokens)
        last: Any = self.blocks[-1]
        return sites | {"post_mlp": sites["post_attention"] + F.linear(sites["neurons"], last.W_out, last.b_out)}

    def _up_to_neurons(self, tokens: Tensor) -> dict[str, Tensor]:
        table = self.W_E + self.W_pos[:, None]
        rows = table_rows(tokens, table)
        blocks: list[Any] = list(self.blocks)
        x = look_up(table, rows[-1:] if len(blocks) == 1 else rows)
        for block in blocks:
            last = block is blocks[-1]
            out = block.attn(table, rows, last) if block is blocks[0] else block.attn(x, None, last)
            middle = x[-len(out) :] + out
            neurons = F.relu(F.linear(middle, block.W_in, block.b_in))
            if not last:
                x = middle + F.linear(neurons, block.W_out, block.b_out)
        return {
            "operand": look_up(table, rows[self.operand_position]),
            "attention_out": out[0],
            "post_attention": middle[0],
            "neurons": neurons[0],
        }
