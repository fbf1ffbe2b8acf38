"""Hydra's manual applies."""

import logging
import os
import sys

import hydra
import pytest
import torch
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback

import grokking
from grokking.errors import UserError
from grokking.multirun.plugins.compose import compose
from grokking.multirun.plugins.user_configs import choices
from grokking.train import main, run
from helpers import merged, weights

QUIET = ["logger=none", "hydra.launcher.workers=0"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def mine(tmp_path):
    def mine(files):
        for name, text in files.items():
            (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "mine" / name).write_text(text)
        return tmp_path / "mine"

    return mine


@pytest.fixture
def shown(capsys):
    def shown(*arguments):
        assert run(list(arguments)) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return shown


def one(*overrides, folder=None):
    (config,) = compose(list(overrides), folder).configs
    return config


def test_lists_of_groups_can_be_added_to_and_taken_from():
    assert list(one("+probe=sharpness", "+probe=norms").probe) == [
        "trajectory",
        "defect",
        "fourier",
        "sharpness",
        "norms",
    ]
    assert list(one("~probe=defect").probe) == ["trajectory", "fourier"]
    assert one("~probe").probe == {}
    assert one("+model=mlp") == one("model=mlp")


def test_the_last_of_a_repeated_override_counts():
    assert one("lr=1,2", "model=mlp", "lr=3", "model=power") == one("lr=3", "model=power")


def test_sweep_functions():
    assert (
        len({repr(c.optimizer) for c in compose(["optimizer=glob(*,exclude=sgd)"]).configs})
        == len(choices("optimizer")) - 1
    )
    assert [c.op for c in compose(["op=choice(add,max(a,b))"]).configs] == ["add", "max(a,b)"]
    assert [c.lr for c in compose(["lr=sort(3,1,2)"]).configs] == [1, 2, 3]


def test_subfolders_and_own_groups(mine):
    folder = mine(
        {
            "experiment/batch/one.yaml": "defaults:\n  - /size: small\np: ${size.p}\n+owner: me",
            "size/small.yaml": "p: 11",
            "size/large.yaml": "p: 31",
            "model/wide/mlp.yaml": "defaults:\n  - /model/mlp@_here_\nwidth: 512",
            "out/notes.yaml": "a: 1",
        }
    )
    configs = compose(["experiment=batch/one", "size=small,large", "model=wide/mlp", "out=x"], folder).configs
    assert [(c.p, c.model["width"], c.owner, c.out) for c in configs] == [(11, 512, "me", "x"), (31, 512, "me", "x")]
    assert one("+size=large", "p=${size.p}", folder=folder).p == 31
    assert one("+size@other=large", "p=${other.p}", folder=folder).p == 31
    assert one(f"hydra.searchpath=['file://{folder}']", "+size=large", "p=${size.p}").p == 31


def test_nested_and_partial_targets_are_swept(mine, train):
    net = (
        "from torch import nn\n"
        "def net(vocab, classes, length, width, hidden, act: nn.Module, head):\n"
        "    return nn.Sequential(nn.Embedding(vocab, width), nn.Flatten(), act, head(width * length, classes))"
    )
    model = "_target_: nested.net\nact: {_target_: torch.nn.GELU}\nhead: {_target_: torch.nn.Linear, _partial_: true}"
    options = ["--config-dir", str(mine({"nested.py": net, "model/net.yaml": model}))]
    results = train(
        "model=net", "model.act._target_=torch.nn.GELU,torch.nn.Tanh", "model.head.bias=false", options=options
    )
    assert results.metrics.groupby("run").train_loss.last().nunique() == 2
    assert not any("bias" in name for folder in results.folders.values() for name in folder.read("weights"))


def test_an_edited_file_is_read_again(mine):
    assert [one("experiment=x", folder=mine({"experiment/x.yaml": f"lr: {lr}"})).lr for lr in (1, 2)] == [1, 2]


def test_callbacks_trainer_and_loggers_are_groups(mine):
    folder = mine(
        {
            "callbacks/stop.yaml": "_target_: my.Stop",
            "trainer/double.yaml": "accumulate_grad_batches: 2",
            "logger/own.yaml": "_target_: my.Logger",
        }
    )
    config = one(
        "callbacks=stop", "+callbacks.b._target_=my.B", "callbacks.b.n=1", "trainer=double", "logger=own", folder=folder
    )
    assert config.callbacks == {"stop": {"_target_": "my.Stop"}, "b": {"_target_": "my.B", "n": 1}}
    assert config.trainer == one("trainer.accumulate_grad_batches=2").trainer == {"accumulate_grad_batches": 2}
    assert config.logger == {"own": {"_target_": "my.Logger"}}
    assert not one("logger=none").logger and not one("logger=[]").logger and one().trainer == one().callbacks == {}


def test_an_experiments_group_is_for_wandb_alone(mine):
    folder = mine({"experiment/x.yaml": "logger: {group: mine}"})
    configs = compose(["experiment=x", "logger=wandb,csv,none"], folder).configs
    assert [config.logger.get("group") for config in configs] == ["mine", None, None]


def test_interpolations_are_resolved_for_each_job(monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch")
    request = compose(
        [
            *("op=mul,sub", "logger.group=${op}", "out=${oc.env:SCRATCH}/r", "+n=3", "hydra.launcher.rows=${n}"),
            *("seed=${hydra:job.num}", "+kind=${hydra:runtime.choices.model}"),
        ]
    )
    found = [(c.logger["group"], c.out, c.seed, c.kind) for c in request.configs]
    assert found == [("mul", "/scratch/r", 0, "encoder"), ("sub", "/scratch/r", 1, "encoder")]
    assert request.launcher["rows"] == 3


def test_an_option_applies_to_the_jobs_that_have_it():
    configs = compose(["intervention=kick,grokfast", "intervention.kick.amplitude=7"]).configs
    assert [[node.get("amplitude") for node in c.intervention.values()] for c in configs] == [[7], [None]]
    assert [c.model.get("heads") for c in compose(["model=mlp,encoder", "model.heads=2"]).configs] == [None, 2]
    with pytest.raises(UserError, match=r"Unknown key model\.haeds"):
        compose(["model=mlp,encoder", "model.haeds=2"])


def test_cfg_shows_each_job(shown):
    jobs = shown("op=add,a<b", "--cfg", "job", "eval_every=7", "-m", "p=11")
    assert [(job["op"], job["probe_every"]) for job in jobs] == [("add", "${eval_every}"), ("a<b", "${eval_every}")]
    assert shown("eval_every=7", "--cfg", "job", "--resolve", "-p", "probe.defect")[0]["every"] == 7
    (everything,) = shown("--cfg", "all", "--resolve", "out=~/x", "hydra.launcher.rows=3")
    assert everything["hydra"]["run"]["dir"].startswith(os.path.expanduser("~/x/hydra/"))  # noqa: PTH111
    assert everything["hydra"]["launcher"]["rows"] == 3


def test_info_and_completion(capsys, monkeypatch):
    handlers = list(logging.getLogger().handlers)
    assert run(["--info", "defaults", "-m", "model=mlp,power"]) == 0 and "model/mlp" in capsys.readouterr().out
    assert logging.getLogger().handlers == handlers
    assert run(["--hydra-help"]) == 0 and "--shell-completion" in capsys.readouterr().out
    assert run(["-sc", "install=bash"]) == 0 and capsys.readouterr().out.endswith(" grokking-train\n")
    for program in ("grokking-train", "python -m grokking.train"):
        monkeypatch.setenv("COMP_LINE", f"{program} lr=1 optimizer=l")
        assert run(["-sc", "query=bash"]) == 0 and capsys.readouterr().out == "optimizer=lion\n"


@pytest.mark.parametrize("flag", ["--config-dir", "--config-path"])
def test_another_primary_config(mine, flag):
    folder = mine({"study.yaml": "defaults: [config, _self_, {override model: mlp}]\nlr: 0.5\ngrid: {seed: [0, 1]}"})
    assert run([flag, str(folder), "--config-name", "study", *merged(*QUIET)]) == 0
    runs = grokking.load().runs
    assert (set(runs.lr), set(runs.seed)) == ({0.5}, {0, 1}) and runs["model._target_"].str.endswith("Mlp").all()


def test_hydras_folders_lie_under_out(tmp_path):
    assert run(merged(*QUIET, "out=here")) == run(["-m", *merged(*QUIET, "out=here", "seed=0,1")]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["here"] and len(grokking.load("here").runs) == 3
    written = [path.name for path in sorted(tmp_path.glob("here/hydra/*/*"))]
    assert written == [".hydra", "multirun.yaml"]


def test_out_can_be_hydras_folder(tmp_path):
    assert run(merged(*QUIET, "hydra.run.dir=at/${now:%f}", "out=${hydra:runtime.output_dir}")) == 0
    (folder,) = (tmp_path / "at").iterdir()
    assert (folder / ".hydra" / "config.yaml").exists() and len(grokking.load(folder).runs) == 1


class Note(Callback):
    def on_job_end(self, config, job_return, **_):
        print("ended", config.hydra.job.num, config.seed, job_return.return_value < 1)


def test_fused_jobs_get_folders_and_callbacks_when_asked(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("helpers.Note", Note, raising=False)
    asked = ["+hydra.callbacks.note._target_=helpers.Note", "hydra.sweep.dir=sweep", "hydra.sweep.subdir=s${seed}"]
    assert run(["-m", *merged(*QUIET, *asked, "seed=5,6", "objective=test_acc")]) == 0
    assert "ended 0 5 True\nended 1 6 True\n" in capsys.readouterr().out
    assert yaml.safe_load((tmp_path / "sweep/s6/.hydra/config.yaml").read_text())["seed"] == 6


def test_inside_another_application(mine, monkeypatch):
    folder = mine(
        {
            "app.yaml": "defaults: [{model: mlp}, {intervention: fourier}, _self_]\n"
            "hydra: {searchpath: [pkg://grokking.conf], job: {name: theirs}}"
        }
    )
    monkeypatch.setattr(sys, "argv", ["app.py", "hydra/job_logging=none", "hydra/hydra_logging=none"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    seen = []

    @hydra.main(str(folder), "app", version_base="1.2")
    def app(cfg):
        def state():
            return GlobalHydra.instance().hydra, HydraConfig.get().job.name, hydra.version.getbase(), list(sys.argv)

        before = state()
        seen.extend([main(merged(*QUIET)), main(["lrr=1"]), compose(["+n=${hydra:job.name}"]).configs[0].n])
        assert state() == before
        model = hydra.utils.instantiate(cfg.model, vocab=5, classes=5, length=2)
        seen.append(model(torch.zeros(3, 2, dtype=torch.long)).shape)
        assert cfg.intervention.fourier.lam == 10

    app()
    assert seen == [0, 2, "train", (3, 5)] and len(grokking.load().runs) == 1


@pytest.mark.parametrize("group", ["probe", "intervention", "curriculum"])
def test_hydra_instantiates_every_piece_as_it_stands(group):
    for name in choices(group):
        node = getattr(compose([f"{group}={name}", f"{group}.{name}.every=7"]).configs[0], group)[name]
        piece = hydra.utils.instantiate(node, _convert_="all")
        assert (piece.every if group == "probe" else piece.window.every) == 7


def test_each_command_trains_the_code_of_its_own_folder(tmp_path, train, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = []
    for number, factor in enumerate([1, 0.5, 1]):
        (place := tmp_path / f"times {factor}").mkdir(exist_ok=True)
        hook = f"def weights(self, params, step): return params * {factor}"
        (place / "scaled.py").write_text(f"from grokking.callbacks import *\nclass By(Intervention):\n    {hook}")
        chosen = ["+intervention.by._target_=scaled.By", "intervention.by.start=20"]
        found.append(weights(train(*chosen, options=["--config-dir", str(place)], out=str(number))) / factor)
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


def test_an_unwritable_out_is_one_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written to"):
        run(merged(*QUIET, "out=file/runs"))
