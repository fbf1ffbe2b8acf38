"""The real SDK, against a stand-in server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml

from grokking import report
from grokking.errors import UserError
from grokking.multirun.tracking import feed, wandb_client
from helpers import ROOT, merged
from wandb_files import logged

WHOLE = [0, 10, 20]


def test_every_record_arrives_once_however_the_command_is_repeated_or_continued(runs, server):
    jobs = [runs.store(runs.job(seed=seed), steps=3000) for seed in (0, 1)]
    assert runs.send(*jobs) == ""
    asked = len(server.requests)
    assert runs.send(*jobs) == "" and len(server.requests) == asked
    assert runs.send(runs.store(jobs[0], steps=4000), jobs[1]) == ""
    assert sorted(server.steps()) == [list(range(0, steps + 1, 10)) for steps in (3000, 4000)]
    for run in server.runs.values():
        assert run["arrivals"] == len(run["history"])
        assert all(row["step"] == row["_step"] and row["test_acc"] == row["step"] / 100 for row in run["history"])
        assert (run["summary"]["steps"], run["summary"]["t90"], run["exitcode"]) == (run["history"][-1]["step"], 10, 0)


@pytest.mark.parametrize("fault", ["drop", "stall", 403, 500])
def test_a_run_that_cannot_start_is_logged_offline_and_sent_next_time(runs, server, impatient, fault):
    jobs = [runs.store(runs.job(seed=seed)) for seed in (0, 1)]
    server.fault = lambda kind, _: fault if kind == "UpsertBucket" else None
    impatient("INIT_SECONDS")
    said = runs.send(*jobs)
    assert "goes on offline" in said and "wandb sync" in said and "failed" not in said
    assert [[row["step"] for row in run["history"]] for run in logged(runs.out)] == [WHOLE, WHOLE]
    ids = {run["run"].run_id for run in logged(runs.out)}
    server.fault = lambda *_: None
    impatient()
    assert runs.send(*jobs) == ""
    assert server.steps() == [WHOLE, WHOLE] and set(server.runs) == ids and not logged(runs.out)


@pytest.mark.parametrize("fault", ["drop", "stall", 400, 403, 404, 429, 500])
def test_records_that_do_not_arrive_stay_unsent_and_are_sent_next_time(runs, server, impatient, fault):
    runs.send(job := runs.store(runs.job()))
    server.fault = lambda kind, _: fault if kind == "stream" else None
    impatient(None if fault in (400, 403, 404) else "FINISH_SECONDS")
    assert "1 run has not fully reached" in runs.send(runs.store(job, steps=40))
    assert server.steps() == [WHOLE]
    server.fault = lambda *_: None
    impatient()
    assert runs.send(job) == ""
    (run,) = server.runs.values()
    assert server.steps() == [[*WHOLE, 30, 40]] and run["arrivals"] == 5 and run["summary"]["steps"] == 40


def test_a_server_that_answers_nothing_costs_one_wait(runs, server, impatient):
    server.fault = lambda *_: "stall"
    impatient("INIT_SECONDS")
    assert "goes on offline" in runs.send(*(runs.store(runs.job(seed=seed)) for seed in (0, 1, 2)))
    assert len(logged(runs.out)) == 3


def test_the_server_is_tried_again_later_in_a_sweep(runs, server, monkeypatch):
    monkeypatch.setattr(wandb_client, "RETRY_SECONDS", 0)
    faults = [403]
    server.fault = lambda kind, _: faults.pop() if faults and kind == "UpsertBucket" else None
    runs.send(*(runs.store(runs.job(seed=seed)) for seed in (0, 1)))
    assert server.steps() == [WHOLE] and len(logged(runs.out)) == 1


def test_after_logging_in_the_same_command_uploads(runs, server, monkeypatch):
    key = os.environ["WANDB_API_KEY"]
    monkeypatch.delenv("WANDB_API_KEY")
    assert "wandb sync" in runs.send(job := runs.store(runs.job()))
    assert "wandb sync" in runs.send(job) and not server.requests
    assert "needs `wandb login`" in runs.send(runs.job(job.config.logger | {"mode": "online"}))
    wandb.teardown()
    monkeypatch.setenv("WANDB_API_KEY", key)
    assert runs.send(job) == ""
    assert server.steps() == [WHOLE] and not logged(runs.out)


def test_the_printed_command_uploads_a_run_and_its_continuation_once(runs, server):
    job = runs.job(runs.job().config.logger | {"mode": "offline"})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for steps in (20, 40):
        command = runs.send(runs.store(job, steps)).partition("To upload: ")[2]
        subprocess.run(command, shell=True, check=True, cwd=runs.out.parent, env=os.environ | {"PATH": path}, input="")
        assert server.steps() == [list(range(0, steps + 1, 10))]
    asked = len(server.requests)
    assert runs.send(job) == runs.send(runs.job()) == "" and len(server.requests) == asked


@pytest.mark.parametrize("known", [True, False])
def test_an_offline_continuation_never_repeats_what_the_server_has(runs, server, known):
    runs.send(job := runs.store(runs.job()))
    if not known:
        server.fault = lambda kind, _: 400 if kind == "stream" else None
        runs.send(runs.store(job, steps=30))
        server.fault = lambda *_: None
    runs.store(job, steps=40)
    runs.send(runs.job(job.config.logger | {"mode": "offline"}))
    (piece,) = logged(runs.out)
    assert (piece["run"].run_id in server.runs) == known
    assert [row["step"] for row in piece["history"]] == ([30, 40] if known else [*WHOLE, 30, 40])
    assert runs.send(job) == ""
    assert server.steps() == [[*WHOLE, 30, 40]] and not logged(runs.out)


def test_a_run_that_was_deleted_on_the_server_gets_a_new_id(runs, server):
    runs.send(job := runs.store(runs.job()))
    server.deleted.add(server.runs.popitem()[0])
    assert runs.send(runs.store(job, steps=30)) == ""
    assert server.steps() == [[*WHOLE, 30]]


def test_new_labels_reach_a_run_that_is_already_logged(runs, server):
    runs.send(job := runs.store(runs.job()))
    runs.send(runs.job(job.config.logger | {"tags": ["paper"], "name": "best", "notes": "why", "group": "g"}))
    (run,) = server.runs.values()
    assert [run[key] for key in ("tags", "displayName", "notes", "groupName")] == [["paper"], "best", "why", "g"]
    assert run["arrivals"] == 3


def test_a_run_is_followed_live_and_goes_on_after_an_interruption(runs, server, monkeypatch):
    monkeypatch.setattr(feed, "LIVE_SECONDS", 0.02)
    job = runs.store(runs.job(), status="interrupted")
    with job.folder.lock():
        loggers = runs.open([job], active=[job])
        with server.changed:
            assert server.changed.wait_for(lambda: server.runs, timeout=120)
        loggers.close()
    (run,) = server.runs.values()
    assert (server.steps(), run["exitcode"]) == ([WHOLE], 1)
    assert runs.send(runs.store(job, steps=40)) == ""
    assert (server.steps(), run["arrivals"], run["exitcode"]) == ([[*WHOLE, 30, 40]], 5, 0)


def test_the_report_joins_the_sweep_or_says_that_it_did_not_arrive(train, server, tmp_path, capsys):
    train("logger=wandb", "logger.group=mine")
    assert report.main([str(tmp_path / "runs"), "--wandb"]) == 0 and "Uploaded" in capsys.readouterr().out
    assert [(run["groupName"], len(run["history"])) for run in server.runs.values()] == [("mine", 3), ("mine", 1)]
    server.fault = lambda kind, _: 403 if kind == "stream" else None
    with pytest.raises(UserError, match="did not reach W&B"):
        report.main([str(tmp_path / "runs"), "--wandb"])


def test_the_docs_recipe_for_an_agent_logs_each_trial(server, tmp_path):
    recipe = re.search(r"```yaml\n(# sweep.yaml.*?)```", (ROOT / "docs" / "logging.md").read_text(), re.S)[1]
    sweep = yaml.safe_load(recipe)
    sweep["command"] = [word for word in sweep["command"] if "=" not in word] + merged("hydra.launcher.workers=0")
    server.sweep = yaml.safe_dump(sweep)
    values = {key: {"value": 0.01} for key in sweep["parameters"]}
    server.trials = [{"type": "run", "run_id": "trial1", "program": sweep["program"], "args": values}]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["wandb", "agent", "--count", "1", "me/lab/sweep1"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PATH": path}, timeout=300)
    assert list(server.runs) == ["trial1"] and server.steps() == [WHOLE]
    run = server.runs["trial1"]
    assert (run["project"], run["sweep"]) == ("lab", "sweep1") and sweep["metric"]["name"] in run["summary"]
    assert {key: json.loads(run["config"])[key] for key in values} == values
