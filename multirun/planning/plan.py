"""Turn configs into jobs, and find every fault that can be found before anything trains."""

import torch

from grokking.callbacks import Intervention, Probe
from grokking.callbacks.probe import build_probes
from grokking.config import Config, Node, targets
from grokking.errors import UserError
from grokking.multirun.planning.jobs import Job, complete
from grokking.piece import Optimizer, Piece
from grokking.storage.identity import digest, identity
from grokking.tasks.modular import build_task
from grokking.tasks.tables import with_table
from grokking.tasks.task import Task
from grokking.training import checkpoint
from grokking.training.network import build_model, constants
from grokking.training.trainee import Trainee, build_interventions

MAX_PARAMETERS = 200_000_000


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
        self.models: dict[str, tuple[int, bool]] = {}
        self.checked: set[str] = set()

    def add(self, config: Config) -> Job:
        config, table = with_table(config)
        job = Job(complete(config), table)
        for piece in self._interventions(job.config):
            job.copies += piece.copies
            if needed := piece.needs(job.config):
                job.needs[piece.name] = self.add(needed)
        if twin := self.jobs.get(job.name):
            twin.absorb(job)
            return twin
        self._check(job)
        _ = job.sources  # Read now, so that an edit while the job waits cannot pass for the code that was checked.
        self.jobs[job.name] = job
        return job

    def _interventions(self, config: Config) -> list[Intervention]:
        kinds = {"probe": Probe, "intervention": Intervention, "curriculum": Intervention}
        for group, base in kinds.items():
            for node in getattr(config, group).values():
                _require(node, base)
        _require(config.optimizer, Optimizer)
        return build_interventions(config)  # type: ignore[return-value]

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
        facts = [task.vocab, task.classes, task.capacity, task.train_capacity]
        shape = digest([job.shape(), facts])
        if shape not in self.models:
            self.models[shape] = _check_model(job, task)
        job.size, seeded_constants = self.models[shape]
        job.batch = config.batch_size or task.train_capacity
        job.group = digest([shape, seeded_constants and config.seed])
        if (
            options := digest([shape, config.intervention, config.curriculum, config.branch and job.name])
        ) not in self.checked:
            self.checked.add(options)
            run = Trainee(config, job.table)
            parts: list[Piece | Probe] = [*run.pieces().values(), *build_probes(config)]
            for part in parts:
                part.check(run)
            if config.branch:
                checkpoint.check_branch(run)


def _require(node: Node, base: type) -> None:
    found = targets.locate(node["_target_"])
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{node['_target_']} must be a subclass of {base.__module__}.{base.__name__}.")


def _check_model(job: Job, task: Task) -> tuple[int, bool]:
    """The number of parameters, and whether the model's buffers depend on the seed."""
    name = job.config.model["_target_"]
    if name.startswith("grokking."):
        with torch.device("meta"):
            size = sum(weight.numel() for weight in build_model(job.config, task).parameters())
        if size > MAX_PARAMETERS:
            raise UserError(f"The model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        return size, False
    try:
        model, other = (build_model(job.config.replace(seed=seed), task) for seed in (0, 1))
        before = {key: value.clone() for key, value in constants(model).items()}
        with torch.random.fork_rng(devices=[]):
            logits = model.train()(task.tokens[:2])
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The model {name} fails on tokens of shape {list(task.tokens[:2].shape)}: {error!r}") from None
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2 or len(logits) != 2 or logits.shape[1] < task.classes:
        found = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise UserError(
            f"The model {name} must return logits of shape [2, {task.classes}] for 2 examples, not {found}."
        )
    for key, value in constants(model).items():
        if not torch.equal(value, before[key]):
            raise UserError(
                f"The model {name} changes its buffer {key} as it trains, which a fused sweep cannot follow. "
                "Turn off running statistics, or use grokking.callbacks.standalone in your own Trainer."
            )
    size = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    if not size:
        raise UserError(f"The model {name} has no parameters to train.")
    return size, any(not torch.equal(value, before[key]) for key, value in constants(other).items())
