"""The closing table and figure, and the settings that they show."""

import itertools
import json
import subprocess
import sys
from math import inf

import pytest
from rich.console import Console

import grokking
from grokking.config.schema import Group
from grokking.multirun.report import about, closing_figure, overview, settings
from grokking.multirun.report.plots import COLOURS
from grokking.multirun.report.sweep import Sweep


def labels(out):
    return overview.lines(grokking.load(out)).setting.tolist()


def line(results):
    (found,) = overview.lines(results).to_dict("records")
    return found


def task(name, digest=None, **options):
    return {"task": {"_target_": f"tasks.{name}", **options}, "op": name, "data_digest": digest}


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([{"seed": seed, "data_seed": 0} for seed in range(3)], ["op=add"]),
        ([{"lr": 1.0000001e-3}, {"lr": 1e-3}, {"lr": 1e-3, "seed": 1}], ["lr=0.001", "lr=0.0010000001"]),
        ([{"lr": 1e-3}, {"lr": 1e-3 + 1e-15}], ["lr=0.001 #1", "lr=0.001 #2"]),
        ([{"wd": 0.0}, {"wd": 1.0, "precision": "bf16"}], ["wd=0 precision=fp32", "wd=1 precision=bf16"]),
        (
            [{"table": f"/data/{name}/data.csv", "data_digest": name} for name in ("one", "two")],
            ["table=one/data.csv", "table=two/data.csv"],
        ),
        (
            [{"table": "data.csv", "data_digest": digest} for digest in ("aaaaaaaa", "bbbbbbbb")],
            ["table=data.csv@aaaaaa", "table=data.csv@bbbbbb"],
        ),
        ([{"table": f"{seed}.csv", "data_digest": "same", "seed": seed} for seed in (0, 1)], ["op=add"]),
        (
            [{}, *({"branch": f"runs/a/{step}.safetensors", "branch_digest": step} for step in ("100", "200"))],
            ["default", "branch=100.safetensors", "branch=200.safetensors"],
        ),
        ([task("dyck")], ["task=dyck"]),
        ([{}, {"op": "sub"}, task("dyck")], ["task=dyck", "task=modular op=add", "task=modular op=sub"]),
        ([task("mine", "a", size=1), task("mine", "b", size=2)], ["task.size=1", "task.size=2"]),
        ([task("arrays", name, path=f"/data/{name}.npz") for name in "ab"], ["task.path=a.npz", "task.path=b.npz"]),
        ([{}, {"groups": [Group(match="*bias", wd_scale=0)]}], ["default", "groups.0.match=*bias groups.0.wd_scale=0"]),
        ([{"lr": 1e-3, "init_scale": 2.0}, {"lr": 1e-2}], ["lr=0.001 init_scale=2", "lr=0.01 init_scale=1"]),
        ([{"setup": "a", "wd": 2.0}, {"setup": "b"}], ["setup=a", "setup=b"]),
        ([{"lr": 1e-3, "eval_every": 50}, {"lr": 1e-2}], ["lr=0.001", "lr=0.01"]),
    ],
)
def test_each_setting_has_one_readable_label(invent, tmp_path, runs, expected):
    for keys in runs:
        invent(**keys)
    assert labels(tmp_path) == expected


def test_the_order_of_probes_and_a_users_own_keys_are_no_part_of_a_setting(invent, tmp_path):
    invent("probe=[fourier,norms]", seed=0, note="a")
    invent("probe=[norms,fourier]", seed=1, note="b")
    invent("probe=[norms,fourier]", lr=0.01, note="c")
    assert labels(tmp_path) == ["lr=0.001", "lr=0.01"]
    assert "note" not in settings.setting_columns(grokking.load(tmp_path).runs)


def test_stale_runs_have_a_line_of_their_own(invent, tmp_path):
    invent(seed=0)
    invent(seed=1, t90=inf)
    results = grokking.load(tmp_path)
    results.runs.loc[results.runs.seed == 0, ["setting", "stale"]] = "older", True
    found = overview.lines(results)
    assert dict(zip(found.setting, found.grokked, strict=True)) == {"op=add (stale)": "1/1", "op=add": "0/1"}


def test_untreated_runs_are_marked_and_not_counted(invent, tmp_path):
    invent("intervention=kick", seed=0, t90=100)
    invent("intervention=kick", seed=1, t90=3000)
    results = grokking.load(tmp_path)
    results.runs["untreated"] = results.runs.seed == 0
    assert (line(results)["grokked"], line(results)["t95"]) == ("1/1, 1 untreated", "3,000")
    assert {row["name"] for row in results.plot().datasets["lines"]} == {"op=add", "op=add (untreated)"}
    results.runs["untreated"] = True
    assert (line(results)["grokked"], line(results)["t95"]) == ("2 untreated", "–")


