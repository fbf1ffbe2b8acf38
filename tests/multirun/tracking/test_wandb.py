import json
import threading
import time
from unittest import mock

import pytest
import wandb

from grokking import dashboard, report
from grokking.errors import UserError
from grokking.multirun.tracking import feed
from grokking.multirun.tracking.workspace import build_workspace
from helpers import CHEAP_DEFECT
from wandb_files import logged


def test_each_job_is_one_run_with_its_own_config_history_and_events(train, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    results = train("logger=wandb", "seed=0,1", "probe=[defect]", *CHEAP_DEFECT, "grok_acc=1e-9", out="my runs")
    assert f"wandb sync '{tmp_path}/my runs/wandb'/offline-run-*" in capsys.readouterr().out
    runs = logged(tmp_path / "my runs")
    assert sorted(run["config"]["seed"] for run in runs) == [0, 1]
    assert len({run["run"].run_group for run in runs}) == len({run["config"]["setting"] for run in runs}) == 1
    for run in runs:
        name = run["run"].display_name
        stored = results.folders[name].records()
        assert [{key: row[key] for key in stored[0]} for row in run["history"]] == stored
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


@pytest.fixture
def online(monkeypatch):
    """Stands in for the server: nothing here touches the network."""
    monkeypatch.setattr(feed, "choose_mode", lambda asked: "online")
    real = wandb.init

    def serve(behaviour):
        monkeypatch.setattr(wandb, "init", lambda **kw: behaviour() if kw["mode"] == "online" else real(**kw))

    return serve


def test_an_unreachable_server_falls_back_to_offline(train, online, tmp_path, capsys):
    online(mock.Mock(side_effect=wandb.errors.CommError("timed out")))
    assert train("logger=wandb", "seed=0,1").runs.steps.tolist() == [20, 20]
    assert "goes on offline" in capsys.readouterr().out
    assert [len(run["history"]) for run in logged(tmp_path / "runs")] == [3, 3]


def test_a_server_that_hangs_does_not_hold_up_training(train, online, monkeypatch, capsys):
    released = threading.Event()
    online(lambda: released.wait() and mock.MagicMock(step=0))
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0.1)
    assert train("logger=wandb", "seed=0,1").runs.steps.tolist() == [20, 20]
    assert "does not answer" in capsys.readouterr().out
    released.set()


def test_online_logging_resumes_without_duplicates_and_keeps_to_the_rate(train, online, monkeypatch):
    run, times = mock.MagicMock(step=11), []
    run.log.side_effect = lambda *_, **__: times.append(time.monotonic())
    online(lambda: run)
    train("logger=wandb", "steps=50")
    assert [call.kwargs["step"] for call in run.log.call_args_list] == [20, 30, 40, 50]
    assert times[-1] - times[0] >= 3 * 60 / 1000


def test_thinning_keeps_the_events_and_the_last_record():
    kept = feed.thin([{"step": step} for step in range(1000)], 100, {0, 123})
    assert len(kept) == 102 and {0, 123, 999} <= {record["step"] for record in kept}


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
