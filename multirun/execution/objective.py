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
    cost = math.inf  # Lower is better, whatever the direction. It is infinite for a run without the objective.
    accuracy = 0.0  # The best test accuracy.


def maximises(sweeper: Node) -> bool:
    direction = str(sweeper.get("direction", "minimize")).rpartition(".")[2].lower()
    if direction not in ("minimize", "maximize"):
        raise UserError(f"hydra.sweeper.direction={sweeper['direction']} must be minimize or maximize.")
    return direction == "maximize"


def scores(sweep: "Sweep", objective: str, maximise: bool) -> list[Score]:
    """One for each config. Runs that never reach an event come next to last, in the order of their accuracy."""
    runs, metrics = sweep.results.runs.set_index("run"), sweep.results.metrics
    sound = runs[runs.status != "diverged"].drop(index=[job.name for job in sweep.failed], errors="ignore")
    accuracy = metrics.groupby("run").test_acc.max().fillna(0).to_dict() if "test_acc" in metrics else {}
    if objective in EVENTS:
        values = sound[objective].to_dict()
    elif objective in metrics and metrics[objective].dtype.kind in "fi":
        values = metrics.groupby("run")[objective].last().reindex(sound.index).to_dict()
    elif len(sound):
        raise _unknown(objective, _columns(sweep))
    else:
        values = {}
    sign, found = -1 if maximise else 1, []
    for job in sweep.jobs:
        value, best = values.get(job.name, math.nan), accuracy.get(job.name, 0.0)
        if math.isfinite(value):
            score = Score(max(-BROKEN / 2, min(value, BROKEN / 2)))
            score.cost = sign * value
        else:
            score = Score(sign * (NEVER - best if objective in EVENTS and job.name in values else BROKEN))
        score.run, score.failed, score.accuracy = job.name, job in sweep.failed, best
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
            or not any(map(_may_add_columns, request.configs))
        )
    ):
        raise _unknown(objective, columns)


def _may_add_columns(config: Config) -> bool:
    """Later than in the first record."""
    own = any(not is_built_in(node["_target_"]) for node in config.probe.values())
    return own or bool(config.intervention or config.curriculum or config.callbacks)


def _columns(sweep: "Sweep") -> list[str]:
    return [
        name for name in sweep.results.metrics if name not in sweep.results.runs or name.endswith(("_acc", "_loss"))
    ]


def _unknown(objective: str, columns: list[str]) -> UserError:
    return UserError(
        f"objective={objective} is neither an event nor a column. {nearest(objective, {*EVENTS, *columns})}"
    )
