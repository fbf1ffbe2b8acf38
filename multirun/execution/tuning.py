"""Fair comparisons: tune each block of a grid on its own seeds, then score its best setting on others."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from grokking.config import Config
from grokking.errors import UserError
from grokking.multirun.execution.launcher import launch, sweep_name
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.plan import Planner
from grokking.multirun.planning.request import Request
from grokking.multirun.report import settings
from grokking.storage import events
from grokking.storage.folder import write_atomically
from grokking.storage.results import flatten


def tune_and_score(request: Request) -> int:
    """Writes `OUT/tuning/NAME.json`, which says for each block what was tried, chosen and scored."""
    seeds = request.configs[0].score_seeds
    if shared := sorted({config.seed for config in request.configs} & set(seeds)):
        raise UserError(f"Seed {shared[0]} is in both seed and score_seeds. A setting must be scored on new seeds.")
    # Only the first crossing ranks the settings, so these runs need no tail.
    if status := launch(replace(request, configs=[config.replace(tail=0) for config in request.configs])).status:
        return status
    planner, blocks = Planner(), defaultdict[str, defaultdict[str, list[tuple[Config, Job]]]](lambda: defaultdict(list))
    for name, config in zip(request.blocks, request.configs, strict=True):
        job = planner.add(config)
        blocks[name][job.setting].append((config, job))
    finals, record = [], {}
    for name, tried in blocks.items():
        best = min(tried.values(), key=lambda runs: _rank([job for _, job in runs]))
        scored = [best[0][0].replace(seed=seed) for seed in seeds]
        finals += scored
        grid = pd.DataFrame([flatten(runs[0][0]) for runs in tried.values()])
        chosen = {
            axis: flatten(best[0][0])[axis] for axis in settings.setting_columns(grid) if grid[axis].nunique() > 1
        }
        record[name] = {
            "settings": len(tried),
            "tuned": [job.name for runs in tried.values() for _, job in runs],
            "best": chosen,
            "edges": [axis for axis, value in chosen.items() if _on_edge(grid[axis], value)],
            "scored": [planner.add(config).name for config in scored],
        }
    path = job.folder.path.parent / "tuning" / f"{sweep_name(request, list(planner.jobs.values()))}.json"
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps(record, indent=1))
    return launch(replace(request, configs=finals)).status


def _rank(jobs: list[Job]) -> tuple[float, float]:
    """The median step to 95% within the budget; between settings that never get there, the best accuracy."""
    curves = [
        [(step, acc) for step, acc in events.curve(job.folder.records(), "test_acc") if step <= job.config.steps]
        for job in jobs
    ]
    steps = pd.Series([events.crossing(curve, 0.95) for curve in curves], dtype=float)
    return settings.median_step(steps), -float(np.mean([max(acc for _, acc in curve) for curve in curves]))


def _on_edge(values: pd.Series, value: object) -> bool:
    """Zero is no edge, as nothing lies beyond it."""
    return pd.api.types.is_numeric_dtype(values) and value != 0 and value in (values.min(), values.max())
