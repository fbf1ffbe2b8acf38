"""What a job returns to a sweeper: the step of an event, or a column's last value."""

import contextlib
import difflib
import io
import math
import sys
import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING

from grokking.config import Config, Node
from grokking.config.built_in import is_built_in
from grokking.config.values import MAX_STEPS
from grokking.errors import UserError, nearest
from grokking.multirun.planning.request import Request
from grokking.storage.events import EVENTS

if TYPE_CHECKING:
    from grokking.multirun.execution.launcher import Sweep

THIS_PROCESS = {"_target_": "grokking.multirun.execution.pools.LocalPool", "workers": 0, "rows": 1}
# Finite, as sweepers need, and beyond every step and every value of a column.
NEVER, BROKEN = 2.0 * MAX_STEPS, 1e38
_ALWAYS = (*EVENTS, "train_loss", "test_loss", "train_acc", "test_acc")


class Score(float):
    """A job's objective. It is a number to any sweeper, and tells ours more."""

    run = ""
    failed = False
    cost = math.nan  # Lower is better, whatever the direction. It is NaN for a run without the objective.
    accuracy = 0.0  # The best test accuracy.


def maximises(sweeper: Node) -> bool:
    direction = str(sweeper.get("direction", "minimize")).rpartition(".")[2].lower()
    if direction not in ("minimize", "maximize"):
        raise UserError(f"hydra.sweeper.direction={sweeper['direction']} must be minimize or maximize.")
    return direction == "maximize"


def scores(sweep: "Sweep", configs: list[Config], maximise: bool) -> list[Score]:
    """One for each config, within its own budget. Runs that never reach an event rank by their accuracy."""
    objective, sign = configs[0].objective, -1 if maximise else 1
    runs, metrics = sweep.results.runs.set_index("run"), sweep.results.metrics
    # An untreated run says nothing about its intervention.
    sound = set(runs.index[(runs.status != "diverged") & ~runs.untreated.astype(bool)])
    sound -= {job.name for job in sweep.failed}
    if sound and objective not in (*EVENTS, *_columns(sweep)):
        raise _unknown(objective, _columns(sweep))
    records = metrics.reindex(columns=["step", "test_acc", objective]).to_numpy(dtype=float)
    places, found = metrics.groupby("run").indices, []
    for job, config in zip(sweep.jobs, configs, strict=True):
        steps, accuracy, column = records[places.get(job.name, [])].T
        best = float(max(accuracy[(steps <= config.steps) & (accuracy >= 0)], default=0))
        if job.name not in sound:
            values = []
        elif objective in EVENTS:
            values = [step] if (step := runs.at[job.name, objective]) <= config.steps else []
        else:
            values = [value for value in column[steps <= config.steps] if not math.isnan(value)]
        if values:
            score = Score(max(-BROKEN / 2, min(values[-1], BROKEN / 2)))
            score.cost = sign * score
        else:
            score = Score(sign * (NEVER - best if objective in EVENTS and job.name in sound else BROKEN))
        score.run, score.failed, score.accuracy = job.name, job in sweep.failed, best if job.name in sound else 0
        found.append(score)
    return found


def check(request: Request, maximise: bool, compared: bool) -> None:
    """Refuse an objective that no job will have. `compared` says that something will rank the jobs by it."""
    objective = request.configs[0].objective
    if compared and "_acc" in objective and not maximise:
        print(f"objective={objective} is minimised. You may want hydra.sweeper.direction=maximize.", file=sys.stderr)
    if objective in _ALWAYS:
        return
    from grokking.multirun.execution.launcher import launch

    # Only a record can tell which columns the probes give, so take the first of each kind of job.
    kinds = {repr((c.op, c.model.get("_target_"), c.probe)): c for c in request.configs}.values()
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        bare: Node = {"intervention": {}, "curriculum": {}, "callbacks": {}, "analysis": {}, "logger": {}}
        configs = [
            config.replace(**bare, branch=None, steps=0, out=out, device="cpu", precision="fp32") for config in kinds
        ]
        trial = launch(replace(request, configs=configs, launcher=THIS_PROCESS))
        columns = _columns(trial)
    if (
        not trial.status
        and objective not in columns
        and (
            difflib.get_close_matches(objective, [*EVENTS, *columns], cutoff=0.8)
            or not any(map(_may_add_objective, request.configs))
        )
    ):
        raise _unknown(objective, columns)


def _may_add_objective(config: Config) -> bool:
    """As a column that begins after the first record. A built-in probe names such columns after itself."""
    own = any(not is_built_in(node["_target_"]) for node in config.probe.values())
    return (
        own
        or config.objective.startswith(tuple(config.probe))
        or bool(config.intervention or config.curriculum or config.callbacks)
    )


def _columns(sweep: "Sweep") -> list[str]:
    """Those that runs record, without the keys that the table repeats."""
    return [name for name in sweep.results.metrics if name != "run" and name not in Config.model_fields]


def _unknown(objective: str, columns: list[str]) -> UserError:
    return UserError(
        f"objective={objective} is neither an event nor a column. {nearest(objective, {*EVENTS, *columns})}"
    )
