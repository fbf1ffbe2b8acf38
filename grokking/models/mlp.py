"""A multi-layer perceptron."""

import itertools

from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.config import Depth, Width


class Mlp(nn.Module):
    """The tokens' embeddings side by side, then `layers` hidden ReLU layers."""

    def __init__(self, vocab: int, classes: int, length: int, width: Width, hidden: Width, layers: Depth) -> None:
        super().__init__()
        self.tok_emb = nn.Embedding(vocab, width)
        sizes = itertools.pairwise([length * width] + [hidden] * layers)
        self.body = nn.Sequential(*(part for size in sizes for part in (nn.Linear(*size), nn.ReLU())))
        self.head = nn.Linear(hidden, classes)

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        return self.head(self.body(self.tok_emb(tokens).flatten(1)))
