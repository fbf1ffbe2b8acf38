"""A user's own probe."""

from torch import Tensor

from grokking.callbacks import Probe
from grokking.rows import Rows


class Sparsity(Probe):
    """The share of each run's weights that are smaller than a threshold."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def measure(self, rows: Rows) -> dict[str, Tensor]:
        return {"sparsity": (rows.params.abs() < self.threshold).float().mean(dim=1)}
