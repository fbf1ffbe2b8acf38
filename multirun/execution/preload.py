"""What the fork server imports, once for all its workers."""

from grokking.backend.garbage import importing_libraries

with importing_libraries():
    import grokking.multirun.execution.pools  # noqa: F401
