import contextlib
import os
import shutil
import signal
import sys

import pytest
import submitit
import torch
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths, cloudpickle_dump

import grokking
from grokking.multirun.execution import cluster
from grokking.multirun.planning.plan import plan
from grokking.train import main
from helpers import PARTS, config, merged, weights


def test_tasks_run_after_their_baselines_and_resume_when_requeued(train, tmp_path, no_figure):
    """The probe sends the signal that Slurm sends before a time limit."""
    sweep = ["intervention=project", "intervention.project.start=0", "steps=40", "seed=1", "probe=trouble"]
    sweep += ["probe.trouble.kind=SIGUSR2", f"probe.trouble.once={tmp_path / 'once'}"]
    launcher = ["hydra/launcher=slurm", "hydra.launcher.cluster=local", f"out={tmp_path / 'cluster'}", "logger=none"]
    assert main([*PARTS, *merged(*sweep, *launcher)]) == 0
    assert any("requeue" in log.read_text().lower() for log in tmp_path.glob("cluster/slurm/*.out"))
    query = "intervention == 'project'"
    assert torch.equal(
        weights(grokking.load(tmp_path / "cluster"), query), weights(train(*sweep, options=PARTS), query)
    )


def test_without_slurm_it_does_not_quietly_run_here(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert main(["hydra/launcher=slurm"]) == 2 and "sbatch" in capsys.readouterr().err


class Slurm:
    """Programs that answer as on a cluster without accounting. Nothing runs unless `on_submit` runs it."""

    def __init__(self, home, monkeypatch):
        self.home, self.tasks, self.on_submit = home, [], lambda paths: None
        home.mkdir()
        programs = {
            "sbatch": f"echo >> {home}/count; echo Submitted batch job $(wc -l < {home}/count)",
            "squeue": f'case "$*" in *states=all*) cat {home}/state;; *) cat {home}/queue;; esac',
            "sacct": "echo Slurm accounting storage is disabled >&2; exit 1",
            "srun": "exit 1",
            "scancel": "",
        }
        for name, script in programs.items():
            (home / name).write_text(f"#!/bin/sh\n{script}\n")
            (home / name).chmod(0o755)
        (home / "queue").touch()
        monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(cluster, "_POLL_SECONDS", 0)
        monkeypatch.setattr(sys, "path", list(sys.path))
        submit = submitit.AutoExecutor.map_array

        def map_array(executor, *arguments):
            tasks = submit(executor, *arguments)
            self.tasks += tasks
            for task in tasks:
                self.on_submit(task.paths)
            return tasks

        monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)

    def sweep(self, *overrides):
        options = ["hydra/launcher=slurm", "hydra.launcher.array_parallelism=1", "logger=none", "seed=0,1"]
        return main(["-m", *PARTS, *merged(*options, f"out={self.home.parent / 'runs'}", *overrides)])


@pytest.fixture
def slurm(tmp_path, monkeypatch, no_figure):
    return Slurm(tmp_path / "slurm", monkeypatch)


@pytest.mark.parametrize(
    ("state", "tasks", "said"),
    [("CANCELLED", 1, "was cancelled"), ("OUT_OF_MEMORY", 3, "mem_gb"), (None, 1, "ended without a result")],
)
def test_a_task_that_vanishes_has_failed(slurm, capsys, state, tasks, said):
    if state:
        (slurm.home / "state").write_text(f"{state}\n")
    assert slurm.sweep() == 1
    assert len(slurm.tasks) == tasks and capsys.readouterr().err.count(said) >= 2


def test_a_task_that_raises_has_failed_and_is_quoted(slurm, capsys):
    trace = "Traceback (most recent call last):\n  File x\nModuleNotFoundError: No module named 'mine'\n"
    slurm.on_submit = lambda paths: cloudpickle_dump(("error", trace), paths.result_pickle)
    assert slurm.sweep() == 1
    assert len(slurm.tasks) == 1 and "raised ModuleNotFoundError: No module named 'mine';" in capsys.readouterr().err


def test_a_task_is_awaited_while_it_is_held_or_squeue_is_down(slurm, capsys, monkeypatch):
    listings = iter([None, None, "1 JobHeldAdmin\n", "1 None\n", "", "", "CANCELLED"])
    monkeypatch.setattr(cluster.ClusterPool, "_squeue", lambda *_: next(listings))
    assert slurm.sweep() == 1
    said = capsys.readouterr()
    assert "squeue does not answer" in said.out and "JobHeldAdmin" in said.out and "was cancelled" in said.err


def test_a_task_out_of_requeues_has_failed_and_the_same_command_goes_on(slurm, tmp_path, capsys):
    requeues = []

    class Node:
        global_rank, _requeue = 0, requeues.append

    def run(paths: JobPaths):
        """As submitit does on a node, with its own handler of the signal."""
        before = signal.getsignal(signal.SIGUSR2)
        while not paths.result_pickle.exists():
            task = DelayedSubmission.load(paths.submitted_pickle)
            signal.signal(signal.SIGUSR2, SignalHandler(Node, paths, task).checkpoint_and_try_requeue)
            with contextlib.suppress(SystemExit):
                cloudpickle_dump(("success", task.result()), paths.result_pickle)
        signal.signal(signal.SIGUSR2, before)

    slurm.on_submit = run
    sweep = ["probe=trouble", "probe.trouble.kind=SIGUSR2", f"probe.trouble.once={tmp_path / 'once'}", "steps=40"]
    sweep += ["hydra.launcher.timeout_min=1", "hydra.launcher.max_requeues=0"]
    assert slurm.sweep(*sweep) == 1
    assert (len(slurm.tasks), requeues) == (1, []) and capsys.readouterr().err.count("max_requeues") >= 2
    assert grokking.load(tmp_path / "runs").runs.steps.tolist() == [20, 20]
    assert slurm.sweep(*sweep) == 0


@pytest.mark.usefixtures("slurm")
def test_a_gpu_takes_a_large_group_in_one_task():
    pool = cluster.ClusterPool("slurm", 128, 1, None, None, 240, None, 64, 20, {})
    base = config("logger=none")
    jobs = plan([base.replace(seed=seed) for seed in range(108)])
    pool.open("auto", jobs)
    pool.submit(jobs)
    assert [len(chunk) for chunk in pool.queue] == [108]
