"""Start worker processes without paying for their imports twice."""

import atexit
import contextlib
import multiprocessing
import os
import signal
from typing import Any


def process_context() -> Any:
    """Workers are forked from one server that has imported torch and Lightning, where the system allows."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["grokking.multirun.execution.preload"])
    return context


def warm_up() -> None:
    """Let that server do its imports while the launcher does its own."""
    if process_context().get_start_method() == "forkserver":
        from multiprocessing import forkserver

        forkserver.ensure_running()
        atexit.register(_stop, forkserver._forkserver)


def _stop(server: Any) -> None:
    """A server that is still importing would outlive a command that has been refused."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(server._forkserver_pid, signal.SIGTERM)
