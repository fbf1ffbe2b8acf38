"""The margin and its rivals, where the answer is known."""

import itertools
import math

import pytest
import torch

from grokking.measures import margin, representations
from helpers import CHEAP_DEFECT


def slow_margin(logits, labels):
    found = []
    for row, label in zip(logits.double(), labels.tolist(), strict=True):
        others = torch.cat([row[:label], row[label + 1 :]])
        found.append((row[label] - others.mean()) / others.std())
    return float(torch.stack(found).quantile(0.5))


def test_the_margin_by_hand():
    logits = torch.tensor([[7.0, 1, 2, 3], [-10, 0, 0, 10]])
    assert margin.each(logits, torch.tensor([0, 1])).tolist() == [5, 0]
    assert margin.median(torch.tensor([5.0, 0, 1, 100]), 4) == 3
    assert margin.each(torch.zeros(1, 4), torch.tensor([2])) == 0
    two = margin.each(torch.tensor([[1.0, 0], [2, 5]]), torch.tensor([0, 1]))
    assert two.tolist() == [1, 3]
    assert margin.median(two, 2) == margin.median(10 * two, 2) == 2


@pytest.mark.parametrize("way", ["fuse=true", "fuse=false", "setup=fourier"])
def test_the_recorded_margin_is_the_definitions(train, way):
    results = train(way)
    (run,) = results.runs.run
    inputs, labels = results.data(run)["test"]
    logits = results.model(run)(inputs).detach()[:, :13]  # A decoder also has a logit for "=".
    assert results.metrics.margin.notna().all()
    assert results.metrics.margin.iloc[-1] == pytest.approx(slow_margin(logits, labels), abs=1e-5)


def test_entropy_of_a_ball_a_disc_and_a_line():
    ball = torch.cat([torch.eye(4), -torch.eye(4)]) + 3
    for dimensions, expected in (4, 1), (2, 0.5), (1, 0):
        points = ball * (torch.arange(4) < dimensions)
        assert representations.normalised_entropy(points) == pytest.approx(expected, abs=1e-5)


def test_class_separation_equals_the_sums_of_its_definition():
    points, labels = (
        torch.randn(12, 3, generator=torch.Generator().manual_seed(0)),
        torch.tensor([0] * 7 + [2, 2, 5, 5, 5]),
    )
    groups = [points[labels == label] for label in (0, 2, 5)]
    within = sum((group - group.mean(0)).square().sum(1).mean() for group in groups) / 3
    between = sum((a.mean(0) - b.mean(0)).square().sum() for a, b in itertools.combinations(groups, 2)) / 3
    assert representations.class_separation(points, labels) == pytest.approx(float(between / within), rel=1e-5)


def test_the_rivals_in_a_run(train):
    results = train(
        "model=mlp",
        "probe=[first_passage,entropy,separation,defect_proxy,defect]",
        "probe.first_passage.critical=10",
        "probe.first_passage.kappa=0.5",
        "probe.defect_proxy.batch_size=16",
        "thresholds.t_mem=0.2",
        "lr=0.02",
        "steps=40",
        *CHEAP_DEFECT,
    )
    (run,), (t_mem,), records = results.runs.run, results.runs.t_mem, results.metrics.set_index("step")
    assert 0 < t_mem < 40
    start, last = records.weight_norm[t_mem] ** 2, records.loc[40]
    assert records.norm_ratio.notna().tolist() == (records.index >= t_mem).tolist()
    assert last.norm_ratio == pytest.approx(last.weight_norm**2 / start)
    assert last.norm_forecast == pytest.approx(t_mem + math.log(start / 10) / (2 * 0.5 * 0.02))
    model, data = results.model(run), results.data(run)
    train, test = (model.body(model.tok_emb(data[split][0]).flatten(1)).detach() for split in ("train", "test"))
    assert last.representation_entropy == pytest.approx(float(representations.normalised_entropy(train)), rel=1e-4)
    separation = representations.class_separation(test, data["test"][1])
    assert last.class_separation == pytest.approx(float(separation), rel=1e-4)
    assert (records.defect_proxy / records.defect).between(0.5, 2).all()
    probes = results.folders[run].summary()["probes"]
    assert probes["first_passage"]["columns"] == ["squared_norm", "norm_ratio", "norm_forecast"]
    assert [name for name, probe in probes.items() if probe["held_out_labels"] is not False] == ["separation"]
