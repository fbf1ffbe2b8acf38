"""Which runs are the same, which are one setting, and what a reader is shown."""

import shutil
from typing import Annotated

import pytest

import grokking
from grokking.config import Config, Role, built_in, keys_with
from grokking.storage import identity
from helpers import config, folder

GROKS = ["op=max", "p=11", "train_frac=0.8", "lr=1e-2", "grok_acc=0.8", "tail=20", "model.width=16", "model.hidden=32"]


def test_the_names_of_released_runs_never_change():
    assert identity.run_name(config()) == "geometry-add-lr0.001-wd1-seed42-c10d32732648"


def test_a_new_key_or_option_or_a_moved_file_orphans_nothing(monkeypatch):
    class Later(Config):
        novelty: Annotated[float, Role.IDENTITY] = 0.0

    old = config()
    name, later = identity.run_name(old), Later(**old.model_dump())
    monkeypatch.setattr(identity, "keys_with", lambda role: (*keys_with(role), "novelty"))
    monkeypatch.setitem(built_in.NEUTRAL, "Encoder", built_in.NEUTRAL["Encoder"] | {"gain": 1.0})
    moved = later.replace(model=old.model | {"_target_": "grokking.elsewhere.Encoder", "gain": 1.0})
    assert identity.run_name(moved) == name
    assert name not in map(
        identity.run_name, [later.replace(novelty=1), moved.replace(model=moved.model | {"gain": 2})]
    )


def test_short_ids_are_unique():
    text = "".join(path.read_text() for path in built_in.CONF.glob("*/*.yaml"))
    assert all(
        line.split()[1] in built_in.targets().values()
        for line in text.splitlines()
        if "_target_: grokking" in line[:20]
    )


def test_two_tables_with_one_file_name_are_two_settings(train, tmp_path):
    for name, step in ("one", 1), ("two", 2):
        (tmp_path / name).mkdir()
        lines = [f"{a},{b},{(a + step * b) % 7}" for a in range(7) for b in range(7)]
        (tmp_path / name / "data.csv").write_text("\n".join(["a,b,answer", *lines]))
    results = train(f"table={tmp_path}/one/data.csv,{tmp_path}/two/data.csv", "p=DEFAULT", "probe=checkpoints")
    assert results.runs.setting.nunique() == 2
    kept = folder(results, f"table == '{tmp_path}/one/data.csv'").path / "checkpoints/10.safetensors"
    (tmp_path / "smaller.csv").write_text("\n".join(["a,b,answer", *(f"{a},{b},{a}" for a in "xyz" for b in "xyz")]))
    with pytest.raises(ValueError, match="trained on other data"):
        train(f"table={tmp_path}/smaller.csv", "p=DEFAULT", f"branch={kept}")
    child = train(f"table={tmp_path}/two/data.csv", "p=DEFAULT", f"branch={kept}", "data_seed=1", out="child")
    trained, tested = results.data(kept.parent.parent.name)["train"][0], child.data(child.runs.run[0])["test"][0]
    assert len(tested) and not set(map(tuple, trained.tolist())) & set(map(tuple, tested.tolist()))
    shutil.copy(tmp_path / "one/data.csv", tmp_path / "renamed.csv")
    assert len(train(f"table={tmp_path}/renamed.csv", "p=DEFAULT", f"branch={kept}").runs) == 3


def test_a_fixed_split_and_the_order_of_probes_make_one_setting(train):
    train("data_seed=0", "seed=0,1", "probe=[fourier,norms]")
    runs = train("data_seed=0", "seed=1,2", "probe=[norms,fourier]").runs
    assert (sorted(runs.seed), runs.setting.nunique(), runs.probe.nunique()) == ([0, 1, 2], 1, 1)


def test_a_copied_folder_counts_once_at_its_longest(train, tmp_path):
    train("seed=0,1,2")
    shutil.copytree(tmp_path / "runs", tmp_path / "backup")
    (tmp_path / "backup").rename(tmp_path / "runs/backup")
    train("seed=2", "steps=30", out="runs/backup")
    runs = grokking.load(tmp_path / "runs").runs.sort_values("seed")
    assert runs.steps.tolist() == [20, 20, 30] and runs.run.str.startswith("backup/").tolist() == [False, False, True]


def test_a_shorter_command_reports_within_its_own_budget(train, capsys):
    assert train(*GROKS, "seed=0", "steps=300").runs.t_stop.item() > 20
    capsys.readouterr()
    runs = train(*GROKS, "seed=0,1,2", "steps=20").runs
    assert "0/3" in capsys.readouterr().out and runs.t_stop.count() == 1


def test_a_record_off_the_grid_makes_no_event(train):
    loose = ["grok_acc=1e-9", "tail=0"]
    assert train(*loose, "steps=11").runs.t_stop.isna().all()
    assert train(*loose, "steps=100").runs[["t_stop", "steps"]].to_numpy().tolist() == [[20, 20]]


def test_twins_get_enough_steps_for_both_and_no_more(train, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/twins.yaml").write_text("grid: [{steps: 50, early_stop: false}, {steps: 5000}]")
    options = ["-cd", str(tmp_path / "mine")]
    runs = train(
        "experiment=twins", "steps=DEFAULT", "grok_acc=1e-9", "tail=10,0", "compile=false", options=options
    ).runs
    assert runs.steps.tolist() == [50]


def test_a_run_that_ends_before_its_intervention_acts_is_untreated(train):
    late = ["intervention=grokfast", "intervention.grokfast.start=20,21", "grok_acc=1e-9", "tail=0", "steps=40"]
    assert train(*late).runs.sort_values("intervention.grokfast.start").untreated.tolist() == [False, True]
    slow = train("intervention=online_dim", "intervention.online_dim.period=9,10", out="slow").runs
    assert slow.sort_values("intervention.online_dim.period").untreated.tolist() == [False, True]
