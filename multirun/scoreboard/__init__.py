"""Scores any column of the records as an early warning of grokking."""
