"""The manual's commands and examples run, at toy size."""

import importlib
import re
import shlex

import pytest

from grokking.multirun.plugins import user_configs
from helpers import ROOT, merged

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
COMMANDS = list(dict.fromkeys(re.findall(r"(?m)^python -m grokking\.(\w+) ?(.*)$", TEXT.replace("\\\n", ""))))
TOY = ["logger=none", "hydra.launcher.workers=0", "compile=false", "steps=2", "seed=1"]


@pytest.fixture
def in_a_checkout(tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def run(module, arguments):
    return importlib.import_module(f"grokking.{module}").main(arguments)


@pytest.mark.parametrize(("module", "line"), COMMANDS, ids=[" ".join(command)[:60] for command in COMMANDS])
def test_a_documented_command(module, line, in_a_checkout, tmp_path, capsys):
    words = shlex.split(line, comments=True)
    if module == "train":
        flags = [word for word in words if "=" not in word]
        given = [word for word in words if "=" in word]
        # Too large, needing what a test machine lacks, or starting processes, as a test of its own does.
        if re.search("slurm|experiment=|branch=|joblib|--cfg", line):
            assert run(module, [*flags, *given, "--cfg", "job"]) == 0 and "seed:" in capsys.readouterr().out
            return
        fixed = ["p=DEFAULT"] * bool(re.search(r"table=|op=s\d|parity", line)) + ["p=37"] * ("small_p" in line)
        fixed += ["model.hidden=DEFAULT"] * ("model=bilinear" in line) + ["curriculum.small_p.steps=2"] * (
            "small_p" in line
        )
        fixed += ["hydra.sweeper.n_trials=2"] * ("optuna" in line) + ["probe=DEFAULT"] * ("~probe" in line)
        windows = [name for name in ("project", "kick", "shrink") if name in " ".join(given)]
        fixed += [f"intervention.{name}.{option}" for name in windows for option in ("start=0", "every=1")]
        assert run(module, [*flags, *merged(*given, *TOY, *fixed)]) == 0
        assert list(tmp_path.glob("*/*/summary.json"))
    elif module in ("report", "analyse"):
        run("train", merged(*TOY, "probe=trajectory", "steps=30"))
        assert run(module, words) == 0
    elif module == "inspect":
        assert run(module, words) == 0
    else:  # These need W&B's server, or an hour. Their own tests go further.
        with pytest.raises(SystemExit, match="0"):
            run(module, [*words, "--help"])


def test_python_examples(in_a_checkout):
    run("train", merged(*TOY, "probe=trajectory", "steps=30", "analysis=pca"))
    examples = re.findall(r"(?s)```python\n(.*?)```", TEXT)
    assert examples
    for example in examples:
        exec(compile(example, "docs", "exec"), {"__name__": "docs"})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


@pytest.mark.parametrize(
    "group", ["setup", "model", "optimizer", "probe", "intervention", "curriculum", "analysis", "experiment"]
)
def test_every_choice_is_documented(group):
    assert [name for name in user_configs.choices(group) if f"`{name}`" not in TEXT] == []
