"""Users' parts that go wrong in each of the ways that the framework must withstand."""

import os
import signal
from pathlib import Path

import torch
from torch import nn

from grokking.callbacks import Intervention, Probe


class Trouble(Probe):
    def __init__(self, kind: str, at: int = 20, seed: int = 1, once: str | None = None):
        self.kind, self.at, self.seed, self.once = kind, at, seed, once

    def observe(self, population):
        if self.kind == "crowd" and len(population.live) > 1 and population.step >= self.at:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().observe(population)

    def measure(self, rows):
        if rows.step != self.at or self.seed not in [run.seed for run in rows.runs]:
            return {}
        if self.once:
            if Path(self.once).exists():
                return {}
            Path(self.once).touch()
        if self.kind == "raise":
            raise ZeroDivisionError("my probe is broken")
        if self.kind.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.kind))
        return {}


class Misuse(Intervention):
    def __init__(self, kind: str):
        self.kind, self.calls = kind, 0

    def gradient(self, gradient, step):
        if self.kind == "in_place":
            step.params.mul_(0.5)
        if self.kind == "counter":
            self.calls += 1
        if self.kind == "late":
            self.previous = gradient
        if self.kind == "branch" and gradient.norm() > 0.1:
            return -gradient
        return gradient.sum() if self.kind == "shape" else gradient


class SeededConstant(Intervention):
    def prepare(self, run):
        self.frozen = run.seed + 1

    def update(self, update, step):
        return update * (torch.arange(len(update)) % self.frozen > 0)


class Odd(nn.Module):
    def __init__(self, vocab, classes, kind, width=8, hidden=16):
        super().__init__()
        self.table, self.kind = nn.Parameter(torch.randn(vocab, width)), kind
        self.norm = nn.BatchNorm1d(width) if kind == "batch_norm" else nn.Identity()
        self.register_buffer("features", torch.randn(width, hidden))
        self.head = nn.Linear(hidden, classes - (kind == "narrow"))

    def forward(self, tokens):
        return self.head((self.norm(self.table[tokens].sum(1)) @ self.features).relu())
