"""Each fault gets a clear message, keeps what was stored, and lets the other jobs finish."""

import errno
import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import grokking
from grokking import analyse
from grokking.errors import UserError
from grokking.multirun.execution.scheduler import Scheduler
from helpers import PARTS, command, folder, merged, weights

TROUBLE = ["probe=trouble", "seed=0,1,2", "steps=40", "checkpoint_seconds=0"]


def statuses(results):
    return results.runs.sort_values("seed").status.tolist()


def test_a_users_callback_that_raises(train, capsys):
    results = train(*TROUBLE, "probe.trouble.kind=raise", options=PARTS, status=1)
    error = capsys.readouterr().err
    assert "seed1" in error and "my probe is broken" in error and "faulty.py" in error and "Traceback" not in error
    assert statuses(results) == ["stalled", "failed", "stalled"]
    assert results.metrics.query("seed == 1").step.tolist() == [0, 10]


def test_a_worker_that_dies(train, capsys):
    results = train(*TROUBLE, "probe.trouble.kind=SIGKILL", "hydra.launcher.workers=1", options=PARTS, status=1)
    assert "killed by signal 9" in capsys.readouterr().err
    assert statuses(results) == ["stalled", "failed", "stalled"]


def test_a_group_that_runs_out_of_memory_is_split(train, capsys):
    results = train(*TROUBLE, "probe.trouble.kind=crowd", options=PARTS)
    assert "ran out of memory" in capsys.readouterr().out
    assert torch.equal(weights(results, "seed == 2"), weights(train("seed=2", "steps=40", out="alone")))


def test_a_dependant_fails_with_its_baseline(train, capsys):
    train(
        *TROUBLE,
        "probe.trouble.kind=raise",
        "intervention=project",
        "intervention.project.start=0",
        options=PARTS,
        status=1,
    )
    assert capsys.readouterr().err.count("which failed") == 1


def test_a_full_disk(train, monkeypatch, capsys):
    before, fsync = weights(train("seed=1")), os.fsync

    def full(descriptor):
        if "seed1" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        results = train("seed=0,1", "steps=40", status=1)
    assert "No space left on device" in capsys.readouterr().err
    assert results.runs.sort_values("seed").steps.tolist() == [40, 20]
    assert torch.equal(weights(results, "seed == 1"), before) and not list(folder(results, "seed == 1").path.glob(".*"))
    assert train("seed=0,1", "steps=40").runs.steps.tolist() == [40, 40]


def test_a_sweep_that_would_not_fit_says_so_first(train, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 1000))
    with pytest.raises(UserError, match="GB of disk space"):
        train()
    assert not (tmp_path / "runs").exists()


def test_an_unwritable_out(train, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written to"):
        train(out="file/runs")


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "summary.json", "trajectory.safetensors"])
def test_a_truncated_file_is_set_aside(train, capsys, tmp_path, name):
    path = folder(train("probe=trajectory")).path / name
    path.write_bytes(path.read_bytes()[:100])
    results = train("probe=trajectory", "steps=40")
    assert f"{name} is damaged" in capsys.readouterr().out
    assert torch.equal(weights(results), weights(train("steps=40", out="unbroken")))
    assert len(list(tmp_path.glob("runs/set-aside/*/weights.safetensors"))) == 1


def test_a_second_command_waits_for_the_runs_that_the_first_holds(train, tmp_path, capsys):
    held = folder(train("seed=1"))
    (lock := held.lock()).acquire()
    seen = []

    def first_command():
        while (results := grokking.load(tmp_path / "runs")).runs.query("seed == 0 and steps == 40").empty:
            threading.Event().wait(0.05)
        seen.append(results.runs.query("seed == 1").steps.item())
        lock.release()

    (thread := threading.Thread(target=first_command)).start()
    assert train("seed=0,1", "steps=40").runs.steps.tolist() == [40, 40]
    thread.join()
    assert seen == [20] and "Another command is training" in capsys.readouterr().out


