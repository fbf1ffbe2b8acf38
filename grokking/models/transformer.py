"""The Fourier study's transformer."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width
from grokking.models import head_width


def _normal(rows: int, columns: int, fan: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * fan**-0.5)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, head_width(width, heads) ** -0.5
        self.W_Q, self.W_K, self.W_V, self.W_O = (_normal(width, width, width) for _ in range(4))

    def forward(self, x: Tensor, rows: Tensor | None, last_only: bool) -> Float[Tensor, "Q B d"]:
        """Causal attention on x [L, B, d], or on the table x [L, vocab, d] as looked up by `rows` [L, B]."""
        first = len(x) - 1 if last_only else 0
        q, k, v = F.linear(x[first:], self.W_Q), F.linear(x, self.W_K), F.linear(x, self.W_V)
        if rows is not None:
            q = F.embedding(rows[first:] - first * x.shape[1], q.flatten(0, 1))
            k, v = F.embedding(rows, k.flatten(0, 1)), F.embedding(rows, v.flatten(0, 1))
        q, k, v = (part.unflatten(-1, (self.heads, -1)) for part in (q, k, v))
        mixed = []
        for i, query in enumerate(q.unbind(), start=first):  # Sequences are too short for batched products.
            pattern = ((query * k[: i + 1]).sum(-1, keepdim=True) * self.scale).softmax(dim=0)
            mixed.append((pattern * v[: i + 1]).sum(0).flatten(-2))
        return F.linear(torch.stack(mixed), self.W_O)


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

    embedding_name = "W_E"

    def __init__(
        self, vocab: int, classes: int, length: int, width: Width, heads: Width, hidden: Width, layers: Depth
    ) -> None:
        super().__init__()
        self.W_E, self.W_pos = _normal(vocab, width, width), _normal(length, width, width)
        self.blocks = nn.ModuleList(Block(width, heads, hidden) for _ in range(layers))
        outputs = max(vocab, classes)
        self.W_U = _normal(outputs, width, outputs)

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        sites = self._up_to_neurons(tokens)
        last: Any = self.blocks[-1]
        # Nothing stands between W_out and W_U, and their product is narrower than either.
        through_mlp = F.linear(sites["neurons"], self.W_U @ last.W_out)
        return self.readout(sites["post_attention"] + last.b_out) + through_mlp

    def readout(self, stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        return F.linear(stream, self.W_U)

    def sites(self, tokens: Int[Tensor, "B L"]) -> dict[str, Tensor]:
        sites = self._up_to_neurons(tokens)
        last: Any = self.blocks[-1]
        return sites | {
            "post_mlp": sites["post_attention"] + F.linear(sites["neurons"], last.W_out, last.b_out)
        }

    def _up_to_neurons(self, tokens: Tensor) -> dict[str, Tensor]:
        table = self.W_E + self.W_pos[:, None]
        rows = tokens.T + torch.arange(len(table), device=tokens.device)[:, None] * table.shape[1]
        blocks: list[Any] = list(self.blocks)
        x = F.embedding(rows[-1:] if len(blocks) == 1 else rows, table.flatten(0, 1))
        for block in blocks:
            last = block is blocks[-1]
            out = block.attn(table, rows, last) if block is blocks[0] else block.attn(x, None, last)
            middle = x[-len(out) :] + out
            neurons = F.relu(F.linear(middle, block.W_in, block.b_in))
            if not last:
                x = middle + F.linear(neurons, block.W_out, block.b_out)
        return {
            "operand": F.embedding(tokens[:, 0], table[0]),
            "attention_out": out[0],
            "post_attention": middle[0],
            "neurons": neurons[0],
        }
