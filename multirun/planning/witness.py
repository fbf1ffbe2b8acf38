"""The witness of a setting: checksums of its data, of a few steps and of each probe, in float64.

If the package's code changes and these stay the same, within rounding, the stored runs are still its runs.
"""

import contextlib
import functools
import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from grokking import randomness
from grokking.backend.precision import float64
from grokking.callbacks.intervention import pause
from grokking.callbacks.probe import Probe, build_probes, columns_of
from grokking.callbacks.runtime.plain_adapter import PlainAdapter
from grokking.config import Config, Node, built_in, targets
from grokking.measures.defect import Minibatch
from grokking.multirun.planning.jobs import complete
from grokking.piece import Hooks, Window
from grokking.storage import events, nested
from grokking.storage.folder import Folder
from grokking.storage.provenance import FAILED, OWN_PROBE, Witness
from grokking.tasks.tables import Table
from grokking.tasks.task import few_examples
from grokking.training import modules
from grokking.training.chain import Chain
from grokking.training.evaluator import Evaluator
from grokking.training.fused import FusedStep
from grokking.training.plain import PlainModule
from grokking.training.population import Population
from grokking.training.run import Run
from grokking.training.trainee import Trainee

# Stored witnesses were made with these, so changing any of them, or what is done below, makes every run stale.
SEED, STEPS, LATE_STEP, BATCH, EXAMPLES = 2**32 - 1, 3, 10_007, 8, 32
_CURVE = [0, 0.5, 0.91, 0.96, 0.99, 0.8, *[1] * 8]


def witness(config: Config, table: Table | None, fused: bool) -> Witness:
    found: Witness = {}
    with tempfile.TemporaryDirectory() as scratch, _quietly(), randomness.seeded_with(SEED):
        try:
            _rehearse(config, table, fused, Folder(Path(scratch)), found)
        except Exception as error:
            found[FAILED] = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:100]}"
    return found | _events(config) | _windows()


class _SmallBatches(Evaluator):
    def batches(self, runs: Sequence[Run], step: int, purpose: str, count: int, size: int) -> list[Minibatch]:
        return super().batches(runs, step, purpose, count, min(size, BATCH))


def _rehearse(config: Config, table: Table | None, fused: bool, folder: Folder, found: Witness) -> None:
    run = Trainee(_brief(config), table)
    data = hashlib.sha256(run.task.tokens.numpy().tobytes() + run.task.labels.numpy().tobytes())
    found["data"] = f"{run.task.train_size} {data.hexdigest()[:16]}"
    for piece in run.interventions:
        if needed := piece.needs(run.config):
            needed = needed.replace(probe={name: node for name, node in needed.probe.items() if name == "trajectory"})
            run.dependencies[piece.name] = Folder(Path(tempfile.mkdtemp(dir=folder.path)))
            _rehearse(complete(needed), table, fused, run.dependencies[piece.name], {})
    run.start()
    found["initial weights"] = _checksum(run.params)
    for name, numbers in _own_numbers(run).items():
        found[name] = _checksum(numbers)
    run.use(few_examples(run.task, EXAMPLES))
    run.state["params"] = _stand_in_weights(run)
    population = Population([run], _SmallBatches(run.network, run.loss, functional=fused), torch.device("cpu"))
    step, probes = _fused(run) if fused else _plain(population), build_probes(run.config)

    def advance(name: str) -> None:
        before = run.params.clone()
        step()
        for piece in run.interventions:
            if run.step <= STEPS and piece.pauses_after(run.step):
                pause(piece, run, population)
            elif run.step == STEPS and piece.defines("between") and not piece.is_built_in():
                with contextlib.suppress(Exception):  # It is not due, so it may not be ready.
                    pause(piece, run, population)
        found[f"{'fused' if fused else 'plain'} {name}"] = _checksum(run.params - before)

    for t in range(STEPS):
        _watch(probes, population)
        population.before_last_step()
        advance(f"step {t + 1}")
        population.step = run.step
    _watch(probes, population)
    run.stopped = True
    with torch.no_grad():
        population.evaluate()
    reports = {name: float(value) for piece in run.interventions for name, value in piece.report().items()}
    found |= _columns("record", run.history[-1] | reports)
    for probe in probes:
        found |= _measure(probe, population, folder)
    folder.write("weights", run.network.layout.named(run.params))
    population.step = run.step = LATE_STEP  # Past a warm-up, an epoch and a curriculum.
    run.state["done"].fill_(LATE_STEP)
    advance("late step")


def _brief(config: Config) -> Config:
    """The setting at one seed, with every window open."""

    def brief(node: Node, **options: object) -> Node:
        return node | options | getattr(targets.locate(node["_target_"]), "brief", {})

    groups = {
        group: {name: brief(node, **options) for name, node in getattr(config, group).items()}
        for group, options in (("intervention", _OPEN), ("curriculum", _OPEN), ("probe", {"every": None}))
    }
    size = config.batch_size and min(config.batch_size, BATCH)
    return config.replace(**groups, seed=SEED, precision="fp64", eval_every=1, batch_size=size, branch=None)


_OPEN: Node = {option: default for option, (_, default) in targets.WINDOW.items()}


def _stand_in_weights(run: Run) -> Tensor:
    """Of the initial weights' signs and sizes, but the same to the last bit on every machine.

    Random draws differ in that bit, and Adam's first steps would magnify it.
    """
    sizes = {
        name: torch.full_like(w, float(f"{w.square().mean().sqrt():.1g}") or 0.02)
        for name, w in run.network.layout.named(run.params).items()
    }
    return run.network.layout.flat(sizes) * (1 + _noise(len(run.params))[0] / 2) * torch.where(run.params < 0, -1, 1)