def test_loading_a_sweep_that_is_running_or_damaged(train, tmp_path):
    results = train("seed=0,1,2,3")
    running, torn, binary = (folder(results, f"seed == {seed}") for seed in (1, 2, 3))
    running.write_summary(running.summary() | {"status": "interrupted"})
    with (running.path / "metrics.csv").open("a") as file:
        file.write("30,2.1")
    (torn.path / "summary.json").write_text("{")
    (binary.path / "metrics.csv").write_bytes(b"\xff\x00\n")
    (binary.path / "checkpoint.safetensors").unlink()
    with running.lock(), pytest.warns(UserWarning, match="seed[23]"):
        loaded = grokking.load(tmp_path / "runs")
    assert statuses(loaded) == ["stalled", "running"] and set(loaded.damaged) == {torn.path.name, binary.path.name}
    assert loaded.metrics.step.tolist() == [0, 10, 20] * 2


def test_a_run_folder_cannot_execute_code(train, tmp_path, capsys):
    stored = folder(train("probe=trajectory"))
    summary = stored.summary()
    summary["config"]["model"] = {"_target_": "os.system", "command": f"touch {tmp_path / 'owned'}"}
    (stored.path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(UserError, match=r"names the model os\.system"):
        grokking.load(tmp_path / "runs").model(stored.path.name)
    assert analyse.main([str(stored.path), "commutators"]) == 1
    assert not (tmp_path / "owned").exists()


def test_more_jobs_than_file_descriptors(tmp_path):
    arguments = merged(f"out={tmp_path}", "seed=range(300)", "steps=1", "model=mlp")
    done = command(
        "grokking.train", "-m", *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(grokking.load(tmp_path).runs) == len(list(tmp_path.glob("wandb/offline-run-*"))) == 300


@pytest.mark.parametrize(
    "name", ["metrics.csv", *(f"{n}.safetensors" for n in ("weights", "trajectory", "pca")), "analysis/pca.csv"]
)
def test_a_cut_file_of_a_finished_run_is_restored_or_trained_again(train, tmp_path, name):
    command = ["probe=trajectory", "steps=25", "analysis=pca", "analysis.pca.walks=2"]
    before = train(*command)
    records, whole = before.metrics, (path := folder(before).path / name).read_bytes()
    path.write_bytes(whole[:-30])
    assert grokking.load(tmp_path / "runs").metrics.equals(records)
    train(*command)
    assert path.read_bytes() == whole
    assert (tmp_path / "runs/set-aside").exists() == (name == "trajectory.safetensors")


def test_a_dependant_gets_its_basis_though_the_baseline_has_lost_it(train):
    project = ["probe=trajectory", "intervention=project", "intervention.project.start=0"]
    (folder(train("probe=trajectory")).path / "pca.safetensors").unlink()
    assert torch.equal(*(weights(train(*project, out=out), "intervention == 'project'") for out in ("runs", "fresh")))


def test_a_failure_is_named_when_it_happens_and_may_stop_the_sweep(train, monkeypatch, tmp_path):
    seen = {}

    def named(self, job, reason):
        seen[job.config.seed] = grokking.load(job.folder.path.parent).runs.status.value_counts().get("stalled", 0)
        fail(self, job, reason)

    fail = Scheduler._fail
    monkeypatch.setattr(
        Scheduler, "_fail", lambda self, job, why: (fail if job in self.failed else named)(self, job, why)
    )
    train(*TROUBLE, "probe.trouble.kind=raise", options=PARTS, status=1)
    assert seen == {1: 0}
    halted = train(*TROUBLE, "probe.trouble.kind=raise", "fail_fast=true", options=PARTS, status=1, out="halted")
    assert statuses(halted) == ["interrupted", "failed", "interrupted"]


def test_output_that_nobody_reads_does_not_end_the_sweep(tmp_path):
    arguments = [sys.executable, "-m", "grokking.train", *merged(f"out={tmp_path}", "hydra.launcher.workers=0")]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert list(tmp_path.glob("figures/*.png")) and list(tmp_path.glob("wandb/offline-run-*"))
