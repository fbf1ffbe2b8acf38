import json

import pytest
import wandb

from grokking import dashboard, report
from grokking.errors import UserError
from grokking.multirun.tracking import feed, wandb_client
from grokking.multirun.tracking.wandb_channel import last_logged
from grokking.multirun.tracking.workspace import build_workspace
from helpers import CHEAP_DEFECT
from wandb_files import logged


def test_each_job_is_one_run_with_its_own_config_history_and_events(train, server, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    results = train("logger=wandb", "seed=0,1", "probe=[defect]", *CHEAP_DEFECT, "grok_acc=1e-9", out="my runs")
    assert f"wandb sync '{tmp_path}/my runs/wandb'/offline-run-*" in capsys.readouterr().out
    runs = logged(tmp_path / "my runs")
    assert sorted(run["config"]["seed"] for run in runs) == [0, 1]
    assert len({run["run"].run_group for run in runs}) == len({run["config"]["setting"] for run in runs}) == 1
    for run in runs:
        name = run["run"].display_name
        stored = results.folders[name].records()
        assert [{key: row[key] for key in keys} for row, keys in zip(run["history"], stored, strict=True)] == stored
        assert (run["summary"]["t_stop"], run["summary"]["status"]) == (20, "grokked")
        assert any(metric.glob_name == "*" and metric.step_metric == "step" for metric in run["metrics"])


def test_a_run_is_logged_once_however_it_is_repeated_or_continued(train, tmp_path):
    train()
    train("logger=wandb")
    (first,) = logged(tmp_path / "runs")
    train("logger=wandb")
    train("logger=wandb", "steps=40")
    (run,) = logged(tmp_path / "runs")
    assert run["run"].run_id == first["run"].run_id
    assert [row["step"] for row in run["history"]] == [0, 10, 20, 30, 40]


def test_the_environment_counts_unless_an_option_is_given(runs, monkeypatch):
    given = {"PROJECT": "lab", "ENTITY": "us", "RUN_GROUP": "g", "NAME": "n", "TAGS": "a,b", "NOTES": "why"}
    for name, value in given.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    plain = runs.job(note="mine")
    own = {"project": 7, "entity": "me", "group": "h", "name": "m", "tags": "c", "notes": "=how"}
    runs.send(runs.store(plain), runs.store(runs.job(plain.config.logger | own, seed=1)))
    found = sorted(logged(runs.out), key=lambda run: run["config"]["seed"])
    assert found[0]["config"]["note"] == "mine"
    assert [(r.project, r.entity, r.run_group, r.display_name, r.tags, r.notes) for r in (f["run"] for f in found)] == [
        ("lab", "us", "g", "n", ["a", "b"], "why"),
        ("7", "me", "h", "m", ["c"], "=how"),
    ]
    monkeypatch.setenv("WANDB_PROJECT", "a/b")
    with pytest.raises(UserError, match="WANDB_PROJECT=a/b"):
        feed.check([plain])


@pytest.mark.parametrize("sweep", ["", "sweep1"])
def test_a_given_id_goes_to_one_run_only(runs, monkeypatch, sweep):
    monkeypatch.setenv("WANDB_RUN_ID", "trial1")
    if sweep:
        monkeypatch.setenv("WANDB_SWEEP_ID", sweep)
    *jobs, later = (runs.store(runs.job(seed=seed)) for seed in range(4))
    assert f"Only {jobs[-1].name} is logged as" in runs.send(*jobs)
    assert "belongs to an earlier run" in runs.send(later)
    found = {run["run"].run_id: (run["config"]["seed"], run["run"].sweep_id) for run in logged(runs.out)}
    assert found.pop("trial1") == (2, sweep) and sorted(found.values()) == [(0, ""), (1, ""), (3, "")]


def test_nothing_is_written_while_wandb_is_disabled(runs, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert runs.send(runs.store(runs.job())) == "" and not (runs.out / "wandb").exists()


def test_a_run_of_the_users_own_is_left_alone(runs, tmp_path):
    with wandb.init(dir=tmp_path, settings=wandb_client._LEAN) as own:
        runs.send(runs.store(runs.job()))
        assert wandb.run is own and not wandb.setup().settings.disable_git
    assert [len(run["history"]) for run in (*logged(tmp_path), *logged(runs.out))] == [0, 3]


def test_the_notes_of_format_1_count_even_if_the_folder_was_renamed(runs):
    job = runs.store(runs.job())
    settings = {"project": "grokking", "entity": None, "group": "old", "mode": "auto"}
    note = {"id": "abc123", "made_from": ["first 0", "grokking", None], "steps": 20, "begun": True}
    (piece := runs.out / "wandb" / "offline-run-20260101_000000-abc123").mkdir(parents=True)
    (piece / "run-abc123.wandb").touch()
    (runs.out / "wandb" / "logged").mkdir()
    (runs.out / "wandb" / "logged" / "former-name.json").write_text(json.dumps(note | {"settings": settings}))
    assert "wandb sync" in runs.send(job)
    assert list(runs.out.glob("wandb/offline-run-*")) == [piece] and last_logged(runs.out) == settings
    runs.send(runs.store(job, steps=30))
    (run,) = logged(runs.out)
    assert (run["run"].run_id, run["run"].run_group, len(run["history"])) == ("abc123", "old", 4)


def test_the_report_is_logged_as_a_run_of_the_sweep(train, tmp_path):
    train("logger=wandb", "logger.project=mine")
    assert report.main([str(tmp_path / "runs"), "--wandb"]) == 0
    training, page = sorted(logged(tmp_path / "runs"), key=lambda run: run["run"].job_type)
    assert (page["run"].project, page["run"].run_group) == ("mine", training["run"].run_group)
    assert {"overview", "verdicts", "curves-1"} <= {key.split(".")[0] for key in page["history"][0]}


def test_the_workspace_groups_over_seeds_and_filters():
    spec = json.dumps(build_workspace("me", "grokking", {"op": "add", "lam": 10.0})._to_model().spec.model_dump())
    for word in ("test_acc", "defect", "fourier_energy", "t90", "t_onset", "setting", "lam", '"add"'):
        assert word in spec
    with pytest.raises(UserError, match="wandb login"):
        dashboard.main(["me", "--lr", "1e-3"])
