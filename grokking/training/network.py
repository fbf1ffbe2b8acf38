"""An ordinary `nn.Module`, seen as a function of one flat vector of weights."""

import re
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.func import functional_call

from grokking.backend.precision import float64
from grokking.errors import UserError
from grokking.measures.layout import Block, Layout
from grokking.training.modules import activations, constants, trainable

_POSITIONS = re.compile(r"(?i)(^|[._])(pe|pos|positions?|positional|pos_?emb\w*|wpe)([._]|$)")


def _like(inputs: Tensor, params: Tensor) -> Tensor:
    return inputs.to(params.dtype) if inputs.is_floating_point() else inputs


class _Methods(nn.Module):
    """Lets `functional_call` reach methods other than `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, method: str | Callable[..., Any], *arguments: Any) -> Any:
        return getattr(self.model, method)(*arguments) if isinstance(method, str) else method(self.model, *arguments)


class Network:
    """Runs a model on any row. The model's own trainable weights are never read."""

    def __init__(self, model: nn.Module, p: int, foreign: bool = True, vocab: int = 0, classes: int = 0) -> None:
        """Where the task's sizes are given, they tell the embedding and the read-out from the other layers."""
        self.model, self.p, self._methods = model, p, _Methods(model)
        self.foreign = foreign  # Whether the user's code built it, and so may have done anything to it.
        self.layout = Layout({name: weight.shape for name, weight in trainable(model).items()})
        self._complex = [name for name, w in model.named_parameters() if w.requires_grad and w.is_complex()]
        self._tables, self._linear = (
            {f"{name}.weight".lstrip("."): module for name, module in model.named_modules() if isinstance(module, kind)}
            for kind in (nn.Embedding, nn.Linear)
        )
        tables = [name for name, table in self._tables.items() if len(table.weight) >= p > 0]
        name = min(tables, key=lambda n: (bool(_POSITIONS.search(n)), len(self._tables[n].weight) != vocab), default="")
        last = min(
            reversed(self._linear), key=lambda n: len(self._linear[n].weight) not in (classes, vocab), default=""
        )
        self.embedding = self.layout.blocks.get(getattr(model, "embedding_name", name))
        self.unembedding = self.layout.blocks.get(getattr(model, "unembedding_name", last))

    @property
    def holds_more_than_its_row(self) -> bool:
        """Then it may differ between seeds, and a checkpoint must keep the rest."""
        return self.foreign or not all(weight.requires_grad for weight in self.model.parameters())

    @property
    def hidden_matrices(self) -> dict[str, Block]:
        """All matrices but the embeddings and the read-out. A bare parameter is known for positions by its name."""
        return {
            name: block
            for name, block in self.layout.blocks.items()
            if len(block.shape) == 2
            and block not in (self.embedding, self.unembedding)
            and name not in (*self._tables, *self._complex)
            and (name in self._linear or not _POSITIONS.search(name))
        }

    def set_mode(self, training: bool) -> None:
        if self.foreign or self.model.training != training:  # A user's submodules may be in either mode.
            self.model.train(training)

    def logits(
        self, params: Float[Tensor, " P"], tokens: Int[Tensor, "B L"], training: bool = False
    ) -> Float[Tensor, "B C"]:
        self.set_mode(training)
        method = "fast_forward" if not self.foreign and hasattr(self.model, "fast_forward") else "__call__"
        return self.call(params, method, _like(tokens, params)).to(params.dtype)

    def activations(self, params: Float[Tensor, " P"], tokens: Tensor, training: bool = False) -> dict[str, Tensor]:
        self.set_mode(training)
        return dict(self.call(params, activations, _like(tokens, params)))

    def sites(self, params: Float[Tensor, " P"], tokens: Int[Tensor, "B L"]) -> dict[str, Tensor]:
        """Named activations, each [B, d]: `operand`, `attention_out`, `post_attention` and `post_mlp`."""
        self.set_mode(False)
        return dict(self.call(params, "sites", tokens))

    def readout(self, params: Float[Tensor, " P"], stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        """The logits that follow from a `post_mlp` stream."""
        return self.call(params, "readout", stream)

    def embeddings(self, params: Float[Tensor, "*batch P"]) -> Float[Tensor, "*batch p d"]:
        """The embeddings of the operands, without "=" and the operators."""
        if self.embedding is None:
            raise UserError(
                f"{type(self.model).__name__} has no table of embeddings. Give it an nn.Embedding, or name "
                "a parameter in its attribute `embedding_name`."
            )
        return self.embedding.of(params)[..., : self.p, :]

    def logit_map(self, params: Float[Tensor, " P"]) -> Float[Tensor, "C n"]:
        """The linear map to the logits: from the last neurons where the model has one, else the read-out."""
        if hasattr(self.model, "logit_map"):
            return self.call(params, "logit_map")
        if self.unembedding is None:
            raise UserError(
                f"{type(self.model).__name__} has no read-out. End it in an nn.Linear, or name a parameter in "
                "its attribute `unembedding_name`."
            )
        return self.unembedding.of(params)

    def require_same_weights(self, model: nn.Module) -> None:
        if changed := trainable(model).keys() ^ self.layout.blocks.keys():
            raise UserError(f"{min(changed)} has been frozen or thawed since training began. Use intervention=freeze.")

    def require_sites(self) -> None:
        if not (hasattr(self.model, "sites") and hasattr(self.model, "readout")):
            raise UserError(f"{type(self.model).__name__} needs the methods `sites` and `readout` for this.")

    def call(self, params: Tensor, method: str | Callable[..., Any], *arguments: Any) -> Any:
        """One of the model's methods, or a function of the model, with these weights."""
        weights = self.layout.named(params)
        weights |= {name: torch.complex(*weights[name].unbind(-1)) for name in self._complex}
        for name, value in constants(self.model).items():
            weights[name] = value.to(params.device, params.dtype if value.is_floating_point() else None)
        with float64(self.foreign and params.dtype == torch.float64):
            named = {f"model.{name}": value for name, value in weights.items()}
            return functional_call(self._methods, named, (method, *arguments))
