import os
import re
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import grokking
from grokking.multirun.execution import launcher
from grokking.multirun.plugins.compose import compose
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
def train(tmp_path, no_figure, request):
    """Train toy runs in this process, and return all that is stored under `out`. Bad input raises `UserError`."""

    def train(*overrides, out="runs", status=0, options=()):
        arguments = merged(f"out={tmp_path / out}", "logger=none", "hydra.launcher.workers=0", *overrides)
        needs_hydra = re.search(r"hydra/|hydra\.(?!launcher)|score_seeds|objective=|experiment=", " ".join(overrides))
        if needs_hydra or request.path.parent.name == "plugins" or list(options[::2]) not in ([], ["--config-dir"]):
            assert run(["-m", *options, *arguments]) == status
        else:  # The same jobs, without the quarter of a second that Hydra takes to start.
            composed = compose(arguments, *map(Path, options[1:]))
            assert launcher.launch(composed).status == status
        return grokking.load(tmp_path / out)

    return train
