import itertools
import json
import math
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from matplotlib.figure import Figure

import grokking
from grokking import report
from grokking.multirun.execution.objective import Score
from grokking.multirun.execution.tuning import tune_and_score
from grokking.multirun.plugins.compose import compose
from grokking.multirun.report import build
from grokking.multirun.report.leaderboard import leaderboards
from grokking.multirun.report.studies.study import Study
from grokking.multirun.report.sweep_figures import sweep_figures
from grokking.storage.identity import run_name
from grokking.train import main
from helpers import config, merged

TINY = ["p=13", "model.width=8", "model.hidden=16", "batch_size=32"]


def test_figures_over_learning_rates(invent, tmp_path):
    for lr, t90 in (1e-3, 2500), (4e-4, 7000), (6e-4, 4400), (1e-4, math.inf):
        invent(lr=lr, t90=t90, alignment_ratio=1.5, alignment_null=1, defect_p25=1, defect_p75=100)
    made = build.Report(tmp_path, [])
    made.write()
    assert {f"geometry-{n}" for n in range(9, 14)} <= made.images.keys()


def test_a_phase_diagram_allows_for_short_runs_and_keeps_tables_apart(invent, tmp_path):
    for name, lr in itertools.product(["one", "two"], [1e-3, 1e-2]):
        keys = {"table": f"{name}/data.csv", "data_digest": name, "lr": lr, "t90": 3000 if name == "one" else math.inf}
        invent(seed=0, update_norm=0.1, loss_spike=2, **keys)
        invent(seed=1, steps=20, **keys)
    curves, diagram = sweep_figures(Study(grokking.load(tmp_path), tmp_path))
    assert [plot.y for plot in curves.plots][-2:] == ["loss_spike", "update_norm"]
    for plot, cells in zip(diagram.plots, (["1", "1", "0", "0"], ["3000", "3000", ">20", ">20"]), strict=True):
        plot.draw(ax := Figure().subplots(), plot.data, {})
        assert [text.get_text() for text in ax.texts] == cells


def test_a_leaderboard_names_its_budget_and_what_it_left_out(invent, tmp_path):
    scored = {"fast": [invent(lr=0.01)], "slow": [invent(t90=math.inf)], "kick": [invent("intervention=kick", t90=100)]}
    record = {
        name: {"settings": 1, "tuned": [], "best": {}, "edges": [], "scored": runs} for name, runs in scored.items()
    }
    (tmp_path / "tuning").mkdir()
    (tmp_path / "tuning/board.json").write_text(json.dumps(record))
    results = grokking.load(tmp_path)
    results.runs["untreated"] = results.runs.intervention == "kick"
    board = next(leaderboards(Study(results, tmp_path)))
    assert board.table[["method", "steps to 95%"]].to_numpy().tolist() == [
        ["fast", "3,000"],
        ["slow", ">8,000 (1/1 censored)"],
    ]
    assert board.caption.endswith("Left out as untreated: 1 of kick.")


def test_a_leaderboard_ranks_by_the_held_crossing(invent, tmp_path):
    curves = {"flash": lambda t: float(t == 400 or t >= 6000), "steady": lambda t: float(t >= 2000)}
    record = {
        name: {"settings": 1, "tuned": [], "best": {}, "edges": [], "scored": [invent(seed=seed, test_acc=curve)]}
        for seed, (name, curve) in enumerate(curves.items())
    }
    (tmp_path / "tuning").mkdir()
    (tmp_path / "tuning/board.json").write_text(json.dumps(record))
    table = next(leaderboards(Study(grokking.load(tmp_path), tmp_path))).table
    assert table.iloc[:, :3].to_numpy().tolist() == [["steady", "2,000", "2,000"], ["flash", "6,000", "400"]]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("<b>&sweep")
    shared = [
        f"out={out}",
        "logger=none",
        "hydra.launcher.workers=0",
        "probe=[trajectory,fourier]",
        "analysis=pca",
        "seed=0,1",
    ]
    assert main(["-m", *merged(*shared, "op=-a<b,add", "intervention=grokfast", "intervention.grokfast.gain=0,2")]) == 0
    for path in out.glob("*/*.safetensors"):
        path.unlink()  # The small tables must be enough.
    assert report.main([str(out)]) == 0
    return out


