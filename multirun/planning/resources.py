"""What jobs will need of memory and disk, and how to cut them into chunks for the workers."""

import itertools
import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from grokking.errors import UserError
from grokking.multirun.planning import cost
from grokking.multirun.planning.jobs import Job

_WORKER_BYTES, _CHUNK_SECONDS, _LONG_SECONDS = 800e6, 5.0, 30.0


class Limits(NamedTuple):
    """What one worker can hold."""

    rows: int
    host_bytes: float
    gpu_bytes: float


def _copies_of_weights(job: Job) -> int:
    trajectory = job.config.probe.get("trajectory")
    if not trajectory:
        return 4 + job.copies
    snapshots = job.config.steps // (trajectory["every"] or job.config.eval_every) + 2
    return 6 + job.copies + min(snapshots, trajectory.get("snapshots", 64))


def host_bytes(job: Job) -> int:
    """Snapshots are held in memory, and copied while they are written."""
    return 4 * job.size * (2 * _copies_of_weights(job) + 16)


def device_bytes(job: Job) -> int:
    """The state, the defect's float64 vectors, and the activations of an evaluation."""
    return 4 * job.size * (48 + 2 * job.copies) + max(job.batch, 8192) * int(math.sqrt(job.size)) * 40


def workers_that_fit(jobs: Sequence[Job], wanted: int) -> int:
    each = _WORKER_BYTES + max(host_bytes(job) + device_bytes(job) for job in jobs)
    return max(1, min(wanted, int(psutil.virtual_memory().available / each)))


def check_disk(jobs: Sequence[Job], out: Path) -> None:
    """Refuse a sweep whose largest possible output would not fit."""
    needed = 0
    for job in jobs:
        stored = sum(path.stat().st_size for path in job.folder.path.glob("[!.]*.safetensors"))
        needed += max(0, 4 * job.size * _copies_of_weights(job) - stored)
    existing = next(path for path in (out, *out.parents) if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise UserError(
            f"These {len(jobs)} runs may need {needed / 1e9:.3g} GB of disk space, and {existing} has "
            f"{free / 1e9:.3g} GB free. Lower probe.trajectory.snapshots, leave that probe out, or change out."
        )


def chunks(jobs: Sequence[Job], workers: int, on_gpu: bool, limits: Limits) -> list[list[Job]]:
    """Cut each fused group into chunks, the longest first.

    A GPU takes as many rows as fit in its memory. A core gains nothing from more rows than cover its set-up
    time, and small chunks keep all cores busy to the end.
    """
    groups = defaultdict(list)
    for job in jobs:
        groups[job.group].append(job)

    cut = []
    for group in groups.values():
        group.sort(key=lambda job: cost.likely_seconds([job], on_gpu), reverse=True)
        room = (limits.host_bytes - _WORKER_BYTES) / max(map(host_bytes, group))
        most = min(limits.rows, math.ceil(len(group) / workers), room, limits.gpu_bytes / device_bytes(group[0]))
        while group:
            enough = math.inf if on_gpu else _CHUNK_SECONDS / cost.likely_seconds(group[:1], on_gpu)
            height = max(1, int(min(most, enough)))
            cut.append(group[:height])
            del group[:height]
    return sorted(cut, key=lambda chunk: cost.likely_seconds(chunk, on_gpu), reverse=True)


def would_straggle(queue: Sequence[Sequence[Job]], cores: int) -> bool:
    """Whether the other cores would run out of work under the first chunk, if it waited for a core of its own."""
    first = cost.likely_seconds(queue[0], False)
    if first < _LONG_SECONDS:
        return False
    work = itertools.accumulate(cost.likely_seconds(chunk, False) for chunk in queue)
    return all(1.25 * seconds < first * cores for seconds in work)