def _fused(run: Trainee) -> Callable[[], None]:
    run.bind(run.state)
    fused = FusedStep(run)

    @torch.no_grad()
    def step() -> None:
        fused(run.state)
        run.step += 1

    return step


def _plain(population: Population) -> Callable[[], None]:
    """Lightning's loop is not ours to check, and the user's callbacks may write files."""
    module = PlainModule(population)
    (adapter := PlainAdapter(module, [])).connect([module.optimizer])

    def closure() -> Tensor:
        module.optimizer.zero_grad()
        loss, adapter.step_loss = module.train().training_step(population.step).values()
        loss.backward()
        adapter.on_before_optimizer_step(None, None, module.optimizer)
        module.clip()
        return loss

    def step() -> None:
        adapter.write_weights()
        module.set_rate()
        module.optimizer.step(closure=closure)  # type: ignore[arg-type]
        adapter.end_step()
        adapter.read_weights()

    return step


def _watch(probes: list[Probe], population: Population) -> None:
    for probe in probes:
        with contextlib.suppress(Exception), torch.no_grad(), float64():
            probe.watch(population.rows(population.live))


def _measure(probe: Probe, population: Population, folder: Folder) -> Witness:
    """A probe of the user's may fail here, or tell the time. Only what it gives twice over is kept."""
    (run,), own = population.live, not built_in.is_built_in(type(probe).__module__)

    def columns() -> dict[str, float]:
        with randomness.seeded_with(SEED), torch.no_grad(), float64():
            return {name: float(value) for name, value in columns_of(probe, population.rows([run])).items()}

    if own:
        with contextlib.suppress(Exception):
            return _columns(f"{OWN_PROBE} {probe.name}", dict(sorted(columns().items() & columns().items())))
        return {}
    found, before = _columns(f"probe {probe.name}", columns()), set(folder.path.iterdir())
    probe.finish(run, folder)
    for path in sorted(set(folder.path.iterdir()) - before):
        tensors = folder.read(path.stem)  # A principal direction has no sign.
        found[f"probe {probe.name}: {path.name}"] = _checksum(
            torch.cat([tensors[key].flatten().abs() for key in sorted(tensors)])
        )
    return found


def _own_numbers(run: Trainee) -> dict[str, Tensor]:
    """What the user's parts hold when training begins, which shows a change in a file that they load."""
    held = {name: _numbers(vars(piece)) for name, piece in run.pieces().items() if not piece.is_built_in()}
    if run.network.foreign:
        held["model"] = _numbers([modules.constants(run.network.model), modules.attributes(run.network.model)])
    for probe, again in zip(build_probes(run.config), build_probes(run.config), strict=True):
        if not built_in.is_built_in(type(probe).__module__):  # It may hold the time.
            pairs = zip(_numbers(vars(probe)), _numbers(vars(again)), strict=False)
            held[f"probe {probe.name}"] = [one if one.equal(other) else torch.zeros(()) for one, other in pairs]
    return {
        f"{name} holds {i}": numbers
        for name, values in held.items()
        for i, numbers in enumerate(values if len(values) < 64 else [torch.cat([each.flatten() for each in values])])
    }


def _numbers(value: object) -> list[Tensor]:
    if isinstance(value, dict | list | tuple):
        return [found for inner in (value.values() if isinstance(value, dict) else value) for found in _numbers(inner)]
    if isinstance(value, Tensor):
        return [modules.as_real(value.detach()).double()]
    is_number = isinstance(value, int | float | np.number | np.ndarray) and nested.can_pack(value)
    return [torch.as_tensor(np.asarray(value, dtype=float))] if is_number else []


def _events(config: Config) -> Witness:
    history = [{"step": 100 * i, "train_acc": a, "test_acc": a, "defect": 2.0**i} for i, a in enumerate(_CURVE)]
    found = events.of(history, config.replace(eval_every=100))
    grid = sum(events.is_record(step, 1) for step in range(1000))
    return {f"event {name}": str(value) for name, value in (found | {"grid": grid}).items()}


def _windows() -> Witness:
    """The steps above have them all open."""
    (piece := Hooks()).window = Window(3, 9, 2)
    states = [{"done": torch.tensor(t), "/window": torch.tensor(piece.window)} for t in range(12)]
    return {"windows": str([(bool(Chain([], state).active(piece)), piece.due(t)) for t, state in enumerate(states)])}


def _columns(source: str, values: dict[str, float]) -> Witness:
    return {f"{source}: {name}": _checksum(torch.tensor(value, dtype=torch.float64)) for name, value in values.items()}


def _checksum(values: Tensor) -> list[float]:
    """A single number itself. Else the length, and two projections that are about as large."""
    values = values.detach().double().flatten().nan_to_num(0, 0, 0)
    numbers = values if len(values) == 1 else torch.cat([values.norm()[None], _noise(len(values)) @ values * 3**0.5])
    return [float(f"{number:.7g}") for number in numbers.tolist()]


@functools.lru_cache(maxsize=4)
def _noise(size: int) -> Tensor:
    """[2, size], uniform between −1 and 1."""
    return randomness.words(torch.tensor(SEED), torch.tensor(0), 2 * size).view(2, size).double() / 2**31 - 1


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    log = logging.getLogger("grokking")
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False
