"""Fair comparisons: tune each block of a grid on its own seeds, then score its best setting on others."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from grokking.config import Config, Node
from grokking.errors import UserError
from grokking.multirun import statistics
from grokking.multirun.execution.launcher import sweep_name
from grokking.multirun.execution.objective import Score
from grokking.multirun.planning.jobs import complete
from grokking.multirun.planning.plan import Planner
from grokking.multirun.planning.request import Request
from grokking.multirun.report import settings
from grokking.storage.folder import write_atomically
from grokking.storage.results import flatten

Run = Callable[[Sequence[tuple[int, Node]]], list[Score]]  # Trains configs of the request, by index, with changes.


@dataclass
class _Setting:
    """The request's configs of one setting, a seed each, and what widening has changed in them."""

    indices: list[int]
    changes: Node = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)

    def config(self, request: Request) -> Config:
        values = complete(request.configs[self.indices[0]]).model_dump()
        for key, value in self.changes.items():
            *path, leaf = key.split(".")
            functools.reduce(dict.__getitem__, path, values)[leaf] = value
        return Config(**values)


def tune_and_score(request: Request, run: Run) -> list[Score]:
    """Writes `OUT/tuning/NAME.json`, which says for each block what was tried, chosen and scored."""
    configs, seeds = request.configs, request.configs[0].score_seeds
    if shared := sorted({config.seed for config in configs} & set(seeds)):
        raise UserError(f"Seed {shared[0]} is in both seed and score_seeds. A setting must be scored on new seeds.")
    # A run needs no tail to be ranked by an event that comes before it.
    changes = {"tail": 0} if configs[0].objective in ("t_mem", "t90", "t95", "t_stop") else {}
    planner, indices = Planner(), defaultdict[tuple[str, str], list[int]](list)
    for index, (name, config) in enumerate(zip(request.blocks, configs, strict=True)):
        indices[name, planner.add(config).setting].append(index)
    blocks, new = defaultdict[str, list[_Setting]](list), [(name, _Setting(own)) for (name, _), own in indices.items()]
    for _ in range(configs[0].widen + 1):
        scores = run([(index, changes | setting.changes) for _, setting in new for index in setting.indices])
        if any(score.failed for score in scores):
            return scores
        in_turn = iter(scores)
        for name, setting in new:
            setting.scores = [next(in_turn) for _ in setting.indices]
            blocks[name].append(setting)
        if not (new := [(name, setting) for name, tried in blocks.items() for setting in _beyond(request, tried)]):
            break
    finals, record = [], {}
    for name, tried in blocks.items():
        best, chosen, grid = _best(request, tried)
        finals += [(best.indices[0], best.changes | {"seed": seed}) for seed in seeds]
        record[name] = {
            "settings": len(tried),
            "tuned": [score.run for setting in tried for score in setting.scores],
            "best": chosen,
            "edges": [axis for axis, value in chosen.items() if _on_edge(grid[axis], value)],
            "scored": [planner.add(best.config(request).replace(seed=seed)).name for seed in seeds],
        }
    jobs = list(planner.jobs.values())
    path = jobs[0].folder.path.parent / "tuning" / f"{sweep_name(request, jobs)}.json"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps(record, indent=1))
    return run(finals)


def _best(request: Request, tried: list[_Setting]) -> tuple[_Setting, Node, pd.DataFrame]:
    """With its value on each axis, and the options of all that were tried."""
    best = min(tried, key=lambda setting: _rank(setting.scores))
    grid, values = pd.DataFrame([flatten(setting.config(request)) for setting in tried]), flatten(best.config(request))
    return best, {axis: values.get(axis) for axis in settings.setting_columns(grid) if grid[axis].nunique() > 1}, grid


def _beyond(request: Request, tried: list[_Setting]) -> Iterator[_Setting]:
    """The best setting, moved past each edge on which it lies by the ratio of that axis's last two values."""
    best, chosen, grid = _best(request, tried)
    for axis, value in chosen.items():
        if isinstance(value, float) and _on_edge(grid[axis], value):
            inner = min(set(grid[axis].dropna()) - {value}, key=lambda other: abs(other - value))
            if min(inner, value) > 0 and (further := float(f"{value**2 / inner:.2g}")) != value:
                yield _Setting(best.indices, best.changes | {axis: further})


def _rank(scores: list[Score]) -> tuple[float, float]:
    """The median objective; between settings that never get there, the best accuracy."""
    return statistics.median([score.cost for score in scores]), -float(np.mean([score.accuracy for score in scores]))


def _on_edge(values: pd.Series, value: object) -> bool:
    """Zero is no edge, as nothing lies beyond it."""
    return pd.api.types.is_numeric_dtype(values) and value != 0 and value in (values.min(), values.max())
