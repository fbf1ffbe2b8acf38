"""Send chunks of jobs to Slurm as job arrays, through submitit."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import submitit
from pydantic import Field

from grokking.config import Count, Positive, StepNumber, Whole
from grokking.errors import UserError
from grokking.multirun.execution.pools import Chunk, Pool, Result, RowLimit
from grokking.multirun.execution.work import Outcome, work
from grokking.multirun.planning import resources
from grokking.multirun.planning.jobs import Job

_POLL_SECONDS = 15
_ARRAY_LIMIT = 1000  # Slurm's default MaxArraySize is 1001.


class SlurmTask(submitit.helpers.Checkpointable):
    """Requeued as it is: the run folders hold all that it needs to go on."""

    def __init__(self, device: str, path: list[str]) -> None:
        self.device, self.path = device, path

    def __call__(self, chunk: Chunk) -> Outcome:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        return work(chunk, resources.devices(self.device)[0])


class ClusterPool(Pool):
    def __init__(
        self,
        cluster: Literal["slurm", "local"],
        rows: RowLimit,
        gpus: Annotated[Whole, Field(ge=0, le=1)],
        partition: str | None,
        account: str | None,
        timeout_min: Count,
        mem_gb: Positive,
        array_parallelism: Count,
        max_requeues: StepNumber,
        sbatch: dict[str, Any],
    ) -> None:
        super().__init__()
        if cluster == "slurm" and not shutil.which("sbatch"):
            raise UserError("hydra/launcher=slurm needs Slurm's sbatch, which is not on the PATH.")
        self.cluster, self.rows, self.gpus, self.max_requeues = cluster, rows, gpus, max_requeues
        self.parallelism, self.task_bytes = array_parallelism, mem_gb * 1e9
        self.parameters: dict[str, Any] = {"name": "grokking", "timeout_min": timeout_min}
        if cluster == "slurm":
            self.parameters |= {
                "cpus_per_task": 1,
                "mem_gb": mem_gb,
                "gpus_per_node": gpus or None,
                "slurm_partition": partition,
                "slurm_account": account,
                "slurm_array_parallelism": array_parallelism,
                "slurm_additional_parameters": {"requeue": True} | sbatch,
            }
        self.submitted: list[tuple[Chunk, submitit.Job[Outcome]]] = []
        self.absences: Counter[str] = Counter()
        self.listed_at = 0.0

    def open(self, device: str, jobs: list[Job]) -> None:
        if device not in ("auto", "cuda" if self.gpus else "cpu"):
            raise UserError(f"device={device} does not agree with hydra.launcher.gpus={self.gpus}.")
        # GPU groups stay whole. On CPUs each task has one core, so groups are spread out.
        spread = self.parallelism if self.cluster == "slurm" else resources.cores()
        self.devices = ["cuda"] if self.gpus else ["cpu"] * spread
        self.logs = jobs[0].folder.path.parent / "slurm"

    @property
    def host_bytes(self) -> float:
        return self.task_bytes

    def results(self) -> Iterator[Result]:
        if self.queue and (self.cluster == "slurm" or not self.submitted):
            self._submit_array()
        time.sleep(0.5)
        for chunk, task in list(self.submitted):
            if task.paths.result_pickle.exists() or self._is_gone(task):
                self.submitted.remove((chunk, task))
                try:
                    yield chunk, task.result()
                except (submitit.core.utils.FailedJobError, submitit.core.utils.UncompletedJobError):
                    yield chunk, f"task {task.job_id} ended without a result; see {task.paths.stderr}"

    def _submit_array(self) -> None:
        most = _ARRAY_LIMIT if self.cluster == "slurm" else len(self.devices)
        chunks, self.queue = self.queue[:most], self.queue[most:]
        requeues = {f"{self.cluster}_max_num_timeout": self.max_requeues + 1}
        executor = submitit.AutoExecutor(self.logs, cluster=self.cluster, **requeues)
        executor.update_parameters(**{key: value for key, value in self.parameters.items() if value is not None})
        try:
            tasks = executor.map_array(SlurmTask(self.devices[0], sys.path), chunks)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the job array: {str(error).strip()}") from None
        self.submitted += zip(chunks, tasks, strict=True)

    def _is_gone(self, task: submitit.Job[Outcome]) -> bool:
        if self.cluster == "local":
            return task.done()
        # submitit asks sacct, which knows nothing on a cluster without accounting.
        if time.monotonic() - self.listed_at > _POLL_SECONDS:
            self.listed_at = time.monotonic()
            listing = subprocess.run(["squeue", "--me", "--array", "-h", "-o", "%i"], capture_output=True, text=True)
            if listing.returncode == 0:
                queued = set(listing.stdout.split())
                for _, other in self.submitted:
                    self.absences[other.job_id] = 0 if other.job_id in queued else self.absences[other.job_id] + 1
        return self.absences[task.job_id] >= 2  # A shared disk may show the result late.

    def close(self) -> None:
        """Cancelling sends SIGTERM, on which a task saves."""
        for _, task in self.submitted:
            with contextlib.suppress(OSError):
                task.cancel(check=False)
