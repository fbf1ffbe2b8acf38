"""A user's own model."""

from torch import Tensor, nn


class Bilinear(nn.Module):
    """Multiplies projections of the two operands' embeddings. The task supplies `vocab` and `classes`."""

    def __init__(self, vocab: int, classes: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(vocab, width), nn.Dropout(dropout)
        self.left, self.right, self.head = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        return self.head(self.drop(self.left(x[:, 0]) * self.right(x[:, 1])))
