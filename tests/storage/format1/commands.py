"""The commands behind `runs.tar.xz`. With commit e09781a installed, `python commands.py` writes it again."""

import os
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOY = "model.width=4 model.hidden=4 batch_size=16 eval_every=10 logger=none hydra.launcher.workers=0"
PROJECT = "probe=trajectory intervention=project intervention.project.start=5"
PARENT = "p=7 model=mlp probe=checkpoints seed=5 steps=20"
# Each is given after TOY. PARENT stands for the parent's checkpoint at step 10.
SOUND = {
    "probed": "p=7 model.layers=1 seed=0,1 steps=25 probe.defect.samples=1 analysis=pca analysis.pca.walks=2",
    "interrupted": "p=7 model=mlp probe=trajectory intervention=grokfast steps=60",
    "dependant": f"p=7 model=mlp {PROJECT} seed=2 steps=30",
    "parent": PARENT,
    "branch": "p=7 model=mlp probe=[] seed=5 steps=30 intervention=orthograd branch=PARENT",
    "table": "table=one/data.csv model=mlp probe=checkpoints seed=6 steps=20",
    "small_p": "p=7 model=mlp probe=[] curriculum=small_p curriculum.small_p.p=5 curriculum.small_p.steps=10 steps=10",
    "own": "p=7 model=net probe=[] intervention=halve steps=20",
    "off_grid": "p=7 model=mlp probe=[] grok_acc=1e-9 tail=0 seed=3 steps=11",
}
# Runs whose numbers that commit got wrong.
WRONG = {
    "tensor": "p=7 model=net model.kind=tensor probe=[] seed=0,1 steps=10",
    "numpy": "p=7 model=net model.kind=numpy probe=[] steps=10",
    "projections": "p=7 model=net model.kind=projections probe=trajectory steps=20",
    "post": "p=7 model=net model.kind=post optimizer=muon probe=[] steps=10",
    "other_adam": "p=7 model=mlp probe=[] seed=5 steps=30 optimizer.beta1=0.8 branch=PARENT",
    "other_basis": f"p=7 model=mlp {PROJECT} seed=4 steps=20",
}


def arguments(command):
    words = f"{TOY} {command}".split()
    if "branch=PARENT" in words:
        (kept,) = Path().glob("runs/geometry-add-*seed5*/checkpoints/10.safetensors")
        words[words.index("branch=PARENT")] = f"branch={kept}"
    return ["-m", "--config-dir", str(HERE / "mine"), *words]


def stop_at_step_30():
    from grokking.population import Population

    advance = Population.advance

    def stopping(self):
        advance(self)
        if self.step == 30:
            Population.advance = advance
            signal.raise_signal(signal.SIGTERM)

    Population.advance = stopping


if __name__ == "__main__":
    from grokking.train import main

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("one").mkdir()
        lines = [f"x{a},x{b},x{(a - b) % 7}\n" for a in range(7) for b in range(7)]
        Path("one/data.csv").write_text("a,b,answer\n" + "".join(lines))
        main(arguments("p=7 model=mlp probe=trajectory seed=4 steps=40"))  # Too long a baseline for other_basis.
        for name, command in (SOUND | WRONG).items():
            if name == "interrupted":
                stop_at_step_30()
            assert main(arguments(command)) == (143 if name == "interrupted" else 0)
        for folder in ("figures", ".locks"):
            shutil.rmtree(f"runs/{folder}")
        with tarfile.open(HERE / "runs.tar.xz", "w:xz") as archive:
            for name in ("runs", "one"):
                archive.add(name)
