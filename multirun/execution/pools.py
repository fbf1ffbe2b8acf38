"""Where chunks of jobs run: in worker processes on this machine, or in this process."""

import contextlib
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Annotated, Any

import psutil
import torch
from pydantic import Field

from grokking.backend.devices import devices, hide_gpus
from grokking.config import Whole
from grokking.multirun.execution.startup import process_context
from grokking.multirun.execution.work import Failure, Outcome, Tell, work
from grokking.multirun.planning import resources
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.staleness import Examiner

Chunk = list[Job]
# A chunk, and its outcome or else the reason why its worker gave none.
Result = tuple[Chunk, Outcome | str]
RowLimit = Annotated[Whole, Field(ge=1, le=4096)]


class Pool:
    """Trains in this process, one chunk after another. This is what `hydra/launcher=basic` selects."""

    rows = 1
    is_local = True  # Whether its devices are this machine's.
    gpu_bytes = math.inf

    def __init__(self) -> None:
        self.devices: list[str] = []
        self.queue: list[Chunk] = []
        self.tell: Tell = print
        self.examiner: Examiner | None = None

    def open(self, device: str, jobs: list[Job]) -> None:
        self.devices = devices(device)[:1]

    @property
    def on_gpu(self) -> bool:
        return self.devices[0] != "cpu"

    @property
    def host_bytes(self) -> float:
        """The memory that one worker may use."""
        return psutil.virtual_memory().available / len(self.devices)

    def submit(self, jobs: list[Job]) -> None:
        limits = resources.Limits(self.rows, self.host_bytes, self.gpu_bytes)
        self.queue += resources.chunks(jobs, len(self.devices), self.on_gpu, limits)

    def retry(self, chunks: list[Chunk]) -> None:
        self.queue[:0] = chunks

    def results(self) -> Iterator[Result]:
        """Those that come within a moment."""
        if self.queue:
            chunk = self.queue.pop(0)
            yield chunk, work(chunk, self.devices[0], self.tell, self.examiner)

    def close(self) -> None:
        """Let whatever is still training save, and wait for it."""


class LocalPool(Pool):
    """One single-threaded process for each core, or one for each GPU. With `workers=0`, this process."""

    def __init__(self, workers: Annotated[Whole, Field(ge=0, le=1024)] | None, rows: RowLimit) -> None:
        super().__init__()
        self.wanted, self.rows = workers, rows
        self.workers: dict[int, _Worker] = {}
        self.spare = 0  # Workers that may share the others' cores.

    def open(self, device: str, jobs: list[Job]) -> None:
        found = devices(device)
        count = resources.workers_that_fit(jobs, len(found)) if self.wanted is None else max(self.wanted, 1)
        self.devices = [found[i % len(found)] for i in range(count)]
        if self.wanted is None and not self.on_gpu:
            self.spare = resources.workers_that_fit(jobs, 2 * count - 1) - count
        if found[0].startswith("cuda"):
            smallest = min(torch.cuda.get_device_properties(name).total_memory for name in found)
            self.gpu_bytes = 0.8 * smallest / math.ceil(count / len(found))

    def results(self) -> Iterator[Result]:
        if self.wanted == 0:
            yield from super().results()
            return
        self._hand_out()
        busy = {worker.pipe: slot for slot, worker in self.workers.items() if worker.chunk}
        for pipe in wait(list(busy), timeout=0.2):
            worker = self.workers[busy[pipe]]
            try:
                message = worker.pipe.recv()
            except (EOFError, OSError):
                yield worker.chunk, self.workers.pop(busy[pipe]).cause_of_death()
                continue
            if isinstance(message, str | Failure):
                self.tell(message)
            else:
                chunk, worker.chunk = worker.chunk, []
                yield chunk, message

    def _hand_out(self) -> None:
        for slot, device in enumerate([*self.devices, *["cpu"] * self.spare]):
            if not self.queue or (
                slot >= len(self.devices) and not resources.would_straggle(self.queue, len(self.devices))
            ):
                return
            if slot not in self.workers:
                self.workers[slot] = _Worker(device)
            if not self.workers[slot].chunk:
                self.workers[slot].give(self.queue.pop(0))

    def close(self) -> None:
        for worker in self.workers.values():
            worker.process.terminate()
        for worker in self.workers.values():
            # The pipe tells when a worker is gone even if a hang-up has ended the server that forked it.
            with contextlib.suppress(EOFError, OSError):
                while worker.pipe.poll(timeout=120):
                    worker.pipe.recv()
            worker.process.kill()
            worker.pipe.close()


class _Worker:
    def __init__(self, device: str) -> None:
        context = process_context()
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, device, dict(os.environ)))
        self.process.start()
        theirs.close()
        self.chunk: Chunk = []

    def give(self, chunk: Chunk) -> None:
        self.chunk = chunk
        try:
            self.pipe.send(chunk)
        except OSError:
            self.process.kill()  # It shows as dead when its result is awaited.

    def cause_of_death(self) -> str:
        self.process.join()
        self.pipe.close()
        code = self.process.exitcode
        return f"its worker was killed by signal {-code}" if code < 0 else f"its worker died with status {code}"


def _serve(pipe: Any, device: str, environment: dict[str, str]) -> None:
    os.environ.clear()  # A fork server keeps the environment of the first sweep that it served.
    os.environ.update(environment)
    if device == "cpu":
        hide_gpus()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher answers Ctrl-C with SIGTERM.
    for number in stopping_signals():
        if number != signal.SIGINT:
            signal.signal(number, _exit)
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    examiner = Examiner()
    while True:
        try:
            chunk = pipe.recv()
        except EOFError:
            return
        pipe.send(work(chunk, device, pipe.send, examiner))


def stopping_signals() -> list[int]:
    """SIGHUP, from a terminal that is closed, counts unless the command runs under `nohup`."""
    hang_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hang_up else [])]


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _die_with_launcher() -> None:
    if launcher := multiprocessing.parent_process():
        launcher.join()
        os._exit(1)
