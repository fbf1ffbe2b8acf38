"""Record a step as a CUDA graph."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator

import torch

from grokking.backend.fallbacks import FallBackError
from grokking.backend.garbage import uncollected


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def record(step: Callable[[], None]) -> Callable[[], None]:
    """For a step that works in place. It is taken a few times on the way. The graph lives as long as the result."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    try:
        # After a failed capture, `torch.cuda.graph` leaves its stream the current one. This puts ours back.
        with torch.cuda.stream(side):
            step()  # Libraries set up their workspaces for each stream.
            with _refusing_waits():
                step()
            graph = torch.cuda.CUDAGraph()
            gc.collect()  # Freeing another graph during a capture spoils it, and torch does not collect beforehand.
            with uncollected(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                step()
    finally:
        torch.cuda.synchronize()
    return graph.replay


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait would spoil the capture, and a spoilt capture may keep its memory for good."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error):
            raise FallBackError("the step waits for the GPU, as an eigensolver, an SVD or .item() does") from None
        raise
    finally:
        torch.cuda.set_sync_debug_mode(before)
