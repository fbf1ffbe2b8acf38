"""The archive of finished runs' small files."""

import json
import zipfile

import pytest

import grokking
from grokking.analysis import tables
from grokking.errors import UserError
from grokking.storage import archive

RUNS = ["probe=trajectory", "analysis=pca", "analysis.pca.walks=2", "steps=30"]


@pytest.fixture
def packed(train, tmp_path):
    train(*RUNS, out="here")
    assert archive.add(tmp_path / "runs.zip", tmp_path / "here") == 1
    return tmp_path / "runs.zip"


def test_another_machine_trains_only_what_the_archive_lacks(packed, train, tmp_path, capsys, monkeypatch):
    there = tmp_path / "there"
    assert archive.restore(packed, there) == 1
    here, restored = grokking.load(tmp_path / "here"), grokking.load(there)
    assert restored.table("pca").equals(here.table("pca")) and restored.metrics.test_acc.equals(here.metrics.test_acc)
    assert restored.metrics.test_loss.tolist() == pytest.approx(here.metrics.test_loss.tolist(), rel=1e-4)
    assert str(tmp_path) not in next(there.glob("*/summary.json")).read_text()

    before = packed.read_bytes()
    assert (archive.restore(packed, there), archive.add(packed, there), packed.read_bytes()) == (0, 0, before)

    monkeypatch.setattr(tables, "source_digest", lambda _: "edited since")
    train(*RUNS, "seed=42,1", out="there")
    assert "1 run (1 more already finished)" in capsys.readouterr().out
    assert archive.add(packed, there) == 1 and archive.restore(packed, tmp_path / "here") == 1


def test_the_longer_run_stays_and_an_unfinished_one_stays_out(packed, train, tmp_path):
    train("probe=trajectory", "steps=10", "seed=42,1", out="short")
    (summary,) = (tmp_path / "short").glob("*seed1-*/summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"status": "interrupted"}))
    assert archive.add(packed, tmp_path / "short") == 0
    archive.restore(packed, tmp_path / "new")
    assert grokking.load(tmp_path / "new").runs.steps.tolist() == [30]


def test_an_archive_never_outgrows_its_limit(packed, train, tmp_path, monkeypatch):
    before = packed.read_bytes()
    monkeypatch.setattr(archive, "MOST_BYTES", len(before))
    train("seed=1", out="here")
    with pytest.raises(UserError, match="is unchanged"):
        archive.add(packed, tmp_path / "here")
    assert packed.read_bytes() == before


@pytest.mark.parametrize("member", ["../summary.json", "/a/summary.json", "a/code.py", "a/metrics.csv", None])
def test_anything_else_is_refused_before_a_file_is_written(tmp_path, member):
    (path := tmp_path / "other.zip").write_text("not a zip file")
    if member:
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(member, "{}")
    with pytest.raises(UserError, match="is not an archive of runs"):
        archive.restore(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]
