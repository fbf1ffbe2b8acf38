"""What users type and save: it works, or it is refused by name before anything is written."""

import re
import sys

import hydra
import pytest
from omegaconf import OmegaConf

from grokking.config import Config, Role, keys_with
from grokking.errors import UserError
from grokking.multirun.planning.plan import plan
from grokking.multirun.plugins import user_configs
from grokking.multirun.plugins.compose import compose
from grokking.storage.identity import identity
from grokking.tasks.keys import validate
from grokking.train import main, run
from helpers import PARTS, command, config, merged


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["lrr=1"], "Unknown key lrr. Did you mean lr?"),
        (["weight_decay=1"], "Did you mean wd?"),
        (["layers=3"], "Did you mean model.layers?"),
        (["model.widht=3"], "Did you mean model.width?"),
        (["op=add,ad"], "Unknown operation op=ad. Did you mean add?"),
        (["op=a+"], "neither an operation nor a formula"),
        (["op=a/0"], "leaves 0 training"),
        (["op=[add,mul]"], "needs setup=multi_op"),
        (["op=s3"], "p has no effect"),
        (["setup=furier"], "Did you mean fourier?"),
        (["probe=[defct]"], "Did you mean defect?"),
        (["precision=fp23"], "Did you mean fp32?"),
        (["lr=1e-3,-1"], "lr=-1 is impossible"),
        (["lr=nan"], "lr=nan is impossible"),
        (["seed=true"], "seed=True is impossible"),
        (["steps=1.5"], "steps=1.5 is impossible"),
        (["p=100000"], "less than or equal to 2000"),
        (["train_frac=1"], "train_frac=1 is impossible"),
        (["model.width=10"], "multiple of model.heads=4"),
        (["model.width=16384"], "the limit is"),
        (["name=mine"], "set logger.group"),
        (["lam=1"], "set wd. The Fourier study"),
        (["lambda=1"], "set wd. The Fourier study"),
        (["λ=1"], "set wd. The Fourier study"),
        (["intervention.kick.amplitude=1"], "no job has intervention=kick"),
        (["intervention=project", "intervention.project.strength=2"], "strength=2 is impossible"),
        (["intervention=project", "intervention.project.end=3"], "comes before"),
        (["intervention=fourier", "intervention.fourier.basis=dlg"], "Did you mean dlog?"),
        (["intervention=fourier", "intervention.fourier.modes=6"], "penalises nothing"),
        (["intervention=freeze", "intervention.freeze.parameters=hed.bias"], "Did you mean head.bias?"),
        (["curriculum=small_p"], "must be smaller than p=13"),
        (["seed=range(1000000000)"], "more than 100,000 jobs"),
        (["seed=range(0)"], "no values"),
        (["device=cuda:99"], "not available"),
        (["precision=tf32", "device=cpu"], "needs an NVIDIA GPU"),
        (["device=cpu,auto"], "cannot be swept"),
        (["hydra.launcher.rows=1,2"], "cannot be swept"),
        (["hydra.run.dri=x"], "Could not override 'hydra.run.dri'"),
        (["hydra.sweep.dir=${nothing}"], "'nothing' not found"),
        (["hydra.sweep.dir=/dev/null/x"], "cannot be written to"),
        (["hydra.job.chdir=true"], "needs a launcher that trains a job at a time"),
        (["hydra.sweeper.direction=up"], "must be minimize or maximize"),
        (["lr=interval(0.1,1)"], "such as hydra/sweeper=optuna"),
        (["lr=glob(*)"], "glob chooses among the files of a group"),
        (["optimizer=glob(x*)"], "matches nothing"),
        (["lr=1,(2"], "lr=1,(2 cannot be read"),
        (["note=mine"], "A key of your own is +note"),
        (["+data_digest=abc"], "data_digest cannot be set"),
        (["within={p:5,steps:3}"], "within cannot be set"),
        (["precision=auto"], "precision=auto is gone"),
        (["logger.project=x"], "no effect with logger=none"),
        (["+callbacks.stop.patience=3"], "Unknown key callbacks.stop.patience"),
        (["lr=${nothing}"], "lr: Interpolation key 'nothing' not found"),
        (["out=${hydra:runtime.output_dir}"], "out refers to itself"),
        (["objective=test_ac"], "Did you mean test_acc?"),
        (["objective=defect"], "neither an event nor a column"),
        (["hydra.launcher.wokers=1"], "Did you mean hydra.launcher.workers?"),
        (["table=missing.csv", "p=DEFAULT"], "table=missing.csv"),
        (["table=x.csv"], "p has no effect beside table"),
        (["model._target_=no.such.Model"], "cannot be imported"),
        (["model=odd", "model.kind=batch_norm", "fuse=true"], "fuse=true"),
        (["model=odd", "model.kind=narrow"], "must return logits"),
        (["model=odd", "probe=sites"], "needs the methods"),
        (["model=odd", "intervention=fourier"], "no table of embeddings"),
        (["score_seeds=[42]"], "both seed and score_seeds"),
    ],
)
def test_bad_input_is_refused_by_name(train, tmp_path, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        train(*overrides, options=PARTS)
    assert not (tmp_path / "runs").exists()


def test_the_command_line_shows_one_line_and_imports_no_torch(tmp_path):
    done = command("grokking.train", "-m", "op=add,sbu", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1", "PATH": ""})
    lines = done.stderr.splitlines()
    assert done.returncode == 2 and "Did you mean sub?" in lines[-1] and not list(tmp_path.iterdir())
    assert all(line.startswith("import time") and "torch" not in line for line in lines[:-1])


def test_a_sweep_needs_its_flag():
    with pytest.raises(UserError, match="add -m"):
        run(["op=add,sub"])


@pytest.mark.parametrize(
    "flags", [[], ["-m"], ["-m", "hydra/launcher=joblib"], ["hydra/sweeper=optuna"], ["--cfg", "job"]]
)
@pytest.mark.parametrize("mistake", ["lrr=1", "model.droput=0.1", "model.width=10", "--cgf"])
def test_main_returns_2_with_one_line_and_writes_nothing(flags, mistake, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*flags, mistake]) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and mistake.partition("=")[0] in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("mistake", ["device=cuda:99", "trainer.accumulate=2", "hydra.launcher.rows=0"])
def test_one_job_that_the_launcher_refuses_leaves_no_folder(mistake, tmp_path):
    assert main(merged(mistake, f"out={tmp_path / 'runs'}")) == 2 and not list(tmp_path.iterdir())


def test_help_lists_every_key(capsys):
    assert main(["--help"]) == 0
    text = capsys.readouterr().out
    assert [key for key in Config.model_fields if not re.search(rf"\b{key}\b", text)] == list(keys_with(Role.DERIVED))


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (["steps=1e5", "lr=1E-3", "wd=1.0"], ["steps=100_000", "lr=0.001", "wd=1"]),
        (["op=ADD", "setup=Fourier", "precision=FP32"], ["op=add", "setup=fourier", "precision=fp32"]),
        (["op=(A + b)^2"], ["op='(a+b)**2'"]),
        (["intervention=none", "+seed=0"], ["intervention=[]", "seed=0"]),
        (["intervention=fourier", "lam=10"], ["intervention=[fourier]"]),
    ],
)
def test_ordinary_spellings_are_the_same_run(typed, plain):
    assert identity(config(*typed)) == identity(config(*plain))


