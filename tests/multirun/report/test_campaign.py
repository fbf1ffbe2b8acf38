"""The order of the grids, and the rule that adds seeds."""

from math import inf

import pytest
import yaml

import grokking
from grokking.config.built_in import CONF
from grokking.multirun.report.studies import campaign
from grokking.multirun.report.studies.campaign import CORE_HOURS, LONG, SEEDS
from grokking.multirun.report.studies.fourier_data import CALIBRATION_SEEDS
from grokking.multirun.report.studies.papers import CLAIMS
from grokking.multirun.report.studies.study import Study


def test_every_claim_has_its_grids_and_the_long_runs_come_last():
    assert {grid for claim in CLAIMS for grid in claim.grids} == CORE_HOURS.keys() - {"reduced_tuned_adamw"}
    assert len(set(SEEDS) - set(CALIBRATION_SEEDS)) == 24
    order = campaign.grids("reduced")
    assert (order[0], order[-1]) == ("reduced_fast", LONG)
    assert [next(campaign.batches(scale, [LONG], None)).override for scale in ("reduced", "full")] == [
        "seed=42",
        "seed=42,137,2024,201,202,203",
    ]


@pytest.mark.parametrize("grid", CORE_HOURS)
def test_a_grid_has_the_first_looks_seeds_and_records_the_early_warnings(grid):
    file = yaml.safe_load((CONF / "experiment" / f"{grid}.yaml").read_text(encoding="utf-8"))
    batch, tuned = next(campaign.batches("reduced", [grid], None)), "score_seeds" in file
    (usual,) = (line["override /probe"] for line in file["defaults"] if "override /probe" in line)
    assert batch.override.startswith("score_seeds") == tuned
    for block in file["grid"]:
        assert (file["score_seeds"] if tuned else block.get("seed", [42])) == list(batch.seeds)
        assert {"first_passage", "entropy", "separation", "defect_proxy"} <= set(block.get("probe", [usual])[0])


@pytest.mark.parametrize(
    ("early", "steps", "looks"),
    [([], 55_000, [6]), ([0], 55_000, [6, 13]), ([0, 7, 8], 55_000, [6, 13, 24]), ([], 500, [6])],
    ids=["unanimous", "one dissents", "three dissent", "censored"],
)
def test_seeds_are_added_while_a_claim_is_open(invent, tmp_path, early, steps, looks, monkeypatch):
    """The second pass is the same command again, with all of the runs already there."""
    (claim,) = (claim for claim in CLAIMS if claim.rule.__name__ == "baseline_stalls")
    monkeypatch.setattr(campaign, "CLAIMS", [claim])
    for _ in range(2):
        found = []
        for batch in campaign.batches(
            "reduced", ["reduced_baseline"], lambda seeds: Study(grokking.load(tmp_path), tmp_path, seeds=seeds)
        ):
            found.append(len(batch.seeds))
            for i, seed in enumerate(batch.seeds):
                invent("setup=fourier", seed=seed, t90=3000 if i in early else inf, steps=steps)
        assert found == looks
