"""The package works outside its checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT, merged


def test_the_wheel_is_whole_and_runs_a_multirun_from_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs*", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["grokking"]
    for name in ("grokking", "conf", "callbacks", "multirun"):
        installed = site / "grokking" / name.removeprefix("grokking")
        assert all((installed / path.relative_to(source / name)).exists() for path in (source / name).rglob("*"))
    script = "import sys, grokking.train as t; print(t.__file__); sys.exit(t.main(sys.argv[1:]))"
    arguments = [sys.executable, "-c", script, "-m", *merged("op=add,sub", "probe=DEFAULT")]
    done = subprocess.run(
        arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith(str(site))
    assert "op=sub" in done.stdout and len(list(tmp_path.glob("runs/figures/*.png"))) == 1
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 2
