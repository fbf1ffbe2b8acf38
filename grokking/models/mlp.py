"""A multi-layer perceptron."""

import copy
from collections import OrderedDict
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, Shaped
from pydantic import Field
from torch import Tensor, nn

from grokking.config import Decay, Positive, Real, Whole, Width
from grokking.errors import UserError
from grokking.models.parts import ACTIVATIONS, NORMS, Activation, Norm, Quadratic

# The sizes in mlp.yaml. Where a size has no effect it must be left at this, so that one model is one run.
WIDTH, HIDDEN = 128, 256


class OneHotLinear(nn.Module):
    """`nn.Linear` on the tokens' one-hots side by side, by lookup.

    `weight` has a row for each token at each position. Position `first` leads, and the others follow it in a cycle.
    """

    def __init__(self, vocab: int, length: int, first: int, outputs: int, bias: bool) -> None:
        super().__init__()
        stock = nn.Linear(length * vocab, outputs, bias)
        self.weight, self.bias = nn.Parameter(stock.weight.detach().T.contiguous()), stock.bias
        self.vocab, self.first = vocab, first

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B n"]:
        total = F.embedding(_own_rows(tokens, self.vocab, self.first), self.weight).sum(1)
        return total if self.bias is None else total + self.bias


class SeparateEmbedding(nn.Embedding):
    """A table for each position, laid out as in `OneHotLinear`."""

    def __init__(self, vocab: int, length: int, first: int, width: int) -> None:
        super().__init__(length * vocab, width)
        self.vocab, self.length, self.first = vocab, length, first

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B L d"]:
        return super().forward(_own_rows(tokens, self.vocab, self.first))

    def through(self, linear: nn.Linear, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B n"]:
        """A linear map of the embeddings side by side. It is applied to the tables, which are shorter than a batch."""
        weights = linear.weight.unflatten(1, (self.length, -1)).roll(-self.first, 1)
        table = torch.einsum("lvd,nld->lvn", self.weight.unflatten(0, (self.length, -1)), weights).flatten(0, 1)
        total = F.embedding(_own_rows(tokens, self.vocab, self.first), table).sum(1)
        return total if linear.bias is None else total + linear.bias


def _own_rows(tokens: Int[Tensor, "B L"], vocab: int, first: int) -> Int[Tensor, "B L"]:
    length = tokens.shape[1]
    return tokens + (torch.arange(length, device=tokens.device) - first) % length * vocab


class Mean(nn.Module):
    def forward(self, h: Float[Tensor, "B n"]) -> Float[Tensor, "B 1"]:
        return h.mean(-1, keepdim=True)


class Mlp(nn.Module):
    """Embeddings or one-hots side by side, or real features, then `layers` of linear map, norm, activation, dropout."""

    def __init__(
        self,
        vocab: int,
        classes: int,
        length: int,
        width: Width,
        hidden: Width,
        layers: Annotated[Whole, Field(ge=0, le=64)],
        dropout: Decay = 0.0,
        activation: Literal[Activation, "quadratic"] = "relu",
        norm: Literal[Norm, "batch"] = "none",
        *,
        curvature: Real = 1.0,
        one_hot: bool = False,
        separate: bool = False,
        bias: bool = True,
        head: Literal["linear", "no_bias", "mean", "binary"] = "linear",
        init: Literal["torch", "fan_in"] = "torch",
        init_std: Positive | None = None,
        output_scale: Positive = 1.0,
        centred: bool = False,
        operand_position: int = 0,
        features: int = 0,
        per_position: bool = False,
    ) -> None:
        super().__init__()
        if per_position:
            raise UserError("model=mlp is not causal, and this task is read at every position. Use model=transformer.")
        if features:
            _refuse("on real features", width=width != WIDTH, one_hot=one_hot, separate=separate)
        if one_hot:
            _refuse("on one-hot inputs", width=width != WIDTH, separate=separate)
        if not layers:
            changed = {"hidden": hidden != HIDDEN, "activation": activation != "relu", "norm": norm != "none"}
            _refuse("with model.layers=0", **changed, dropout=dropout > 0)
        _refuse("without model.activation=quadratic", curvature=curvature != 1 and activation != "quadratic")
        _refuse("with model.bias=false", head=head == "no_bias" and not bias)
        if head == "mean" and (classes != 1 or not layers):
            raise UserError("model.head=mean needs a hidden layer, and a task with one real target.")
        if head == "binary" and classes != 2:
            raise UserError(f"model.head=binary needs two classes, and this task has {classes} outputs.")
        _refuse("beside model.init_std", init=init != "torch" and init_std is not None)
        if centred and (dropout or norm == "batch"):
            raise UserError("model.centred needs one initial output for each input, so no dropout or batch norm.")

        def linear(index: int, outputs: int, bias: bool) -> nn.Module:
            if one_hot and not index:
                return OneHotLinear(vocab, length, operand_position, outputs, bias)
            return nn.Linear(hidden if index else features or length * width, outputs, bias)

        def units() -> nn.Module:
            """One module, so that the linear maps have the same names under every option."""
            parts = OrderedDict(norm=NORMS[norm](hidden)) if norm != "none" else OrderedDict()
            parts["activation"] = Quadratic(curvature) if activation == "quadratic" else ACTIVATIONS[activation]()
            parts |= {"dropout": nn.Dropout(dropout)} if dropout else {}
            return nn.Sequential(parts) if len(parts) > 1 else parts["activation"]

        self.output_scale, self.binary, self.separate_tables = output_scale, head == "binary", one_hot or separate
        self.tok_emb: nn.Embedding | None = None
        if separate:
            self.tok_emb = SeparateEmbedding(vocab, length, operand_position, width)
        elif not (features or one_hot):
            self.tok_emb = nn.Embedding(vocab, width)
        self.body = nn.Sequential(*(part for i in range(layers) for part in (linear(i, hidden, bias), units())))
        outputs = 1 if self.binary else classes
        self.head = Mean() if head == "mean" else linear(layers, outputs, bias and head == "linear")
        self.unembedding_name = "head.weight" if isinstance(self.head, nn.Linear) else ""
        if one_hot:
            self.embedding_name = "body.0.weight" if layers else "head.weight"
        if init_std or init == "fan_in":
            self._draw_normal(init_std)
        self.initial = None
        if centred:
            self.initial = copy.deepcopy(self).requires_grad_(False)
        if norm == "batch":
            self.unfused = "batch norm changes its buffers as it trains"

    def forward(self, inputs: Shaped[Tensor, "B *shape"]) -> Float[Tensor, "B C"]:
        return self._read(self._units(inputs), inputs)

    def fast_forward(self, inputs: Shaped[Tensor, "B *shape"]) -> Float[Tensor, "B C"]:
        if not (isinstance(self.tok_emb, SeparateEmbedding) and len(self.body)):
            return self(inputs)
        first: Any = self.body[0]
        return self._read(self.body[1:](self.tok_emb.through(first, inputs)), inputs)

    def logit_map(self) -> Float[Tensor, "C n"]:
        if not isinstance(self.head, nn.Linear):
            raise UserError("This mlp has no read-out. That needs a hidden layer and a linear model.head.")
        return self.output_scale * (_two_logits(self.head.weight.T).T if self.binary else self.head.weight)

    def last_layer(self, inputs: Shaped[Tensor, "B *shape"]) -> tuple[Tensor, Tensor, Tensor]:
        """The last hidden units [B, n], the norms of their incoming weights [n], and the logits without them [B, C]."""
        if not len(self.body):
            raise UserError("This mlp has no hidden layer.")
        incoming: Any = self.body[-2]
        units, norms = self._units(inputs), incoming.weight.norm(dim=0 if isinstance(incoming, OneHotLinear) else 1)
        return units, norms, self._read(torch.zeros_like(units), inputs)

    def _units(self, inputs: Tensor) -> Tensor:
        x = inputs if self.tok_emb is None else self.tok_emb(inputs)
        return self.body(x.unsqueeze(-1).flatten(1))

    def _read(self, units: Tensor, inputs: Tensor) -> Tensor:
        outputs = _two_logits(self.head(units)) if self.binary else self.head(units)
        outputs = outputs if self.output_scale == 1 else self.output_scale * outputs
        return outputs if self.initial is None else outputs - self.initial(inputs)

    def _draw_normal(self, std: float | None) -> None:
        """Without a `std` it is 1 / √fan-in, where an embedding's fan is its width."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding | OneHotLinear):
                fan = module.weight.shape[0 if isinstance(module, OneHotLinear) else 1]
                nn.init.normal_(module.weight, std=std or fan**-0.5)
            if isinstance(module, nn.Linear | OneHotLinear) and module.bias is not None:
                nn.init.zeros_(module.bias)


def _two_logits(score: Float[Tensor, "B 1"]) -> Float[Tensor, "B 2"]:
    """They differ by the score, which is positive for class 1."""
    return torch.cat([-score, score], dim=1) / 2


def _refuse(where: str, **changed: bool) -> None:
    for name in filter(changed.get, changed):
        hint = " The hidden layers' size is model.hidden." if name == "width" else ""
        raise UserError(f"model.{name} has no effect {where}.{hint}")
