"""Where each named parameter lies in a flat vector."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from grokking.errors import UserError, nearest

_PROJECTION = re.compile(r"(?<=attn\.)W_([QKVO])$|\b([qkvo]|out)_proj[._]weight$")


class Block(NamedTuple):
    """A matrix inside the flat vector."""

    span: slice
    shape: tuple[int, ...]

    def of(self, flat: Float[Tensor, "*batch P"]) -> Tensor:
        return flat[..., self.span].unflatten(-1, self.shape)


class Layout:
    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self.blocks: dict[str, Block] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.blocks[name] = Block(slice(self.size, self.size + math.prod(shape)), tuple(shape))
            self.size += math.prod(shape)

    def named(self, flat: Float[Tensor, "*batch P"]) -> dict[str, Tensor]:
        """Views of the vector, one for each parameter."""
        parts = flat.split([math.prod(block.shape) for block in self.blocks.values()], dim=-1)
        return {
            name: part.reshape((*flat.shape[:-1], *block.shape))
            for (name, block), part in zip(self.blocks.items(), parts, strict=True)
        }

    def flat(self, named: Mapping[str, Tensor]) -> Float[Tensor, "*batch P"]:
        """The inverse of `named`."""
        parts = []
        for name, block in self.blocks.items():
            batch = named[name].shape[: named[name].ndim - len(block.shape)]
            parts.append(named[name].reshape((*batch, -1)))
        return torch.cat(parts, dim=-1)

    def select(self, patterns: Sequence[str]) -> "Layout":
        """The parameters whose names match any of the shell-style patterns."""
        if not patterns:
            raise UserError("`parameters` needs at least one name or pattern.")
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in self.blocks):
                raise UserError(f"No parameter matches {pattern}. {nearest(pattern, self.blocks)}")
        names = [name for name in self.blocks if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return Layout({name: self.blocks[name].shape for name in names})

    @cached_property
    def attention(self) -> list[slice]:
        """The spans of attention weights and biases, known by their names."""
        return [block.span for name, block in self.blocks.items() if re.search("attn|attention", name)]

    @cached_property
    def matrices(self) -> dict[str, Block]:
        """The attention matrices as `L0.W_Q` and so on, if each layer's four can be told by name. Else every matrix."""
        layers: defaultdict[str, list[tuple[str, Block]]] = defaultdict(list)
        for name, block in self.blocks.items():
            if name.endswith("in_proj_weight") and len(block.shape) == 2 and block.shape[0] == 3 * block.shape[1]:
                width, start = block.shape[1], block.span.start
                spans = [slice(start + i * width**2, start + (i + 1) * width**2) for i in range(3)]
                parts = [(kind, Block(span, (width, width))) for kind, span in zip("QKV", spans, strict=True)]
                layers[name.removesuffix("in_proj_weight")] += parts
            elif match := _PROJECTION.search(name):
                layers[name[: match.start()]].append(((match[1] or match[2])[0].upper(), block))
        unknown = any(re.search(r"qkv|c_attn", name) for name in self.blocks)
        if (
            unknown
            or not layers
            or any(sorted(kind for kind, _ in layer) != sorted("QKVO") for layer in layers.values())
        ):
            return {name: block for name, block in self.blocks.items() if len(block.shape) >= 2}
        return {f"L{i}.W_{kind}": block for i, layer in enumerate(layers.values()) for kind, block in layer}
