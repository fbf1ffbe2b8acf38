"""Turn configs into jobs, and find every fault that can be found before anything trains."""

import contextlib
import functools
import re
from pathlib import Path

from grokking.callbacks.hooks import check_classes, check_windows
from grokking.callbacks.probe import Probe, build_probes
from grokking.config import Config, targets, trainer
from grokking.errors import UserError
from grokking.multirun.planning import trial
from grokking.multirun.planning.jobs import Job, Need, complete, out_folder, with_branch
from grokking.piece import Piece
from grokking.storage import source_code
from grokking.storage.events import Budget
from grokking.storage.folder import Folder
from grokking.storage.identity import HASH_LENGTH, digest, identity, run_name
from grokking.tasks.build import build_task
from grokking.tasks.tables import with_table
from grokking.tasks.task import Task
from grokking.training import branching
from grokking.training.trainee import Trainee, build_interventions

MAX_BATCH = 2**16  # Unless the training set is larger.


def plan(configs: list[Config]) -> list[Job]:
    """One job for each distinct run, after those that it needs."""
    planner = Planner()
    for config in configs:
        planner.add(config)
    return list(planner.jobs.values())


class Planner:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.tasks: dict[str, Task] = {}
        self.models: dict[str, trial.Findings] = {}
        self.checked: set[str] = set()
        self.other_names = functools.cache(_other_names)

    def add(self, config: Config) -> Job:
        with source_code.pinned():
            return self._add(config)

    def _add(self, config: Config) -> Job:
        config, table = with_table(config)
        config = with_branch(complete(config))
        check_classes(config)
        pieces, begins = build_interventions(config), 0
        if config.branch:
            config, begins = config.replace(init_scale=1.0), branching.check(config)
        check_windows(pieces, begins, config.steps)
        name, out = run_name(config), out_folder(config)
        name = name if (out / name).exists() else self.other_names(out).get(name, name)
        job = Job(config, name, [Budget.of(config)], table, copies=sum(piece.copies for piece in pieces))
        for piece in pieces:
            if needed := piece.needs(config):
                job.needs[piece.name] = Need(self._add(needed), Budget.of(needed))
        if twin := self.jobs.get(name):
            twin.absorb(job)
            return twin
        self._check(job)
        job.sources = {target: source_code.digests(target) for target in job.foreign_targets()}
        job.code = source_code.snapshot()
        self.jobs[name] = job
        return job

    def _check(self, job: Job) -> None:
        """Tasks and models are built once for each kind, not for each seed or learning rate."""
        config, values = job.config, identity(job.config)
        kind = [
            values.get(key)
            for key in ("op", "data_digest", "p", "train_frac", "skip_zero", "tokens", "within", "parity")
        ]
        task_key = digest([kind, config.within and config.seed])
        if task_key not in self.tasks:
            self.tasks[task_key] = build_task(config, job.table)
        task = self.tasks[task_key]
        if (config.batch_size or 0) > max(MAX_BATCH, task.train_size):
            raise UserError(f"batch_size={config.batch_size} is over both {MAX_BATCH:,} and the training set's size.")
        job.group = digest(
            [job.shape(), task.vocab, task.classes, task.capacity, task.train_capacity, config.fuse, config.compile]
        )
        if job.group not in self.models:
            self.models[job.group] = trial.try_model(config, task)
        job.size, job.unfused = self.models[job.group]
        job.unfused = job.unfused or _needs_plain_step(config)
        job.batch, job.examples = config.batch_size or task.train_capacity, task.capacity
        _check_step(job)
        if (options := digest([job.group, config.intervention, config.curriculum])) not in self.checked:
            self.checked.add(options)
            run = Trainee(config, job.table)
            parts: list[Piece | Probe] = [*run.pieces().values(), *build_probes(config)]
            for part in parts:
                part.check(run)
            trial.try_plain_parts(run)


def _needs_plain_step(config: Config) -> str | None:
    if targets.is_torch_optimizer(config.optimizer["_target_"]):
        return f"{config.optimizer['_target_']} is one of PyTorch's optimisers"
    if config.callbacks:
        return f"callbacks={next(iter(config.callbacks))} may do anything to a module"
    return next(
        (f"trainer.{name} acts on Lightning's own loop" for name in trainer.needing_plain_step(config.trainer)), None
    )


def _check_step(job: Job) -> None:
    config = job.config
    if config.fuse and job.unfused:
        raise UserError(f"fuse=true is impossible: {job.unfused}.")
    if config.compile and (job.unfused or config.fuse is False):
        raise UserError(f"compile=true needs the fused step, but {job.unfused or 'fuse=false'}.")
    if "precision" in config.trainer and config.precision != "fp32":
        raise UserError(f"trainer.precision and precision={config.precision} cannot both hold. Keep one.")


def _other_names(out: Path) -> dict[str, str]:
    """The folders that are not called what a new one would be, as those of format 1, by that name."""
    found: dict[str, tuple[int, str]] = {}
    for path in sorted(out.glob("[!.]*/summary.json")):
        if not re.search(rf"-[0-9a-f]{{{HASH_LENGTH}}}$", name := path.parent.name):
            with contextlib.suppress(UserError, OSError, ValueError):
                summary = Folder(path.parent).summary() or {}
                usual = run_name(Config(**summary["config"]))
                found[usual] = max(found.get(usual, (-1, "")), (summary["steps"], name))
    return {usual: name for usual, (_, name) in found.items()}
