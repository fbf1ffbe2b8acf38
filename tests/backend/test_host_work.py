"""What the host does for a GPU's runs."""

import shutil
import threading

import pytest
import torch

from grokking.multirun.execution.cluster import ClusterPool
from grokking.multirun.execution.launcher import _build_pool
from grokking.multirun.planning.plan import Planner
from grokking.multirun.plugins.compose import compose
from grokking.training import checkpoint


def test_slurm_keeps_108_runs_in_one_task_with_a_gpu(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: program)
    request = compose(["hydra/launcher=slurm", "hydra.launcher.gpus=1", "logger=none"])
    pool, job = _build_pool(request.launcher), Planner().add(request.configs[0])
    assert isinstance(pool, ClusterPool)
    pool.open("auto", [job])
    pool.submit([job] * 108)
    assert [len(chunk) for chunk in pool.queue] == [108]


@pytest.fixture
def stacked(monkeypatch):
    monkeypatch.setattr("grokking.backend.kernel.stacks_rows", lambda device: True)
    monkeypatch.setattr("grokking.multirun.planning.resources.chunks", lambda jobs, *_: [list(jobs)])
    monkeypatch.setattr("grokking.training.population.cores", lambda: 3)


SWEEP = ["model=mlp", "seed=0,1,2", "probe=trajectory", "checkpoint_seconds=0"]


def test_files_written_side_by_side_equal_those_written_in_turn(train, stacked, monkeypatch):
    threads, save = set(), checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda *what: (threads.add(threading.current_thread()), save(*what)))
    together = train(*SWEEP)
    assert threading.main_thread() not in threads
    monkeypatch.setattr("grokking.training.population.cores", lambda: 1)
    for name, in_turn in train(*SWEEP, out="in turn").folders.items():
        for file in "weights", "trajectory", "pca", "checkpoint":
            torch.testing.assert_close(together.folders[name].read(file), in_turn.read(file), rtol=0, atol=0)


def test_a_file_that_cannot_be_written_fails_only_its_own_run(train, stacked, monkeypatch):
    save = checkpoint.save

    def failing(run, folder):
        if run.seed == 1 and run.step:
            raise OSError(28, "No space left on device")
        save(run, folder)

    monkeypatch.setattr(checkpoint, "save", failing)
    runs = train(*SWEEP, status=1).runs
    assert sorted(runs.query("steps == 20 and status != 'failed'").seed) == [0, 2]
