"""Record a step as a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def record_cuda_graph(step: Callable[[], None], state: Sequence[Tensor]) -> Callable[[], None]:
    """Record a step that updates `state` in place, and leave the state as it was."""
    before = [tensor.clone() for tensor in state]
    try:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
            # A step that waits for the host, as an eigensolver does, cannot be recorded.
            torch.cuda.set_sync_debug_mode("error")
            try:
                step()
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:
                return step
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return graph.replay
    finally:
        torch.cuda.synchronize()
        for tensor, value in zip(state, before, strict=True):
            tensor.copy_(value)
