"""Analyses of finished runs. Each reads a run's folder and returns tables; none trains."""

from grokking.analysis.stored import Analysis, StoredRun, Tables

__all__ = ["Analysis", "StoredRun", "Tables"]
