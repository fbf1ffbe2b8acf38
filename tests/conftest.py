import os

import pytest
import torch
from hypothesis import settings

import grokking
from grokking.train import run
from helpers import merged

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["WANDB_MODE"] = "offline"


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    os.environ["GROKKING_CACHE"] = str(tmp_path_factory.mktemp("compiled"))


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr("grokking.multirun.report.overview.draw", lambda *_: None)


@pytest.fixture
def train(tmp_path, no_figure):
    """Train toy runs in this process, and return all that is stored under `out`."""

    def train(*overrides, out="runs", status=0, options=()):
        arguments = merged(f"out={tmp_path / out}", "logger=none", "hydra.launcher.workers=0", *overrides)
        assert run(["-m", *options, *arguments]) == status
        return grokking.load(tmp_path / out)

    return train
