"""Runs in memory, and the two ways in which they take a step."""
