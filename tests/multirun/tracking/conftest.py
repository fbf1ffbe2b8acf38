import os
import types

import pytest
import wandb

from grokking.multirun.tracking import feed, wandb_client
from grokking.storage.events import EVENTS
from grokking.storage.folder import Folder
from helpers import config
from wandb_server import Server

WANDB = {"wandb": {"_target_": "lightning.pytorch.loggers.WandbLogger"}}


@pytest.fixture(autouse=True)
def fresh_wandb(monkeypatch):
    """W&B reads the environment once for each of its sessions."""
    wandb.teardown()
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield
    wandb.teardown()


@pytest.fixture
def server(monkeypatch, tmp_path, fresh_wandb):
    server = Server()
    monkeypatch.delenv("WANDB_MODE")
    for name, value in server.environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    yield server
    wandb.teardown()
    server.stop()
    assert not server.strays


@pytest.fixture
def impatient(monkeypatch):
    """Call it with the name of the wait that is meant to run out, and again without when the fault is over."""
    usual = {name: getattr(wandb_client, name) for name in ("INIT_SECONDS", "FINISH_SECONDS")}

    def shorten(which=None):
        for name, seconds in usual.items():
            monkeypatch.setattr(wandb_client, name, 0.5 if name == which else seconds)

    return shorten


@pytest.fixture(scope="session")
def toy():
    return config("logger=none")


class Job:
    """All that the loggers need of one."""

    def __init__(self, config, out):
        self.config, self.name, self.setting = config, f"toy-seed{config.seed}", "toy"
        self.folder = Folder(out / self.name)


class Runs:
    """Run folders that are written without training, and the commands that feed them to loggers."""

    def __init__(self, base, out):
        self.base, self.out = base.replace(out=str(out)), out

    def job(self, logger=WANDB, seed=0, **keys):
        return Job(self.base.replace(logger=logger, seed=seed, **keys), self.out)

    def store(self, job, steps=20, status="grokked", begun="first", every=10):
        summary = {"status": status, "steps": steps, "begun": f"{begun} {job.config.seed}"}
        job.folder.path.mkdir(parents=True, exist_ok=True)
        job.folder.write_metrics([{"step": step, "test_acc": step / 100} for step in range(0, steps + 1, every)])
        job.folder.write_summary(summary | dict.fromkeys(EVENTS) | {"t90": 10, "config": job.config.model_dump()})
        return job

    def open(self, jobs, finished=(), active=()):
        feed.check(jobs)
        self.said, self.scheduler = [], types.SimpleNamespace(finished=list(finished), active=set(active))
        return feed.Feed(jobs, self.scheduler, "sweep", self.said.append)

    def send(self, *jobs):
        """Returns what the command says."""
        self.open(list(jobs), jobs).close()
        return "\n".join(self.said)


@pytest.fixture
def runs(toy, tmp_path):
    return Runs(toy, tmp_path / "runs")
