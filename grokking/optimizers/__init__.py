"""Optimisers, each as the update of one run. Weight decay applies to every parameter."""

from grokking.optimizers.adam import Adam, AdamW
from grokking.optimizers.momentum import Lion, Sgd
from grokking.optimizers.muon import Muon

__all__ = ["Adam", "AdamW", "Lion", "Muon", "Sgd"]
