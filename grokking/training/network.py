"""An ordinary `nn.Module`, seen as a function of one flat vector of weights."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.func import functional_call

from grokking.config import Config, targets
from grokking.errors import UserError
from grokking.measures.layout import Block, Layout
from grokking.tasks.task import Task


def build_model(config: Config, task: Task) -> nn.Module:
    """The model with the initial weights of the config's seed, drawn on the CPU."""
    facts = {"p": task.p, "vocab": task.vocab, "classes": task.classes, "length": task.tokens.shape[1]}
    facts["operand_position"] = config.tokens.index("a")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        model = targets.build(config.model, "model", **facts)
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_={config.model['_target_']} does not give an nn.Module.")
    return model


def trainable(model: nn.Module) -> dict[str, Tensor]:
    return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}


def constants(model: nn.Module) -> dict[str, Tensor]:
    """Buffers and frozen parameters: what a model holds beside its row."""
    frozen = {name: weight.detach() for name, weight in model.named_parameters() if not weight.requires_grad}
    return frozen | dict(model.named_buffers())


class _Methods(nn.Module):
    """Lets `functional_call` reach methods other than `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, method: str, *arguments: Tensor) -> Any:
        return getattr(self.model, method)(*arguments)


class Network:
    """Runs a model on any row. The model's own trainable weights are never read."""

    def __init__(self, model: nn.Module, task: Task) -> None:
        self.model, self.p = model, task.p
        self.layout = Layout({name: weight.shape for name, weight in trainable(model).items()})
        self._methods, self.constants = _Methods(model.eval()), constants(model)
        tables = [
            f"{name}.weight".lstrip(".")
            for name, module in model.named_modules()
            if isinstance(module, nn.Embedding) and module.num_embeddings >= task.p
        ]
        name = getattr(model, "embedding_name", next(iter(tables), ""))
        self.embedding = self.layout.blocks.get(name)
        linear = [f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)]
        self.unembedding = self.layout.blocks.get(getattr(model, "unembedding_name", linear[-1] if linear else ""))

    @property
    def hidden_matrices(self) -> dict[str, Block]:
        """All matrices but the embeddings of tokens and positions, and the read-out."""
        return {
            name: block
            for name, block in self.layout.blocks.items()
            if len(block.shape) == 2 and block not in (self.embedding, self.unembedding) and "pos" not in name
        }

    def logits(
        self, params: Float[Tensor, " P"], tokens: Int[Tensor, "B L"], training: bool = False
    ) -> Float[Tensor, "B C"]:
        if self.model.training != training:
            self.model.train(training)
        # A shortcut is never inherited: it would miss whatever the subclass changed.
        method = "fast_forward" if "fast_forward" in vars(type(self.model)) else "__call__"
        return self._call(params, method, tokens).to(params.dtype)

    def sites(self, params: Float[Tensor, " P"], tokens: Int[Tensor, "B L"]) -> dict[str, Tensor]:
        """Named activations, each [B, d]: `operand`, `attention_out`, `post_attention` and `post_mlp`."""
        self.model.eval()
        return dict(self._call(params, "sites", tokens))

    def readout(self, params: Float[Tensor, " P"], stream: Float[Tensor, "B d"]) -> Float[Tensor, "B C"]:
        """The logits that follow from a `post_mlp` stream."""
        return self._call(params, "readout", stream)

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
            return self._call(params, "logit_map")
        if self.unembedding is None:
            raise UserError(
                f"{type(self.model).__name__} has no read-out. End it in an nn.Linear, or name a parameter in "
                "its attribute `unembedding_name`."
            )
        return self.unembedding.of(params)

    def require_sites(self) -> None:
        if not (hasattr(self.model, "sites") and hasattr(self.model, "readout")):
            raise UserError(f"{type(self.model).__name__} needs the methods `sites` and `readout` for this.")

    def _call(self, params: Tensor, method: str, *arguments: Tensor) -> Any:
        fixed = {
            name: value.to(params.device, params.dtype if value.is_floating_point() else None)
            for name, value in self.constants.items()
        }
        weights = {f"model.{name}": value for name, value in (fixed | self.layout.named(params)).items()}
        return functional_call(self._methods, weights, (method, *arguments))
