"""What a probe has given a run, and at what cost."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from grokking.config import Node


@dataclass
class Probed:
    held_out_labels: bool | None  # None if a user's probe does not say.
    columns: dict[str, None] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)

    def add(self, columns: Iterable[str], seconds: float) -> None:
        self.columns |= dict.fromkeys(columns)
        self.seconds.append(seconds)

    def summary(self) -> Node:
        """With the median, since the first measurement may include a compilation."""
        seconds = round(statistics.median_low(self.seconds), 6)
        return {"columns": list(self.columns), "seconds": seconds, "held_out_labels": self.held_out_labels}
