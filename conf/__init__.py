"""The config groups."""
