"""What jobs will cost in time, memory and disk, and how to cut them into chunks for the workers."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from grokking.errors import UserError
from grokking.multirun.planning.jobs import Job
from grokking.storage import events

# Rough rates, for planning and for a first estimate of the time.
_CORE_FLOPS, _GPU_FLOPS, _STEP_OVERHEAD, _WORKER_BYTES = 150e9, 10e12, 3e-4, 800e6
_CHUNK_SECONDS, _EXAMPLE_SECONDS = 5.0, 2e-6


class Limits(NamedTuple):
    """What one worker can hold."""

    rows: int
    host_bytes: float
    gpu_bytes: float


def step_seconds(job: Job, on_gpu: bool) -> float:
    flops = 6 * job.size * job.batch
    return flops / _GPU_FLOPS if on_gpu else flops / _CORE_FLOPS + _STEP_OVERHEAD


def seconds(job: Job, steps: int, on_gpu: bool) -> float:
    """For so many steps, with making the examples and evaluating all of them at each record."""
    records = min(steps / job.config.eval_every, 1000) + 2
    evaluation = 2 * job.size * job.examples / (_GPU_FLOPS if on_gpu else _CORE_FLOPS)
    return steps * step_seconds(job, on_gpu) + records * evaluation + job.examples * _EXAMPLE_SECONDS


def likely_steps(job: Job) -> int:
    """Where the run will probably end: the delay before grokking goes roughly as 1 / (lr·wd)."""
    config = job.config
    groks = set(config.operations) <= {"add", "sub", "mul", "div", "x2_y2"} and config.wd > 0
    t_stop = int((3.5 if config.batch_size else 20) / config.lr / config.wd) if groks else None
    return events.last_step(job.budgets, t_stop)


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

    def cost(job: Job) -> float:
        return seconds(job, likely_steps(job), on_gpu)

    cut = []
    for group in groups.values():
        group.sort(key=cost, reverse=True)
        room = (limits.host_bytes - _WORKER_BYTES) / max(map(host_bytes, group))
        most = min(limits.rows, math.ceil(len(group) / workers), room, limits.gpu_bytes / device_bytes(group[0]))
        while group:
            enough = math.inf if on_gpu else _CHUNK_SECONDS / max(cost(group[0]), 1e-6)
            height = max(1, int(min(most, enough)))
            cut.append(group[:height])
            del group[:height]
    return sorted(cut, key=lambda chunk: sum(map(cost, chunk)), reverse=True)
