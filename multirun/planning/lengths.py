"""Where runs will probably end: by their settings, and then by where their like have ended."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from grokking.multirun.planning.jobs import Job
from grokking.storage import events

_GROK = {"add", "sub", "mul", "div", "x2_y2"}
_PLAIN = (), "grokking.optimizers.AdamW", False


def likely_steps(job: Job) -> int:
    """The delay before grokking goes roughly as 1 / (lr·wd)."""
    config = job.config
    groks = set(config.operations) <= _GROK and config.wd > 0
    t_stop = int((3.5 if config.batch_size else 20) / config.lr / config.wd) if groks else None
    return events.last_step(job.budgets, {"t_stop": t_stop})


def is_open_ended(job: Job) -> bool:
    """Whether it may stop at any step, for all that `likely_steps` knows: plain AdamW on a few operations."""
    known = _method(job) == _PLAIN and (set(job.config.operations) <= _GROK or job.config.wd == 0)
    return _can_stop_early(job) and not known


def from_kin(jobs: list[Job], ended: Mapping[Job, int]) -> dict[Job, int | None]:
    """The other jobs' steps, on average if each ended as its nearest kin have.

    None for one that is open-ended and has no such kin.
    """
    ends = defaultdict(list)
    for job, end in ended.items():
        for kin in _kinds(job):
            ends[kin].append(end / _unit(job) if end < job.config.steps else np.inf)
    known = {kin: np.array(each) for kin, each in ends.items()}

    def guess(job: Job) -> int | None:
        for kin in filter(known.__contains__, _kinds(job)):
            return round(np.minimum(known[kin] * _unit(job), job.config.steps).mean())
        return None if is_open_ended(job) else likely_steps(job)

    return {job: guess(job) for job in jobs if job not in ended}


def _unit(job: Job) -> int:
    """Ends are compared as multiples of the likely one, where that is not just the budget."""
    return steps if 0 < (steps := likely_steps(job)) < job.config.steps else 1


def _kinds(job: Job) -> list[object]:
    """From the nearest kin to the farthest."""
    if not _can_stop_early(job):
        return []
    guessed = _unit(job) > 1
    wider = [job.group, _method(job)] if is_open_ended(job) else [None] * guessed
    return [(kin, guessed) for kin in (job.setting, *wider)]


def _can_stop_early(job: Job) -> bool:
    return events.last_step(job.budgets, {"t_stop": 0}) < job.config.steps


def _method(job: Job) -> tuple[tuple[str, ...], str, bool]:
    config = job.config
    return (*config.curriculum, *config.intervention), config.optimizer["_target_"], bool(config.task)
