"""What a researcher brings: tasks, models, losses and penalties."""

import torch
import torch.nn.functional as F
from torch import nn
from torchmetrics import MeanAbsoluteError
from torchmetrics.classification import MulticlassAccuracy

from grokking.callbacks import Intervention


def _splits(x, y):
    return {"train": (x[:40], y[:40]), "test": (x[40:70], y[40:70]), "far": (x[70:], y[70:])}


def blobs(seed: int):
    x = torch.randn(90, 2, 3, generator=torch.Generator().manual_seed(seed))
    metric = MulticlassAccuracy(3, top_k=2, average="micro")
    return _splits(x, x.sum(1).argmax(1)) | {"metrics": {"top2": metric}}


def curve(outputs: int = 2):
    x = torch.randn(90, 6, generator=torch.Generator().manual_seed(0))
    return _splits(x, x[:, :outputs].sin().squeeze(1)) | {"metrics": {"mae": MeanAbsoluteError()}}


def running_sums():
    x = torch.randint(3, [90, 6], generator=torch.Generator().manual_seed(0))
    return _splits(x, (x.cumsum(1) % 3).where(torch.arange(6) <= x[:, -1:], -100))


class Net(nn.Module):
    def __init__(self, vocab, classes, width=8, hidden=16):
        super().__init__()
        self.first = nn.Embedding(vocab, hidden) if vocab else nn.Sequential(nn.Flatten(), nn.Linear(6, hidden))
        self.act, self.head = nn.Tanh(), nn.Linear(hidden, classes)

    def forward(self, inputs):
        hidden = self.first(inputs)
        return self.head(self.act(hidden.cumsum(1) if hidden.ndim == 3 else hidden))


def focal(outputs, targets, gamma: float = 2.0):
    each = F.cross_entropy(outputs, targets, reduction="none")
    return (1 - (-each).exp()) ** gamma * each


def squeezed(outputs, targets):
    return (outputs.squeeze(-1) - targets) ** 2


def detached(outputs, targets):
    return F.cross_entropy(outputs, targets).detach()


def summed(outputs, targets):
    return F.cross_entropy(outputs, targets, reduction="sum")


class Sparse(Intervention):
    def __init__(self, lam: float = 0.1):
        self.lam = lam

    def batch_penalty(self, activations, batch, step):
        return self.lam * activations["act"].abs().mean(dim=1) * (batch.labels > 0)
