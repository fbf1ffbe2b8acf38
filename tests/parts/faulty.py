"""Users' parts that go wrong in each of the ways that the framework must withstand."""

import argparse
import os
import random
import signal
from collections import deque
from pathlib import Path

import lightning as L
import numpy as np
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


class Typo(Intervention):
    def gradients(self, gradient, step):
        return 2 * gradient


class TypoBesideAHook(Typo):
    def weights(self, params, step):
        return self.gradient_of(params)

    def gradient_of(self, params):
        return params


class LightningHook(Intervention):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        optimizer.zero_grad()


class OnlyReports(Intervention):
    def report(self):
        return {}


class ProbeTypo(Probe):
    def measures(self, rows):
        return {}


class NumpyNoise(Intervention):
    def update(self, update, step):
        return update * np.random.rand()


class _Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


class Awkward(nn.Module):
    """Each kind holds or does one thing that a function of a flat vector could get wrong."""

    def __init__(self, vocab, classes, kind, width=8, hidden=16, act: nn.Module | None = None):
        super().__init__()
        self.kind, self.embed, self.head = kind, nn.Embedding(vocab, width), nn.Linear(width, classes)
        self.act, self.drop, self.calls = act or nn.Identity(), nn.Dropout(0.3 * (kind == "dropout")), 0
        self.norm = nn.BatchNorm1d(width) if kind == "batch_norm" else nn.Identity()
        self.phase = nn.Parameter(torch.randn(width, dtype=torch.cfloat)) if kind == "complex" else 1
        self.mix = torch.randn(width) if kind == "tensor" else 1
        if kind == "closure":
            mix = torch.randn(width)
            self.act = _Apply(lambda x: x * mix)
        if kind in ("numpy", "unseeded"):
            source = np.random if kind == "numpy" else np.random.default_rng()
            self.embed.weight.data = torch.tensor(source.standard_normal((vocab, width))).float()
        self._mean, self.helper = torch.zeros(width), argparse.Namespace(calls=0)
        if kind == "generators":
            self._drawn, self.generator = np.random.default_rng(np.random.randint(99)), torch.Generator().manual_seed(1)
        if kind == "hook":
            self.head.weight.register_hook(lambda gradient: gradient * 0)

    def forward(self, tokens):
        x = self.drop(self.norm(self.act(self.embed(tokens).sum(1) * self.mix)))
        if self.kind == "counter":
            self.calls += self.training
            x = x * (1 + self.calls / 10)
        if self.kind == "hidden_state" and self.training:
            self._mean = 0.9 * self._mean + 0.1 * x.detach().mean(0)
            x = x - self._mean
        if self.kind == "generators" and self.training:
            x = x * self._drawn.uniform(0.5, 1.5) + torch.randn((), generator=self.generator, dtype=torch.float32)
        if self.kind == "helper":
            self.helper.calls += 1
            x = x * self.helper.calls
        if self.kind == "numpy_noise" and self.training:
            x = x * np.random.uniform(0.5, 1.5)
        x = {"complex": lambda: (x * self.phase).abs(), "autograd": lambda: _Cube.apply(x / 2), "cast": x.float}.get(
            self.kind, lambda: x
        )()
        return self.head(x)


class _Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Halver(L.Callback):
    """Keeps state, acts at the end of each epoch, and logs."""

    def __init__(self):
        self.epochs = 0

    def on_train_epoch_end(self, trainer, module):
        self.epochs += 1
        for weight in module.parameters():
            weight.data *= 1 - 0.1 / self.epochs

    def on_train_batch_end(self, trainer, module, *_):
        module.log("global_step_seen", float(trainer.global_step))

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


class OnlyValidates(L.Callback):
    def on_validation_end(self, trainer, module):
        trainer.should_stop = True


class Averager(Intervention):
    """Keeps ordinary Python state between steps."""

    def __init__(self, kind: str = "plain"):
        self.kind = kind

    def prepare(self, run):
        self.count, self.last, self.dice = 0, deque(maxlen=12), random.Random(run.seed)
        self.helper = argparse.Namespace(count=0)

    def between(self, params, rows):
        self.count += 1
        self.helper.count += self.kind == "helper"
        self.last.append(params.clone())
        return torch.stack(list(self.last)).mean(0) * self.dice.random() if self.count % 5 == 0 else params


class CountsForTheStep(Averager):
    def gradient(self, gradient, step):
        return gradient * self.factor()

    def factor(self):
        return self.count


class FarTypo(SeededConstant):
    @staticmethod
    def grad(gradient, step):
        return 2 * gradient


class SetsUp(SeededConstant):
    def setup(self, trainer, module, stage):
        module.zero_grad()
