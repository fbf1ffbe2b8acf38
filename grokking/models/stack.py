"""What the attention models share: embed, pass through the layers, read out."""

from jaxtyping import Float, Int
from torch import Tensor, nn

from grokking.errors import UserError
from grokking.models import shortcuts
from grokking.models.attention import Stream
from grokking.models.shortcuts import Sites

Logits = Float[Tensor, "B *L C"]


class Layer(nn.Module):
    def forward(self, x: Stream) -> Stream:
        return self.after_attention(self.attend(x)[1])

    def attend(self, x: Stream) -> tuple[Stream, Stream]:
        """The attention's output, and the stream once that is added."""
        raise NotImplementedError

    def after_attention(self, h: Tensor) -> Tensor:
        raise NotImplementedError


class Stack(nn.Module):
    read_position = -1

    def __init__(
        self,
        vocab: int,
        length: int,
        operand_position: int,
        features: int,
        per_position: bool,
        dropout: float,
        shortcut: bool = True,
    ) -> None:
        """`shortcut` says that the shortcuts are written for these options. They never drop anything out."""
        super().__init__()
        if features:
            name = type(self).__name__.lower()
            raise UserError(f"model={name} reads tokens, and this task's inputs are real features. Use model=mlp.")
        self.operand_position, self.per_position, self.drops = operand_position, per_position, dropout > 0
        self.shortcut = shortcut and not per_position and vocab * length <= shortcuts.MOST_ROWS

    def forward(self, tokens: Int[Tensor, "B L"]) -> Logits:
        stream = self.through_layers(self.embed(tokens))
        return self.readout(stream if self.per_position else stream[:, self.read_position])

    def fast_forward(self, tokens: Int[Tensor, "B L"]) -> Logits:
        return self.short_logits(tokens) if self.takes_shortcut() else self.forward(tokens)

    def takes_shortcut(self) -> bool:
        return self.shortcut and not (self.drops and self.training)

    def sites(self, tokens: Int[Tensor, "B L"]) -> Sites:
        """The operand's embedding, and the last layer's activations at the position that is read."""
        if self.per_position:
            raise UserError("Sites lie at the one position that is read, and this task is read at every position.")
        if self.takes_shortcut():
            return self.short_sites(tokens)
        embedded, last = self.embed(tokens), self.stack()[-1]
        assert isinstance(last, Layer)
        out, middle = (stream[:, self.read_position] for stream in last.attend(self.stack()[:-1](embedded)))
        found = {"operand": embedded[:, self.operand_position], "attention_out": out, "post_attention": middle}
        return found | {"post_mlp": last.after_attention(middle)}

    def through_layers(self, x: Stream) -> Stream:
        return self.stack()(x)

    def short_logits(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B C"]:
        return self.readout(self.short_sites(tokens)["post_mlp"])

    def short_sites(self, tokens: Int[Tensor, "B L"]) -> Sites:
        raise NotImplementedError

    def embed(self, tokens: Int[Tensor, "B L"]) -> Stream:
        raise NotImplementedError

    def stack(self) -> nn.Sequential:
        raise NotImplementedError

    def readout(self, stream: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch C"]:
        raise NotImplementedError


def decoder_outputs(vocab: int, classes: int, p: int | None, per_position: bool) -> int:
    """On an operation a decoder has a logit for every token, as in its paper. Other tasks have p = 0."""
    return classes if per_position or p == 0 else max(vocab, classes)