def test_formulas_sweep_without_hydras_quotes():
    assert [c.op for c in compose(["op=max(a,b),'min(a,b)',a<b"]).configs] == ["max(a,b)", "min(a,b)", "a<b"]


@pytest.mark.parametrize("name", ["résultats d'été (1), bis", "2024", "a=b"])
def test_out_is_taken_as_typed(name, tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    assert main(merged(f"out={name}", "op=a/b", "logger=none", "hydra/launcher=basic")) == 0
    assert [path.parent.parent.name for path in tmp_path.rglob("summary.json")] == [name]


@pytest.mark.parametrize(
    "overrides",
    [
        ["intervention=[kick,fourier]", "intervention.kick.amplitude=5", "lam=2", "eval_every=50"],
        [
            "+probe=sharpness",
            "~probe.defect",
            "~clip",
            "lr=1",
            "lr=2",
            "++wd=3",
            "model={width:8}",
            "tokens.0=b",
            "tokens.1=a",
        ],
        ["+mine.rate=0.5", "lr=${mine.rate}", "wd=${lr}", "out=${oc.env:HOME}/r", "+model.inner={a:{b:1}}"],
    ],
)
def test_composition_equals_hydras_own(overrides):
    overrides = ["setup=slow", *overrides]
    with hydra.initialize_config_module("grokking.conf", version_base="1.3"):
        stock = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
    del stock["grid"]
    assert compose(overrides).configs == [validate(stock | {"setup": "slow"})]


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("pca", 36),
        ("geo", 36),
        ("geo42", 8),
        ("ctrl", 4),
        ("time", 15),
        ("lr", 108),
        ("phase", 6),
        ("slow", 3),
        ("slow_pca", 3),
        ("proj", 72 + 12),
        ("kick", 27),
    ],
)
def test_the_geometry_papers_grids_have_its_runs(name, runs):
    assert len(plan(compose([f"experiment={name}"]).configs)) == runs


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in user_configs.choices("experiment")
        if n.startswith(("red", "st", "cal", "con", "var", "lea", "tun", "dis", "rec"))
    ],
)
def test_the_other_experiments_are_valid(name):
    assert plan(compose([f"experiment={name}", "seed=1"]).configs)


