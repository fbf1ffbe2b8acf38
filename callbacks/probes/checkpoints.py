"""Log-spaced checkpoints to branch from."""

import math
from typing import Annotated

from pydantic import Field

from grokking.callbacks.probe import Probe
from grokking.config import Real
from grokking.storage.folder import Folder
from grokking.training import branching
from grokking.training.run import Run


class Checkpoints(Probe):
    """Keeps the whole state at step 0, and at the first record on or after each eval_every·ratioⁿ."""

    def __init__(self, ratio: Annotated[Real, Field(ge=1.1)]) -> None:
        self.ratio = ratio

    def record(self, run: Run, folder: Folder) -> None:
        def rung(step: float) -> int:
            return math.floor(math.log(step / run.config.eval_every, self.ratio) + 1e-9) if step else -(2**31)

        if len(run.history) == 1 or rung(run.step) > rung(run.history[-2]["step"]):
            branching.keep(run, folder)
