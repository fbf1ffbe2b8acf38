"""`results.summary` and `results.plot`, on made-up curves."""

from math import inf

import pytest

import grokking
from grokking.errors import UserError


def test_a_summary_counts_the_runs_that_never_grok(invent, tmp_path):
    for seed, t90 in enumerate([1000, 3000, inf]):
        invent(seed=seed, t90=t90, wd=1.0, test_loss=seed + 1)
        invent(seed=seed, t90=inf if seed else 2000, wd=0.1, test_loss=1)
    invent(seed=3, wd=1.0, t90=inf, status="failed")
    table = grokking.load(tmp_path).summary().set_index("wd")
    assert table.loc[1, ["runs", "left_out", "grokked", "budget"]].tolist() == [3, 1, 2, 8000]
    assert table.loc[1, ["t95", "t95_low", "t95_high"]].tolist() == [3000, 1000, inf]
    assert table.loc[1, ["test_loss", "test_loss_low", "test_loss_high"]].tolist() == [2, 1, 3]
    assert table.loc[0.1, ["t95", "t_mem"]].tolist() == [inf, 400]
    # Of one in three, the lower limit solves 1 − (1 − q)³ = 0.025.
    assert table.loc[0.1, ["share", "share_low"]].tolist() == pytest.approx([1 / 3, 1 - 0.975 ** (1 / 3)])


def test_a_run_that_was_cut_short_does_not_count_as_one_that_never_groks(invent, tmp_path):
    for seed, (t90, steps) in enumerate([(3000, 8000), (inf, 500), (inf, 500)]):
        invent(seed=seed, t90=t90, steps=steps)
    (row,) = grokking.load(tmp_path).summary("t95").to_dict("records")
    assert (row["t95"], row["share"], row["share_high"]) == (3000, 1, 1) and "t_mem" not in row


@pytest.fixture
def results(invent, tmp_path):
    cells = {(0.3, 0.1): (inf, inf), (0.3, 1.0): (400, inf), (0.5, 0.1): (400, 3000), (0.5, 1.0): (400, 800)}
    for (share, wd), (fits, groks) in cells.items():
        invent(train_frac=share, wd=wd, memorised=fits, t90=groks, test_loss=lambda t, wd=wd: wd / (t + 1))
    return grokking.load(tmp_path)


def test_curves_are_the_records_and_settings_are_never_pooled(results):
    figure = results.plot(y="test_loss", hue="wd")
    assert [ax.get_title() for ax in figure.axes] == ["with train_frac=0.3", "with train_frac=0.5"]
    for ax in figure.axes:
        assert ax.get_yscale() == "log"
        for line, wd in zip(ax.lines, [0.1, 1], strict=True):
            assert line.get_ydata() == pytest.approx(wd / (line.get_xdata() + 1))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [len(ax.lines) for ax in results.plot(log="").axes] == [8, 8]


def test_an_event_against_a_key_marks_the_runs_without_it(results):
    (ax,) = results.plot(y="t95", x="train_frac").axes
    points = [(line.get_marker() == "x", y) for line in ax.lines if line.get_marker() != "_" for y in line.get_ydata()]
    assert sorted(points) == [(False, 800), (False, 3000), (True, 8000), (True, 8000)]


def test_the_four_phases(results):
    def cells(**options):
        (ax,) = results.plot(x="train_frac", y="wd", **options).axes
        return [patch.get_label() for patch in sorted(ax.patches, key=lambda patch: patch.get_xy())]

    assert cells() == ["confusion", "memorisation", "grokking", "comprehension"]
    assert cells(delay=400)[2:] == ["grokking"] * 2
    (ax,) = results.plot(x="train_frac", y="wd", hue="t95").axes
    assert [text.get_text() for text in ax.texts] == [">8000", "3000", ">8000", "800"]


def test_an_option_that_some_runs_lack_keeps_them_in_the_figure(invent, tmp_path):
    invent(t90=4000)
    invent("intervention=grokfast", t90=1000)
    (ax,) = grokking.load(tmp_path).plot(y="t95", x="grokfast.gain").axes
    assert sorted(y for line in ax.lines if line.get_marker() != "_" for y in line.get_ydata()) == [1000, 4000]


def test_what_cannot_be_drawn_is_refused(results):
    for options, cause in [
        ({"y": "test_los"}, "Did you mean test_loss"),
        ({"y": "t95"}, "Plot it against a key"),
        ({"hue": "test_acc"}, "changes along a run"),
        ({"log": "z"}, "logarithmic axes"),
    ]:
        with pytest.raises(UserError, match=cause):
            results.plot(**options)
    with pytest.raises(UserError, match="Did you mean t95"):
        results.summary("t_95")
