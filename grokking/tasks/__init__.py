"""Tasks: the examples of a run. Nothing is imported here, so that checking a formula needs no torch."""
