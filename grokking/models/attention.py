"""Attention over a handful of tokens, with the first layer computed on the table of distinct inputs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from grokking.errors import UserError

Table = Float[Tensor, "L vocab d"]  # Every token at every position.


def head_width(width: int, heads: int) -> int:
    if width % heads:
        raise UserError(f"model.width={width} must be a multiple of model.heads={heads}.")
    return width // heads


def table_rows(tokens: Int[Tensor, "B L"], table: Table) -> Int[Tensor, "L B"]:
    return tokens.T + torch.arange(len(table), device=tokens.device)[:, None] * table.shape[1]


def look_up(table: Table, rows: Tensor) -> Tensor:
    return F.embedding(rows, table.flatten(0, 1))


def causal_attention(
    x: Tensor,
    rows: Tensor | None,
    last_only: bool,
    projections: Sequence[tuple[Tensor, Tensor | None]],
    heads: int,
) -> Float[Tensor, "Q B d"]:
    """The heads' outputs for x [L, B, d], or for the table x as looked up by `rows`.

    `projections` are the weights and biases of the queries, keys and values.
    """
    first = len(x) - 1 if last_only else 0
    q, k, v = (F.linear(part, *weights) for part, weights in zip((x[first:], x, x), projections, strict=True))
    if rows is not None:
        q, k, v = look_up(q, rows[first:] - first * x.shape[1]), look_up(k, rows), look_up(v, rows)
    q, k, v = (part.unflatten(-1, (heads, -1)) for part in (q, k, v))
    mixed = []
    for i, query in enumerate(q.unbind(), start=first):  # Sequences are too short for batched products.
        pattern = ((query * k[: i + 1]).sum(-1, keepdim=True) * q.shape[-1] ** -0.5).softmax(dim=0)
        mixed.append((pattern * v[: i + 1]).sum(0).flatten(-2))
    return torch.stack(mixed)
