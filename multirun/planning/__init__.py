"""From configs to checked jobs."""
