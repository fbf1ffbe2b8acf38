"""Turn configs into jobs, and find every fault that can be found before anything trains."""

import contextlib
import functools
import re
from pathlib import Path

from grokking.backend.counting import Work
from grokking.callbacks.hooks import check_classes, check_windows
from grokking.callbacks.probe import build_probes, check_probes
from grokking.config import Config, built_in, targets, trainer
from grokking.errors import UserError
from grokking.multirun.planning import cost, trial
from grokking.multirun.planning.jobs import Job, Need, complete, out_folder, with_branch
from grokking.storage import source_code
from grokking.storage.events import Budget
from grokking.storage.folder import Folder
from grokking.storage.identity import HASH_LENGTH, digest, run_name
from grokking.tasks.build import TASK_KEYS, build_task, unused, with_data
from grokking.tasks.tables import Table
from grokking.tasks.task import Task
from grokking.training import branching, losses
from grokking.training.run import Run
from grokking.training.trainee import Trainee, build_interventions

_IF_UNUSED = {"train_frac": 0.5, "data_seed": None}  # Any fixed value: jobs that differ only in it are one run.
_CHECKED = {"op", "data_digest", "intervention", "curriculum", "schedule", "groups"}  # Beside the shape.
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
        self.models: dict[str, tuple[int, str | None, tuple[Work, Work]]] = {}
        self.checked: set[str] = set()
        self.notes: dict[str, None] = {}  # What the user should know, each once.
        self.other_names = functools.cache(_other_names)

    def add(self, config: Config) -> Job:
        with source_code.pinned():
            return self._add(config)

    def _add(self, config: Config) -> Job:
        config, table = with_data(with_branch(complete(config)))
        check_classes(config)
        task = self._task(config, table)
        config, pieces, begins = losses.settle(config, task), build_interventions(config), 0
        config = config.replace(**{key: _IF_UNUSED[key] for key in _IF_UNUSED.keys() & unused(config, table)})
        if config.branch:
            begins, config = self._check_branch(config, table), config.replace(init_scale=1.0)
        check_windows(pieces, begins, config.steps)
        name, out = run_name(config), out_folder(config)
        name = name if (out / name).exists() else self.other_names(out).get(name, name)
        job = Job(config, name, [Budget.of(config)], table, copies=sum(piece.copies for piece in pieces))
        for piece in pieces:
            if needed := piece.needs(config):
                try:
                    job.needs[piece.name] = Need(self._add(needed), Budget.of(needed))
                except UserError as error:
                    raise UserError(f"In the run that {piece.name} needs first: {error}") from None
        if twin := self.jobs.get(name):
            ours, theirs = config.model_extra or {}, twin.config.model_extra or {}
            for key in (key for key in ours if ours[key] != theirs.get(key)):
                self.notes[
                    f"Jobs that differ only in +{key} are one run: a key of your own changes nothing itself."
                ] = None
            twin.absorb(job)
            return twin
        self._check(job, task)
        job.sources = {target: source_code.digests(target) for target in job.foreign_targets()}
        job.code = source_code.snapshot()
        self.jobs[name] = job
        return job

    def _task(self, config: Config, table: Table | None) -> Task:
        """Built once for each kind, not for each seed, which changes none of its sizes."""
        kind = digest([config.model_dump(include=TASK_KEYS), config.within and config.seed])
        if kind not in self.tasks:
            self.tasks[kind] = build_task(config, table)
        return self.tasks[kind]

    def _check_branch(self, config: Config, table: Table | None) -> int:
        """Returns the step at which it begins."""
        run, parent = Run(config, table), branching.read(config)
        branching.check(run, parent)
        before = len(run.task.labels)
        branching.hold_out(run, parent.trained_on)
        if dropped := before - len(run.task.labels):
            note = f"branch={config.branch}: {dropped:,} examples that its parent trained on are not held out."
            self.notes[note] = None
        return parent.step

    def _check(self, job: Job, task: Task) -> None:
        """Models are tried once for each shape."""
        config = job.config
        if job.table or config.task:
            source = (
                f"table={config.table}: {job.table.describe()}" if job.table else f"task={config.op}: {task.describe()}"
            )
            self.notes[f"{source}."] = None
        if task.kind == "real" and config.tolerance is None:
            self.notes["Without tolerance=, real targets have no accuracy, and so no event or early stop."] = None
        if (config.batch_size or 0) > max(MAX_BATCH, task.train_size):
            raise UserError(f"batch_size={config.batch_size} is over both {MAX_BATCH:,} and the training set's size.")
        sizes = [task.vocab, task.classes, task.capacity, task.train_capacity, list(task.tokens.shape[1:])]
        job.group = digest([job.shape(), sizes, task.kind, list(task.splits), config.fuse, config.compile])
        if job.group not in self.models:
            size, unfused = trial.try_model(config, task)
            self.models[job.group] = size, unfused, cost.forward_work(config, task, size)
        job.size, job.unfused, job.work = self.models[job.group]
        job.unfused = job.unfused or _needs_plain_step(config)
        job.batch, job.examples = config.batch_size or task.train_capacity, task.capacity
        _check_step(job)
        options = digest([job.group, config.model_dump(include=_CHECKED)])
        if options not in self.checked:
            self.checked.add(options)
            run = Trainee(config, job.table)
            for piece in run.pieces().values():
                piece.check(run)
            run.check_schedules()
            self.notes |= dict.fromkeys(check_probes(build_probes(config), run))
            trial.try_loss(run)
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
    if config.init_scale != 1 and config.model.get("centred") and built_in.is_built_in(config.model["_target_"]):
        raise UserError("init_scale would not scale the copy that model.centred subtracts. Use model.init_std.")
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
