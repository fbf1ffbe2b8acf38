"""Where runs will probably end: by their settings, and then by where their like have ended."""

import statistics
from collections import defaultdict
from collections.abc import Mapping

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
    """The other jobs' likely steps, corrected by how far off they were for the nearest kin that have ended.

    None for one that is open-ended and has no such kin.
    """
    errors = defaultdict(list)
    for job, end in ended.items():
        for kin in _kinds(job):
            errors[kin].append(end / max(likely_steps(job), 1))
    correction = {kin: statistics.median(each) for kin, each in errors.items()}

    def guess(job: Job) -> int | None:
        if factors := [correction[kin] for kin in _kinds(job) if kin in correction]:
            return round(factors[0] * likely_steps(job))
        return None if is_open_ended(job) else likely_steps(job)

    return {job: guess(job) for job in jobs if job not in ended}


def _kinds(job: Job) -> list[object]:
    """From the nearest kin to the farthest."""
    if not _can_stop_early(job):
        return []
    guessed = likely_steps(job) < job.config.steps
    wider = [(job.group, guessed), (_method(job), guessed), _method(job)] if is_open_ended(job) else [None] * guessed
    return [job.setting, *wider]


def _can_stop_early(job: Job) -> bool:
    return events.last_step(job.budgets, {"t_stop": 0}) < job.config.steps


def _method(job: Job) -> tuple[tuple[str, ...], str, bool]:
    config = job.config
    return (*config.curriculum, *config.intervention), config.optimizer["_target_"], bool(config.task)