def test_a_users_sweep_gets_its_figures_and_their_text_stays_text(sweep):
    page = (sweep / "report.html").read_text()
    names = re.findall(r'<figure id="([^"]+)"', page)
    assert names == ["curves-1", "phase-1", "dose-1", "spectra-1"]
    assert all((sweep / "report" / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)
    assert "-a&lt;b" in page and "a<b" not in page and "<b>&sweep" not in page
    assert "python -m grokking.train experiment=kick" in page
    dose = pd.read_csv(sweep / "report/dose-1.csv")
    assert len(dose) == 8 and dose.never.all()
    assert set(pd.read_csv(sweep / "report/runs.csv").op) == {"'-a<b", "add"}


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs Chromium")
def test_the_page_shows_its_images_in_a_browser_and_asks_for_nothing(sweep, tmp_path):
    """The page is copied alone, with a script that reports what the browser made of it."""
    page = re.sub(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", (sweep / "report.html").read_text())
    script = """<script>onload = () => document.title = JSON.stringify({
        widths: [...document.images].map(image => image.naturalWidth),
        requests: performance.getEntriesByType("resource").length,
        overflow: document.documentElement.scrollWidth > innerWidth})</script>"""
    (tmp_path / "page.html").write_text(page + script)
    flags = ["headless", "disable-gpu", "no-first-run", "disable-background-networking", "disable-component-update"]
    flags += [
        "disable-sync",
        "disable-quic",
        "host-resolver-rules=MAP * ~NOTFOUND",
        f"user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["window-size=1200,900", "dump-dom", *["no-sandbox"] * (os.geteuid() == 0)]
    browser = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(re.search("<title>(.*)</title>", shown)[1])
    assert len(seen["widths"]) == 4 and min(seen["widths"]) > 300 and not seen["requests"] and not seen["overflow"]
    assert not re.search(r'(src|href)="(?!data:|#|report/)', page)


def test_tuning_scores_the_best_setting_on_other_seeds(train, tmp_path):
    tuning = ["lr=1e-4,1e-3", "seed=0", "score_seeds=[5,6]", "widen=1"]
    runs = train("setup=fourier", "op=greater", *tuning, "steps=100", "tail=0").runs
    assert sorted(zip(runs.seed, runs.lr, strict=True)) == [(0, 1e-4), (0, 1e-3), (0, 1e-2), (5, 1e-2), (6, 1e-2)]
    assert report.main([str(tmp_path / "runs"), "--docs", str(tmp_path / "docs")]) == 0
    page = (tmp_path / "docs/leaderboard.md").read_text()
    assert "lr=0.01" in page and "Warning: where a best setting lies on the edge" in page


def test_a_grid_is_widened_until_its_best_setting_is_inside(tmp_path):
    """The made-up cost is least at a gain of 8, two steps past the grid."""
    keys = ["intervention=grokfast", "intervention.grokfast.gain=1,2", "score_seeds=[5]", "widen=9", f"out={tmp_path}"]
    request, asked = compose(merged(*keys)), []

    def run(wanted):
        gains = [changes.get("intervention.grokfast.gain", index + 1) for index, changes in wanted]
        asked.append(gains)
        scores = [Score() for _ in gains]
        for score, gain in zip(scores, gains, strict=True):
            score.cost = abs(gain - 8)
        return scores

    tune_and_score(request, run)
    (record,) = json.loads(next(tmp_path.glob("tuning/*.json")).read_text()).values()
    assert asked == [[1, 2], [4], [8], [16], [8]]
    assert (record["best"], record["edges"]) == ({"intervention.grokfast.gain": 8}, [])
    assert record["scored"] == [run_name(config(*merged(keys[0], "intervention.grokfast.gain=8", "seed=5")))]


def test_every_figure_of_both_studies_can_be_drawn(train, tmp_path):
    """On toy runs, for which the loosest rule of grokking stands in for the real one."""
    toy = [*TINY, "grok_acc=1e-9", "onset_floor=0"]
    windows = ["intervention.project.start=10", "intervention.kick.start=10"]
    probes = ["probe=[trajectory,defect,defect_literal,alignment]"]
    probes += [f"probe.{name}.samples=1" for name in ("defect_literal", "alignment")]
    analyses = [
        "analysis=[pca,commutators,robustness,circuit]",
        "analysis.commutators.samples=1",
        "analysis.commutators.points=3",
    ]
    analyses += ["analysis.robustness.bits=[2]", "analysis.robustness.sizes=[1]"]
    train(*toy, *probes, *analyses, "op=add,x3_xy", "wd=0,1", "analysis.pca.walks=2")
    train(*toy, *probes, "lr=1e-2")
    train(*toy, "probe=[trajectory,defect]", *analyses, "setup=slow")
    train(*toy, "intervention=project,kick", *windows)
    train(*toy, "setup=fourier", "probe=[fourier,rank]", "intervention=[],fourier")
    train(*toy, "setup=multi_op", "probe=fourier", "intervention=dual")
    made = build.Report(tmp_path / "runs", [*toy, *windows])
    made.write()
    missing = {figure.name for section in made.sections for figure in section.figures if figure.missing}
    # These need a run that really groks, or one of 3,200 steps.
    assert missing <= {
        "fourier-calibration",
        "geometry-robustness",
        "fourier-table-1",
        "fourier-1",
        "fourier-2",
        "geometry-nulls",
        "scoreboard",
        "geometry-11",
        "geometry-12",
        "geometry-13",
    }
    assert {f"geometry-{n}" for n in range(1, 23)} - missing <= made.images.keys()
    assert set(made.verdicts().result) == {"inconclusive", "not comparable", "not run"}  # One seed decides nothing.
