"""Lightning callbacks. Subclass `Probe` to measure, and `Intervention` to change training."""

from grokking.callbacks.intervention import Intervention
from grokking.callbacks.probe import Probe

__all__ = ["Intervention", "Probe"]
