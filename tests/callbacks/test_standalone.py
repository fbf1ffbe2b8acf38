"""The probes in a user's own Trainer."""

import runpy

import lightning as L
import pytest
import torch
from safetensors.torch import load_file

from grokking.callbacks.standalone import DefectMonitor, TrajectoryLogger
from grokking.errors import UserError
from helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")


def test_training_is_bit_for_bit_unchanged_with_dropout_and_batch_norm(tmp_path):
    fit = runpy.run_path(str(ROOT / "examples/own_trainer.py"))["fit"]
    plain, generator = fit([]).state_dict(), torch.get_rng_state()
    trajectory, monitor = TrajectoryLogger(tmp_path, every=5, snapshots=8), DefectMonitor(every=20)
    probed = fit([trajectory, monitor]).state_dict()
    assert torch.equal(torch.get_rng_state(), generator)
    torch.testing.assert_close(probed, plain, atol=0, rtol=0)
    assert [record["step"] for record in monitor.history if record["defect"] > 0] == [20, 40, 60, 80, 100]
    stored = load_file(tmp_path / "trajectory.safetensors")
    assert stored["step"].tolist() == [0, 20, 40, 60, 80, 100] and torch.equal(
        stored["net.0.weight"][-1], plain["net.0.weight"]
    )
    assert 30 < trajectory.pc1()["net.0.weight"] <= 100
    with pytest.raises(UserError, match="another training"):
        fit([TrajectoryLogger(tmp_path)])


def test_the_monitor_gives_the_closed_form_of_a_quadratic():
    class Quadratic(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.x = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

        def training_step(self, batch):
            return {"loss": self.x @ batch["hessian"] @ self.x / 2}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    a, b = torch.tensor([[2.0, 1], [1, 1]]), torch.tensor([[1.0, 0], [0, 3]])
    monitor, module = DefectMonitor(every=2, samples=1), Quadratic()
    trainer = L.Trainer(max_epochs=1, callbacks=[monitor], logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(module, torch.utils.data.DataLoader([{"hessian": a}, {"hessian": b}], batch_size=None))
    x = module.x.detach()
    assert monitor.history[0]["defect"] == pytest.approx(
        float(((b @ a - a @ b) @ x).norm() / (a @ x).norm() / (b @ x).norm()), rel=1e-5
    )
