"""The trajectory and defect probes in a plain Lightning Trainer: python examples/own_trainer.py FOLDER"""

import sys

import lightning as L
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from grokking.callbacks.standalone import DefectMonitor, TrajectoryLogger


class Classifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 2))

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def fit(callbacks: list[L.Callback]) -> Classifier:
    torch.manual_seed(0)
    x = torch.randn(512, 8)
    loader = DataLoader(TensorDataset(x, (x[:, 0] * x[:, 1] > 0).long()), batch_size=64, shuffle=True)
    trainer = L.Trainer(
        max_steps=100, callbacks=callbacks, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(model := Classifier(), loader)
    return model


if __name__ == "__main__":
    trajectory, defect = TrajectoryLogger(sys.argv[1], every=5), DefectMonitor(every=20)
    fit([trajectory, defect])
    print("PC1%:", trajectory.pc1())
    print("defect:", {record["step"]: record["defect"] for record in defect.history})
