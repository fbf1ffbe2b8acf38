"""What the host does for a GPU's runs."""

import shutil

from grokking.multirun.execution.cluster import ClusterPool
from grokking.multirun.execution.launcher import _build_pool
from grokking.multirun.planning.plan import Planner
from grokking.multirun.plugins.compose import compose


def test_slurm_keeps_108_runs_in_one_task_with_a_gpu(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: program)
    request = compose(["hydra/launcher=slurm", "hydra.launcher.gpus=1", "logger=none"])
    pool, job = _build_pool(request.launcher), Planner().add(request.configs[0])
    assert isinstance(pool, ClusterPool)
    pool.open("auto", [job])
    pool.submit([job] * 108)
    assert [len(chunk) for chunk in pool.queue] == [108]
