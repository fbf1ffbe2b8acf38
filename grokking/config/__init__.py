"""A job's typed config, and the types with which a component annotates its options."""

from grokking.config.schema import GROUPS, NAMED_GROUPS, Config, Role, keys_with
from grokking.config.values import (
    BatchSize,
    Count,
    Decay,
    Depth,
    Node,
    NonNegative,
    Positive,
    ProbeBatchSize,
    Proportion,
    Real,
    Samples,
    Seed,
    StepNumber,
    Whole,
    Width,
)

__all__ = [
    "GROUPS", "NAMED_GROUPS", "BatchSize", "Config", "Count", "Decay", "Depth", "Node", "NonNegative", "Positive",
    "ProbeBatchSize", "Proportion", "Real", "Role", "Samples", "Seed", "StepNumber", "Whole", "Width", "keys_with",
]  # fmt: skip
