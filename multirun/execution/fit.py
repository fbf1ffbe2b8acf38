"""Train runs that stand at the same step in a Lightning Trainer, with the fused step or the plain one."""

import contextlib
import math
import tempfile
from collections.abc import Sequence

import lightning as L
import torch
from hydra.utils import instantiate
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar

from grokking import randomness
from grokking.backend import arithmetic, fallbacks
from grokking.backend.precision import tensor_cores
from grokking.callbacks.observer import Observer
from grokking.callbacks.probe import build_probes
from grokking.callbacks.runtime.evaluation import Evaluation
from grokking.callbacks.runtime.plain_adapter import PlainAdapter, RecordLogger
from grokking.callbacks.runtime.recorder import Entry, Recorder
from grokking.callbacks.runtime.signals import SaveOnSignal
from grokking.config import Node, targets
from grokking.multirun.planning.jobs import Job
from grokking.training import modules
from grokking.training.evaluator import Evaluator
from grokking.training.fused_module import FusedModule, Kernels
from grokking.training.network import Network
from grokking.training.plain import PlainModule
from grokking.training.population import Population

_kernels: dict[object, Kernels] = {}


def cohort(job: Job, entry: Entry) -> object:
    """Equal for runs of one group that can be trained together. One model serves them all, so theirs must be alike."""
    run, way = entry.run, entry.facts["arithmetic"]
    if not way["fused"]:
        return job.name
    return run.step, way["compiled"], _model(run.network)


def _model(network: Network) -> object:
    return network.holds_more_than_its_row and modules.fingerprint(network.model)


def forget_kernels() -> None:
    _kernels.clear()
    torch.cuda.empty_cache()


def populate(job: Job, entries: Sequence[Entry], device: torch.device) -> tuple[Population, Kernels | None]:
    """With the compiled functions of its group, unless it takes the plain step."""
    runs, way = [entry.run for entry in entries], entries[0].facts["arithmetic"]
    if not way["fused"]:
        return Population(runs, Evaluator(runs[0].network, runs[0].loss, functional=False), device), None
    compiled = way["compiled"] and arithmetic.can_compile(device)
    if (key := (job.group, repr(job.sources), _model(runs[0].network), compiled, device)) not in _kernels:
        if len(_kernels) >= 4:
            del _kernels[next(iter(_kernels))]
        _kernels[key] = Kernels(runs[0], compiled)
    return Population(runs, _kernels[key].evaluator, device), _kernels[key]


def fit(job: Job, entries: Sequence[Entry], population: Population, kernels: Kernels | None) -> None:
    probes = build_probes(job.config)
    recorder = Recorder(entries, probes, job.config.checkpoint_seconds)
    signals = SaveOnSignal(recorder)
    measuring = [Evaluation(), *probes]
    keeping: list[Observer] = [recorder, signals]
    with contextlib.ExitStack() as held, tensor_cores(False), randomness.seeded(job.config.seed, "fit"):
        module: L.LightningModule
        if kernels:
            slowed = held.enter_context(fallbacks.collected())
            module = FusedModule(population, kernels)
            held.callback(module.release)
            keeping.insert(0, _Arithmetic(module, entries, slowed))
            scratch = held.enter_context(tempfile.TemporaryDirectory())
            interventions = [piece for run in population.live for piece in run.interventions]
            options: Node = {"callbacks": [*interventions, *measuring, *keeping], "default_root_dir": scratch}
        else:
            module, options = _plain(job, population, measuring, keeping)
        options = (
            _QUIET | options | instantiate(job.config.trainer, _convert_="all")
            if job.config.trainer
            else _QUIET | options
        )
        # Requeueing on Slurm is the launcher's business.
        options["plugins"] = [LightningEnvironment(), *options.get("plugins", [])]
        try:
            L.Trainer(**options).fit(module)
        finally:
            signals.restore()


class _Arithmetic(Observer):
    """Keeps the summaries true to how the runs are computed, which may fall short of what was chosen."""

    def __init__(self, module: FusedModule, entries: Sequence[Entry], slowed: list[str]) -> None:
        self.module, self.slowed = module, slowed
        self.facts = {id(entry.run): entry.facts for entry in entries}

    def observe(self, population: Population) -> None:
        for run, way in self.module.arithmetic():
            self.facts[id(run)]["arithmetic"] |= way | ({"fallbacks": list(self.slowed)} if self.slowed else {})


_QUIET: Node = {
    "accelerator": "cpu",  # The fused step places its own tensors, and has no parameters to move.
    "devices": 1,
    "max_epochs": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def _plain(
    job: Job, population: Population, measuring: Sequence[Observer], keeping: Sequence[Observer]
) -> tuple[PlainModule, Node]:
    config, device = job.config, population.device
    theirs = [targets.build(node, "callbacks") for node in config.callbacks.values()]
    module = PlainModule(population, theirs)
    logger = [RecordLogger(module)] if theirs else []
    return module, {
        "callbacks": [*theirs, PlainAdapter(module, [*measuring, *logger, *keeping])],
        "accelerator": device.type,
        "devices": [device.index] if device.index else 1,
        "max_epochs": max(math.ceil(config.steps / config.eval_every), population.step // config.eval_every + 1),
        "logger": logger or False,
        "log_every_n_steps": config.eval_every,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in theirs),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in theirs),
        "enable_model_summary": any(isinstance(callback, ModelSummary) for callback in theirs),
        "default_root_dir": job.folder.path,
    }
