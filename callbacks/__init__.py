"""Lightning callbacks. Subclass `Probe` to measure, and `Intervention` to change training."""

from grokking.callbacks.intervention import Intervention
from grokking.callbacks.probe import Probe, RowProbe

__all__ = ["Intervention", "Probe", "RowProbe"]