def test_an_axis_on_the_command_line_replaces_the_grids():
    configs = compose(["experiment=time", "seed=7", "lr=0.1,0.2"], multirun=False).configs
    assert ({c.seed for c in configs}, len(configs)) == ({7}, 14)
    assert {c.steps for c in configs} == {200_000, 7500, 5000}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def mine(text, name="experiment/mine.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return [(c.lr, c.seed) for c in compose(["experiment=mine"], tmp_path, multirun=False).configs]

    return mine


@pytest.mark.parametrize(
    "text",
    [
        "# @package _global_\nlr: 1e-2\ngrid:\n  - seed: [0, 1]\n",
        "\ufeff# @package _global_\r\nlr: 1E-2\r\ngrid:\r\n  - seed: range(2)\r\n",
        "lr: '0.01'\ngrid:\n  seed: 0,1",
        "---\n# Größe\n# @package _global_\nlr: .01\nhydra:\n  sweeper:\n    params:\n      seed: 0,1\n",
    ],
)
def test_experiment_files_as_people_save_them(mine, text):
    assert mine(text) == [(0.01, 0), (0.01, 1)]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("lrr: 1", "experiment/mine.yaml", "Did you mean lr?"),
        ("setup: fourier", "experiment/mine.yml", "override /setup: fourier"),
        ("grid:\n\t- lr: 1", "experiment/mine.yaml", "not valid YAML"),
        ("lr: 1\nlr: 2", "experiment/mine.yaml", "duplicate key"),
        ("seed: 010", "experiment/mine.yaml", "octal"),
        ("lr: 1".encode("utf-16"), "experiment/mine.yaml", "UTF-8"),
        ("lam: 1", "experiment/mine.yaml", "no penalty"),
        ("intervention:\n  kick:\n    amplitude: 1\nlr: ${nothing}", "experiment/mine.yaml", "nothing"),
        ("within: {p: 5, steps: 3}", "experiment/mine.yaml", "within cannot be set"),
        ("width: 3", "model/mlp.yaml", "name of a built-in model"),
        ("lr: 1", "config.yaml", "would be ignored"),
    ],
)
def test_configs_that_hydra_would_ignore_or_misread_are_refused(mine, text, name, message):
    with pytest.raises(UserError, match=re.escape(message)):
        mine(text, name)
