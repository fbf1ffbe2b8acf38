"""A multi-layer perceptron."""

import copy
from collections import OrderedDict
from typing import Annotated, Literal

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
        self.vocab, self.length, self.first = vocab, length, first

    def forward(self, tokens: Int[Tensor, "B L"]) -> Float[Tensor, "B n"]:
        starts = (torch.arange(self.length, device=tokens.device) - self.first) % self.length * self.vocab
        total = F.embedding(tokens + starts, self.weight).sum(1)
        return total if self.bias is None else total + self.bias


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
        bias: bool = True,
        head: Literal["linear", "no_bias", "mean"] = "linear",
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
            _refuse("on real features", width=width != WIDTH, one_hot=one_hot)
        if one_hot:
            _refuse("on one-hot inputs", width=width != WIDTH)
        if not layers:
            changed = {"hidden": hidden != HIDDEN, "activation": activation != "relu", "norm": norm != "none"}
            _refuse("with model.layers=0", **changed, dropout=dropout > 0)
        _refuse("without model.activation=quadratic", curvature=curvature != 1 and activation != "quadratic")
        _refuse("with model.bias=false", head=head == "no_bias" and not bias)
        if head == "mean" and (classes != 1 or not layers):
            raise UserError("model.head=mean needs a hidden layer, and a task with one real target.")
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

        self.output_scale = output_scale
        self.tok_emb = None if features or one_hot else nn.Embedding(vocab, width)
        self.body = nn.Sequential(*(part for i in range(layers) for part in (linear(i, hidden, bias), units())))
        self.head = Mean() if head == "mean" else linear(layers, classes, bias and head == "linear")
        self.unembedding_name = "head.weight" if isinstance(self.head, nn.Linear) else ""
        if one_hot:
            self.embedding_name = "body.0.weight" if layers else "head.weight"
        if init_std:
            self._draw_normal(init_std)
        self.initial = None
        if centred:
            self.initial = copy.deepcopy(self).requires_grad_(False)
            self.unfused = "a centred model holds its own initial weights"
        if norm == "batch":
            self.unfused = "batch norm changes its buffers as it trains"

    def forward(self, inputs: Shaped[Tensor, "B *shape"]) -> Float[Tensor, "B C"]:
        x = inputs if self.tok_emb is None else self.tok_emb(inputs)
        outputs = self.head(self.body(x.unsqueeze(-1).flatten(1)))
        outputs = outputs if self.output_scale == 1 else self.output_scale * outputs
        return outputs if self.initial is None else outputs - self.initial(inputs)

    def logit_map(self) -> Float[Tensor, "C n"]:
        if not isinstance(self.head, nn.Linear):
            raise UserError("This mlp has no read-out. That needs a hidden layer and a linear model.head.")
        return self.output_scale * self.head.weight

    def _draw_normal(self, std: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding | OneHotLinear):
                nn.init.normal_(module.weight, std=std)
            if isinstance(module, nn.Linear | OneHotLinear) and module.bias is not None:
                nn.init.zeros_(module.bias)


def _refuse(where: str, **changed: bool) -> None:
    for name in filter(changed.get, changed):
        hint = " The hidden layers' size is model.hidden." if name == "width" else ""
        raise UserError(f"model.{name} has no effect {where}.{hint}")
