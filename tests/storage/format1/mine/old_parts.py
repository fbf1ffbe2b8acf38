"""A user's parts, as they stood when the runs in `runs.tar.xz` were trained."""

import numpy as np
import torch
from torch import nn

from grokking.callbacks import Intervention


class Halve(Intervention):
    def weights(self, params, step):
        return params / 2


class Net(nn.Module):
    def __init__(self, vocab, classes, kind: str, width: int, hidden: int):
        super().__init__()
        self.kind, self.embed = kind, nn.Embedding(vocab, width)
        self.attn = nn.ModuleDict({name: nn.Linear(width, width) for name in ("q_proj", "k_proj", "v_proj")})
        if kind == "projections":
            self.attn["out_proj"] = nn.Linear(width, width)
        if kind == "post":
            self.attn = nn.ModuleDict({"post_mlp": nn.Linear(width, width), "last": nn.Linear(width, width)})
        if kind in ("sound", "tensor", "numpy"):
            self.attn = nn.ModuleDict()
        if kind == "numpy":
            self.embed.weight.data = torch.tensor(np.random.randn(vocab, width)).float()
        self.mix = torch.randn(width) if kind == "tensor" else 1
        self.head = nn.Linear(width, classes)

    def forward(self, tokens):
        x = self.embed(tokens).sum(1) * self.mix
        for layer in self.attn.values():
            x = x + layer(x).tanh()
        return self.head(x)
