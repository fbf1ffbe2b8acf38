"""The canon's rules, its order of training and its page."""

import pandas as pd

from grokking.multirun.planning.jobs import complete
from grokking.multirun.report.studies import campaign
from grokking.multirun.report.studies.canon import across, data
from grokking.multirun.report.studies.canon.classics import CANON
from grokking.multirun.report.studies.canon.figures import FIGURES
from grokking.multirun.report.studies.canon.page import Page
from grokking.multirun.report.studies.study import Study
from grokking.storage import archive, events
from grokking.storage.folder import Folder
from grokking.storage.identity import run_name
from grokking.storage.results import Results
from grokking.tasks import own
from helpers import ROOT, config, request_of

COLUMNS = ["train_loss", "test_loss", "train_acc", "test_acc", "loss_spike"]
PROBED = {
    "defect": ["defect", "weight_norm"],
    "ipr": ["ipr"],
    "subnetwork": ["active_neurons"],
    "kernel": ["kernel_alignment"],
    "pizza": ["gradient_symmetricity", "distance_irrelevance"],
    "irreps": ["irreps_spread", *(f"irreps_energy_{i}" for i in range(5))],
    "progress": ["key_frequencies", "restricted_loss", "excluded_loss", "gini_embeddings"],
    "norms": ["norm_head_weight"],
}


def invent(out, settings, history):
    settings = settings.replace(op=own.name_of(settings.task)) if settings.task else settings
    summary = {"status": "stalled", "steps": settings.steps, **events.of(history, settings), "seconds": 1}
    (run := Folder(out / run_name(settings))).write_summary(summary | {"config": settings.model_dump()})
    run.write_metrics(history)
    return run


def test_every_rule_and_figure_finds_the_runs_of_its_experiment(tmp_path):
    """So that no hours go into runs that the page cannot use."""
    names = ",".join(grid for classic in CANON.values() for grid in classic.hours)
    for settings in map(complete, request_of([f"experiment={names}", "seed=42"]).configs):
        columns = [*COLUMNS, *(column for probe in settings.probe for column in PROBED.get(probe, []))]
        history = [{"step": step} | dict.fromkeys(columns, 1.0) for step in (0, settings.steps)]
        (folder := invent(tmp_path, settings, history).path / "analysis").mkdir()
        pca = [{"window": "run", "pc1": 70, "null_walk": 60, "null_decay": 65}]
        for name, table, rows in ("pca", "pca", pca), ("progress", "probe_progress", history):
            if name in settings.analysis:
                pd.DataFrame(rows).to_csv(folder / f"{table}.csv", index=False)
    page = Page(tmp_path, [])
    assert page.verdicts.claim[page.verdicts.result == "not run"].tolist() == [] and len(page.figures) == len(FIGURES)
    assert page.text().count("| 70 | open: 60 | open: 65 |") == 20


def test_a_signal_is_specific_only_if_no_control_has_it():
    cells = {"a": ["yes: 1", "no: 0"], "b": ["yes: 1", "no: 0", "yes: 1"], "c": ["yes: 1", ""], "d": ["no: 0", "no: 0"]}
    rows = [(name, "control" if i else "true labels", *[x] * 4) for name in cells for i, x in enumerate(cells[name])]
    columns = ["set-up", "runs", "over a walk's", "over a walk's with decay", "defect's onset", "margin's alarm"]
    assert list(across.specific(pd.DataFrame(rows, columns=columns)).values()) == [["a"]] * 4


def test_a_spike_counts_only_after_the_loss_has_settled(tmp_path):
    curve = [(4, 4), (1e-5, 1), (1e-2, 3), (1e-3, 2), (1e-5, 0.01), (1e-6, 0.5), (1e-6, 0.01)]
    history = [{"step": 100 * i, "train_loss": loss, "loss_spike": peak} for i, (loss, peak) in enumerate(curve)]
    invent(tmp_path, config("setup=power", "steps=600"), history)
    study = Study(Results.read(tmp_path), tmp_path)
    assert data.spikes(study, study.runs).low.tolist() == [2]


def test_the_cheapest_grids_come_first_and_tuning_keeps_its_own_seed():
    order = campaign.grids("canon")
    assert (order[0], order[-1]) == ("gromov", "slingshot")
    assert next(campaign.batches("canon", ["gromov_tuned"], None)).override == "score_seeds=[42,137,2024,201,202,203]"


def test_the_docs_agree_with_the_archive(tmp_path):
    archive.restore(ROOT / "docs/canon/runs.zip", tmp_path)
    assert Page(tmp_path, []).text() == (ROOT / "docs/canon.md").read_text(encoding="utf-8")