def test_a_run_that_was_ended_early_keeps_its_budget_and_a_failure_has_one_cause(invent, tmp_path):
    path = tmp_path / invent("intervention=kick", t90=inf) / "summary.json"
    early = json.loads(path.read_text()) | {"steps": 0, "first_steps": {"kick": 1}}
    path.write_text(json.dumps(early | {"status": "interrupted", "first_steps": {}}))
    assert [line(grokking.load(tmp_path))[name] for name in ("budget", "t95")] == ["8,000", ">0"]
    path.write_text(json.dumps(early | {"status": "failed", "error": "ValueError: no\nmore"}))
    sweep = Sweep(grokking.load(tmp_path))
    assert [line(sweep.results)[name] for name in ("grokked", "budget", "t95")] == ["1 failed", "8,000", "–"]
    assert about.failures(sweep) == ["1 run failed: ValueError: no"] and "t95" not in about.runs_table(sweep).cells


def test_a_task_is_named_as_one_and_a_single_loss_has_no_range(invent, tmp_path):
    invent(**task("line"), test_loss=2, train_loss=1)
    results = grokking.load(tmp_path)
    results.metrics["train_acc"] = float("nan")
    assert (line(results)["test loss"], line(results)["test loss range"]) == ("2", "–")
    assert "task=line" in about.facts(Sweep(results))["Fixed"]


@pytest.mark.parametrize(("last", "said"), [(0.5, "1/1, 1 fell back"), (0.96, "1/1, 1 fell back"), (0.99, "1/1")])
def test_a_run_that_falls_back_is_said_to(invent, tmp_path, last, said):
    invent(test_acc=lambda t: last if t > 7000 else float(t >= 3000))
    assert line(grokking.load(tmp_path))["grokked"] == said


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([{"t90": t} for t in (3000, 4000, 6000)], ("3/3", "8,000", "4,000", "3,000 to 6,000")),
        ([{}, {"t90": inf}, {"t90": inf}], ("1/3", "8,000", ">8,000", "3,000 to >8,000")),
        ([{"test_acc": 0.96}], ("0/1, 1 short of grok_acc", "8,000", "0", "0")),
        ([{}, *[{"steps": 20}] * 2], ("1/3, 2 cut short", "20 to 8,000", "3,000", "3,000")),
        ([{}, *[{"t90": inf, "status": "diverged"}] * 2], ("1/3, 2 diverged", "8,000", ">8,000", "3,000 to >8,000")),
        ([{}, {"t90": inf, "status": "failed"}], ("1/1, 1 failed", "8,000", "3,000", "3,000")),
    ],
)
def test_a_line_has_its_budget_and_spread_and_allows_for_short_runs(invent, tmp_path, runs, expected):
    for seed, curves in enumerate(runs):
        invent(seed=seed, **curves)
    found = line(grokking.load(tmp_path))
    assert (found["grokked"], found["budget"], found["t95"], found["t95 range"]) == expected


def test_a_users_text_stays_text(invent, tmp_path):
    for name in "[bold]$\\x$", "_表":
        invent(table=f"{name}.csv", data_digest=name, t90=inf)
    console, results = Console(record=True, width=120), grokking.load(tmp_path)
    console.print(overview.table(results))
    text = console.export_text()
    assert "table=[bold]$\\x$.csv" in text and ">N: not within N steps" in " ".join(text.split())
    assert "Budget: 8,000 steps" in text and "t95 range" not in text
    closing_figure.draw(results, tmp_path / "figures/sweep.png")
    assert (tmp_path / "figures/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_two_keys_get_colours_and_dashes(invent, tmp_path):
    for op, lr in itertools.product(("add", "mul", "sub"), (1e-4, 1e-3)):
        invent(op=op, lr=lr)
    styles = closing_figure.styles(settings.for_curves(grokking.load(tmp_path).runs)).values()
    assert [(style.colour, style.dash) for style in styles] == list(itertools.product(COLOURS[:3], ("-", "--")))


def test_the_figure_shows_a_further_probe_and_the_table_a_moved_threshold(train):
    results = train("probe=[fourier,rank]", "thresholds.t95=0.8", "thresholds.t90=0.7")
    panels = closing_figure.panels(results, results.runs[["run", "t_onset"]].assign(label=""), first_step=1)
    assert [(plot.y, plot.data.step.min()) for plot in panels.values()] == [("test_acc", 10), ("effective_rank", 10)]
    assert "t90 is at 70%. Here t95 is at 80%." in overview.table(results).caption


def test_closing_a_sweep_does_not_import_the_slow_libraries():
    code = "import sys, grokking.multirun.report.closing_figure; print({'torch', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
