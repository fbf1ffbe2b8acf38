"""Python state outside the step is never frozen by a trace."""

import sys

import pytest
import torch

from helpers import folder, weights

CODE = """
import numpy as np
import torch
from grokking.callbacks import Intervention

RNG, SETTINGS = np.random.default_rng(0), {"scale": 1.0}

class Net(torch.nn.Module):
    def __init__(self, vocab, classes, width: int, hidden: int):
        super().__init__()
        self.table = torch.nn.Embedding(vocab, classes)
    def forward(self, tokens):
        return self.table(tokens).sum(1) * SETTINGS["scale"]

class Counting(Net):
    calls = 0
    def forward(self, tokens):
        Counting.calls += self.training
        return super().forward(tokens) * (1 if Counting.calls < 28 else 0)

class Switch(Intervention):
    def between(self, params, rows):
        SETTINGS["scale"] = 0.0 if rows.step >= 15 else 1.0
        return params

class Noise(Intervention):
    def gradient(self, gradient, step):
        return torch.tensor(RNG.normal(size=len(gradient)), dtype=gradient.dtype)

class Ramp(torch.nn.Module):
    n = 0
    def forward(self, outputs, targets):
        self.n += 1
        return torch.nn.functional.cross_entropy(outputs, targets, reduction="none") * (self.n < 25)
"""


@pytest.fixture
def mine(train, tmp_path, monkeypatch, trace_after):
    (tmp_path / "stateful.py").write_text(CODE)
    for group, names in {"model": ["Net", "Counting"], "intervention": ["Switch", "Noise"]}.items():
        (tmp_path / group).mkdir()
        for name in names:
            (tmp_path / group / f"{name}.yaml").write_text(f"_target_: stateful.{name}\n")
    monkeypatch.setattr("grokking.multirun.execution.fit._kernels", {})
    monkeypatch.setattr("grokking.multirun.planning.staleness.witness", lambda *_: {})
    trace_after(0)
    yield lambda *overrides: train("steps=40", "wd=0", *overrides, options=["--config-dir", str(tmp_path)])
    sys.modules.pop("stateful", None)


def test_code_that_only_reads_its_globals_is_still_traced(mine):
    assert "fallbacks" not in folder(mine("model=Net")).summary()["arithmetic"]


@pytest.mark.parametrize(
    "overrides", ["model=Counting", "model=Net intervention=Switch", "loss._target_=stateful.Ramp"]
)
def test_a_change_outside_reaches_the_step(mine, overrides):
    """Each of these silences the gradient before step 30."""
    results = mine(*overrides.split(), "optimizer=sgd", "optimizer.momentum=0", "lr=0.1")
    moved = results.metrics.update_norm.tolist()
    assert moved[1] > 0 == moved[-1]
    assert "a global" in folder(results).summary()["arithmetic"]["fallbacks"][0]


def test_each_step_draws_anew_from_a_global_generator(mine):
    results = mine("model=Net", "intervention=Noise", "optimizer=sgd", "optimizer.momentum=0", "lr=1")
    assert torch.std(weights(results)) == pytest.approx(41**0.5, rel=0.2)  # One draw forty times would give 40.
