"""Sweeps, tables and figures as calls in Python."""
