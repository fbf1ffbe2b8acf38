"""Run folders: their files, their identity, and reading them back."""
