"""Fair comparisons: tune each block of a grid on its own seeds, then score its best setting on others."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from grokking.config import Node
from grokking.errors import UserError
from grokking.multirun import statistics
from grokking.multirun.execution.launcher import sweep_name
from grokking.multirun.execution.objective import Score
from grokking.multirun.planning.plan import Planner
from grokking.multirun.planning.request import Request
from grokking.multirun.report import settings
from grokking.storage.folder import write_atomically
from grokking.storage.results import flatten

Run = Callable[[Sequence[tuple[int, Node]]], list[Score]]  # Trains configs of the request, by index, with changes.


def tune_and_score(request: Request, run: Run) -> list[Score]:
    """Writes `OUT/tuning/NAME.json`, which says for each block what was tried, chosen and scored."""
    configs, seeds = request.configs, request.configs[0].score_seeds
    if shared := sorted({config.seed for config in configs} & set(seeds)):
        raise UserError(f"Seed {shared[0]} is in both seed and score_seeds. A setting must be scored on new seeds.")
    # A run needs no tail to be ranked by an event that comes before it.
    changes = {"tail": 0} if configs[0].objective in ("t_mem", "t90", "t95", "t_stop") else {}
    scores = run([(index, changes) for index in range(len(configs))])
    if any(score.failed for score in scores):
        return scores
    planner, blocks = Planner(), defaultdict[str, defaultdict[str, list[int]]](lambda: defaultdict(list))
    for index, (name, config) in enumerate(zip(request.blocks, configs, strict=True)):
        blocks[name][planner.add(config).setting].append(index)
    finals, record = [], {}
    for name, tried in blocks.items():
        best = min(tried.values(), key=lambda indices: _rank([scores[index] for index in indices]))[0]
        finals += [(best, {"seed": seed}) for seed in seeds]
        grid = pd.DataFrame([flatten(configs[indices[0]]) for indices in tried.values()])
        values = flatten(configs[best])
        chosen = {axis: values.get(axis) for axis in settings.setting_columns(grid) if grid[axis].nunique() > 1}
        record[name] = {
            "settings": len(tried),
            "tuned": [scores[index].run for indices in tried.values() for index in indices],
            "best": chosen,
            "edges": [axis for axis, value in chosen.items() if _on_edge(grid[axis], value)],
            "scored": [planner.add(configs[best].replace(seed=seed)).name for seed in seeds],
        }
    jobs = list(planner.jobs.values())
    path = jobs[0].folder.path.parent / "tuning" / f"{sweep_name(request, jobs)}.json"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps(record, indent=1))
    return run(finals)


def _rank(scores: list[Score]) -> tuple[float, float]:
    """The median objective; between settings that never get there, the best accuracy."""
    return statistics.median([score.cost for score in scores]), -float(np.mean([score.accuracy for score in scores]))


def _on_edge(values: pd.Series, value: object) -> bool:
    """Zero is no edge, as nothing lies beyond it."""
    return pd.api.types.is_numeric_dtype(values) and value != 0 and value in (values.min(), values.max())
