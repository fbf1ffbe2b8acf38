import shutil

import pytest
import torch

import grokking
from grokking.errors import UserError
from grokking.train import main
from helpers import PARTS, merged, weights


def test_tasks_run_after_their_baselines_and_resume_when_requeued(train, tmp_path, no_figure):
    """The probe sends the signal that Slurm sends before a time limit."""
    sweep = ["intervention=project", "intervention.project.start=0", "steps=40", "seed=1", "probe=trouble"]
    sweep += ["probe.trouble.kind=SIGUSR2", f"probe.trouble.once={tmp_path / 'once'}"]
    cluster = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", f"out={tmp_path / 'cluster'}", "logger=none"]
    assert main([*PARTS, *merged(*sweep, *cluster)]) == 0
    assert any("requeue" in log.read_text().lower() for log in tmp_path.glob("cluster/slurm/*.out"))
    query = "intervention == 'project'"
    assert torch.equal(
        weights(grokking.load(tmp_path / "cluster"), query), weights(train(*sweep, options=PARTS), query)
    )


def test_without_slurm_it_does_not_quietly_run_here(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(UserError, match="sbatch"):
        main(["hydra/launcher=slurm"])
