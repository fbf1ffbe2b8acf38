"""Jobs that Hydra asks for: a batch that is fused by our Launcher plugin, or one job under any other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, env_override, run_job
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from grokking.errors import UserError
from grokking.multirun.execution.objective import Score, maximises, scores
from grokking.multirun.planning.request import Request
from grokking.multirun.plugins import session as sessions
from grokking.multirun.plugins.composer import Composed, Composer
from grokking.multirun.plugins.overrides import forced
from grokking.multirun.plugins.session import Ended, Session
from grokking.multirun.plugins.user_configs import UserConfigs
from grokking.storage import source_code


class Fused(Launcher):
    """Trains a sweeper's batch together. Its options are those of the pool, which each job's config repeats."""

    def __init__(self, **options: Any) -> None:
        self.session = sessions.required("hydra/launcher")

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context, self.config = hydra_context, config
        if config.hydra.job.chdir:
            raise Ended(UserError("hydra.job.chdir needs a launcher that trains a job at a time: fused jobs cannot."))

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        settings = self.config.hydra
        with sessions.ending_on_refusal():
            shared = unresolved(settings.overrides.hydra)
            composer = Composer(self.session, shared, self.config)
            jobs = [
                composer.job(composer.spelt([*shared, *lines]), number)
                for number, lines in enumerate(job_overrides, initial_job_idx)
            ]
            with env_override(settings.job.env_set):
                found = _train(composer.request(jobs), self.session, maximises(jobs[0].base.settings["sweeper"]))
        save_sweep(self.config)
        if settings.callbacks or jobs[0].base.has_own("sweep") or "output_dir" in repr(jobs[0].tree):
            return [self._record(*each) for each in zip(jobs, found, range(initial_job_idx, 2**63), strict=False)]
        return [
            JobReturn(
                overrides=list(lines), task_name=settings.job.name, status=JobStatus.COMPLETED, _return_value=score
            )
            for lines, score in zip(job_overrides, found, strict=True)
        ]

    def _record(self, job: Composed, score: Score, number: int) -> JobReturn:
        """Hydra's own folder and callbacks for a job, which cost it a composition, so only those who ask get them."""
        composer = Composer(self.session, job.lines)
        lines = [line if composer.for_hydra(line) else forced(line) for line in job.lines if line not in self.shared]
        config = self.context.config_loader.load_sweep_config(self.config, lines)
        with open_dict(config):
            config.hydra.job.id, config.hydra.job.num = str(number), number
        return run_job(lambda _: score, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)

    @property
    def shared(self) -> list[str]:
        return unresolved(self.config.hydra.overrides.hydra)


def save_sweep(config: DictConfig) -> None:
    """As Hydra's basic sweeper does, but not until the jobs have been accepted. Other sweepers write there too."""
    folder = Path(config.hydra.sweep.dir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(config, folder / "multirun.yaml")
    except OSError as error:
        print(f"{folder} cannot be written to: {error.strerror}.")


def unresolved(lines: Any) -> list[str]:
    return list(OmegaConf.to_container(lines))  # type: ignore[arg-type]


def train_job(cfg: DictConfig) -> Score:
    """Train the job that Hydra is running. Its overrides apply as in a fused batch, so it is the same run."""
    settings: Any = HydraConfig.get()
    lines = [*unresolved(settings.overrides.hydra), *unresolved(settings.overrides.task)]
    session = sessions.current() or Session(settings.job.config_name)
    sessions.make_importable(Path(s.path) for s in settings.runtime.config_sources if s.schema == UserConfigs.scheme())
    with sessions.ending_on_refusal():
        if in_worker := not sessions.current():  # It may have served earlier commands.
            source_code.refresh()
        composer = Composer(session, lines, cfg)
        job = composer.job(composer.spelt(lines))
        if in_worker:
            job.unused.clear()  # The command has checked them against all its jobs.
        (score,) = _train(composer.request([job]), session, maximises(job.base.settings["sweeper"]))
    return score


def _train(request: Request, session: Session, maximise: bool) -> list[Score]:
    from grokking.multirun.execution.launcher import launch

    session.sweeps.append(sweep := launch(request))
    if sweep.status > 1 or (sweep.status and request.configs[0].fail_fast):
        raise Ended(sweep.status)
    session.status = max(session.status, sweep.status)
    return scores(sweep, request.configs, maximise)
