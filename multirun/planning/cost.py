"""What jobs will cost in time, and so which are worth compiling.

The rates are those of one recent core. They are fixed, not measured here, so that a command makes the same choice
each time, and gives the same numbers. The progress display corrects them by what it sees.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from grokking import randomness
from grokking.backend.counting import Work, count
from grokking.backend.libraries import has_slow_products
from grokking.config import Config, built_in
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.lengths import likely_steps
from grokking.storage.identity import digest
from grokking.tasks.task import Task
from grokking.training import modules
from grokking.training.network import Network


class Rates(NamedTuple):
    """Seconds for a call of a gradient, for each unit of its forward pass's `Work`, and for updating a weight."""

    call: float
    operation: float
    flop: float
    number: float
    weight: float


COMPILED = Rates(5e-5, 4e-7, 3 / 200e9, 0.25e-9, 1e-9)
UNCOMPILED = Rates(4e-4, 7e-6, 3 / (90e9 if has_slow_products() else 180e9), 1e-9, 8e-9)
ON_GPU = Rates(0, 0, 3 / 10e12, 0, 0)
_GPU_CALL, _GPU_COMPILING, _GPU_COMPILES_FROM_STEPS = 5e-4, 60.0, 2000  # Guesses: a stack shares them.
_JOB, _RECORD, _EXAMPLE = 0.015, 1.5e-3, 2e-6  # Seconds to open a run, to write a record and to make an example.
_MOST_COUNTED = 20_000_000  # Weights. A larger model takes long to build.
_DOUBT = 3  # A run may well be so many times as long as is likely.


def forward_work(config: Config, task: Task, size: int) -> tuple[Work, Work]:
    """Of the model's forward pass: whatever the batch, and for each example. It is guessed if it cannot be counted."""
    if size <= _MOST_COUNTED:
        with contextlib.suppress(Exception):
            return _counted(config, task)
    return Work(operations=100), Work(flops=2 * size, numbers=size**0.5)


def _counted(config: Config, task: Task) -> tuple[Work, Work]:
    model = modules.build_model(config, task)
    network = Network(model, task.p, not built_in.is_built_in(config.model["_target_"]))
    params = network.layout.flat(modules.trainable(model))
    inputs = task.padded(params.dtype)[0]
    with torch.no_grad(), randomness.seeded_with(0):
        two, four = (count(functools.partial(network.logits, params, inputs[[0] * n], True)) for n in (2, 4))
    each = Work(0, (four.flops - two.flops) / 2, (four.numbers - two.numbers) / 2)
    return Work(two.operations, two.flops - 2 * each.flops, two.numbers - 2 * each.numbers), each


def choose_compiled(jobs: Sequence[Job], workers: int, on_gpu: bool) -> None:
    """The jobs with one model share its compilation, and their workers wait for it. A cache is not counted on."""
    for family in _families(jobs):
        if on_gpu:
            worth = max(job.config.steps for job in family) >= _GPU_COMPILES_FROM_STEPS
        else:
            lengths = {job: min(job.config.steps, _DOUBT * likely_steps(job)) for job in family}
            saved = sum(_seconds(job, n, UNCOMPILED) - _seconds(job, n, COMPILED) for job, n in lengths.items())
            worth = saved / min(workers, len(family)) > _compiling(family, workers)
        for job in family:
            job.worth_compiling = worth


def compiling_seconds(jobs: Sequence[Job], workers: int, on_gpu: bool) -> float:
    """With an empty cache."""
    families = _families([job for job in jobs if _is_compiled(job)])
    each = [
        _GPU_COMPILING if on_gpu else _compiling(family, workers) * min(workers, len(family)) for family in families
    ]
    return sum(each) / min(workers, sum(map(len, families)) or 1)


def seconds(job: Job, steps: int, on_gpu: bool) -> float:
    """For so many steps, with their records and the defect."""
    return _seconds(job, steps, ON_GPU if on_gpu else COMPILED if _is_compiled(job) else UNCOMPILED)


def likely_seconds(jobs: Sequence[Job], on_gpu: bool) -> float:
    return sum(seconds(job, likely_steps(job), on_gpu) for job in jobs)


def sweep_seconds(jobs: Sequence[Job], workers: int, on_gpu: bool, whole_budget: bool = False) -> float:
    lengths = {job: job.config.steps if whole_budget else likely_steps(job) for job in jobs}
    each = [seconds(job, steps, on_gpu) for job, steps in lengths.items()]
    longest = {job.group: lengths[job] for job in sorted(jobs, key=lengths.__getitem__)}
    return max(sum(each) / workers, *each) + on_gpu * _GPU_CALL * sum(longest.values()) / workers


def _families(jobs: Sequence[Job]) -> list[list[Job]]:
    found = defaultdict(list)
    for job in jobs:
        if not job.unfused and job.config.fuse is not False:
            found[job.size, digest([job.config.model, job.config.batch_size, job.config.precision])].append(job)
    return list(found.values())


def _is_compiled(job: Job) -> bool:
    return job.worth_compiling if job.config.compile is None else job.config.compile


def _compiling(family: Sequence[Job], workers: int) -> float:
    """A second worker takes some of the functions."""
    gradients = 1 + any("defect" in job.config.probe for job in family)
    operations = family[0].work[0].operations
    return (4 + 0.015 * operations + gradients * (3 + 0.028 * operations)) / (
        1.3 if min(workers, len(family)) > 1 else 1
    )


def _seconds(job: Job, steps: int, rates: Rates) -> float:
    (fixed, each), config = job.work, job.config

    def gradient(examples: int) -> float:
        flops, numbers = fixed.flops + examples * each.flops, fixed.numbers + examples * each.numbers
        return rates.call + fixed.operations * rates.operation + flops * rates.flop + numbers * rates.number

    records = min(steps / config.eval_every, 1000) + 1
    total = steps * (gradient(job.batch) + job.size * rates.weight)
    total += records * (_RECORD + gradient(job.examples) / 3)
    if defect := config.probe.get("defect"):
        times = min(steps / (defect.get("every") or config.eval_every), records - 1) + 1
        total += times * (4 * defect.get("samples", 5) + 1) * gradient(defect.get("batch_size", job.batch))
    return total + _JOB + job.examples * _EXAMPLE
