"""Pause Python's garbage collector. This imports no torch."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextlib.contextmanager
def importing_libraries() -> Iterator[None]:
    """The collector would go through their million objects again and again, for a quarter of the start.

    A program that has torch already is left as it is: it may hold tensors that it wants collected later.
    """
    if "torch" in sys.modules:
        yield
        return
    with uncollected():
        yield
        gc.freeze()
