"""Our Sweeper plugin: the blocks of a `grid`, and with `score_seeds` their tuning."""

from collections.abc import Sequence
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from grokking.multirun.execution.objective import Score
from grokking.multirun.plugins import session as sessions
from grokking.multirun.plugins.compose import grid
from grokking.multirun.plugins.composer import Composer, needs_force
from grokking.multirun.plugins.launcher import Fused, save_sweep, unresolved
from grokking.multirun.plugins.overrides import forced, read, written


class Grid(Sweeper):
    """Hands the launcher all jobs as one batch. `params` are read for each experiment, which Hydra cannot do."""

    def __init__(self, params: object, direction: str) -> None:
        self.session = sessions.required("hydra/sweeper")

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)
        self.launched = 0

    def sweep(self, arguments: list[str]) -> list[Score]:
        assert self.config is not None
        shared = [line for line in unresolved(self.config.hydra.overrides.hydra) if not line.startswith("hydra.mode=")]
        with sessions.ending_on_refusal():
            composer = Composer(self.session, shared, self.config)
            points = grid(composer, [*shared, *arguments])
            jobs = [composer.job(point, number) for number, (_, point) in enumerate(points)]
            request = composer.request(jobs, [name for name, _ in points])

            def run(wanted: Sequence[tuple[int, dict[str, Any]]]) -> list[Score]:
                batch = []
                for index, changes in wanted:
                    job = jobs[index]
                    lines = [
                        line for line in job.lines if line not in shared and read(line).key_or_group not in changes
                    ]
                    lines += [f"{key}={written(value)}" for key, value in changes.items()]
                    batch.append(
                        [
                            forced(line) if not composer.for_hydra(line) and needs_force(line, job.base) else line
                            for line in lines
                        ]
                    )
                return self._launch(batch)

            if not request.configs[0].score_seeds:
                return run([(index, {}) for index in range(len(jobs))])

            from grokking.multirun.execution.tuning import tune_and_score

            return tune_and_score(request, run)

    def _launch(self, batch: list[list[str]]) -> list[Score]:
        assert self.launcher is not None and self.config is not None
        if not isinstance(self.launcher, Fused):
            save_sweep(self.config)
        scores = [job.return_value for job in self.launcher.launch(batch, self.launched)]
        self.launched += len(batch)
        self.session.status = max(self.session.status, *(score.failed for score in scores))
        return scores
