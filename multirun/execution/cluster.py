"""Send chunks of jobs to Slurm as job arrays, through submitit."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import submitit
from pydantic import Field

from grokking.backend.devices import cores, devices, hide_gpus
from grokking.config import Count, Positive, StepNumber, Whole
from grokking.errors import UserError
from grokking.multirun.execution.pools import Chunk, Pool, Result, RowLimit
from grokking.multirun.execution.work import Outcome, work
from grokking.multirun.planning.jobs import Job
from grokking.multirun.planning.staleness import Examiner

_POLL_SECONDS = 15
_ARRAY_LIMIT = 1000  # Slurm's default MaxArraySize is 1001.
_CPU_TASK_GB, _GPU_TASK_GB = 8, 32  # A GPU's task holds the snapshots of a whole group.
_GPU_TASK_CORES = 4  # For compiling, and for writing files while the GPU waits.
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "OUT_OF_MEMORY": "ran out of memory (raise hydra.launcher.mem_gb)",
    "TIMEOUT": "reached its time limit before it could save (raise hydra.launcher.timeout_min)",
    "NODE_FAIL": "lost its node",
    "PREEMPTED": "was pre-empted, and Slurm did not requeue it",
}
_BLOCKED = re.compile(r"[Hh]eld|Partition(Time|Node)Limit|PartitionConfig|PerJob|NeverSatisfied|Invalid")


class _OutOfRequeues(BaseException):
    """Not an `Exception`, which would pass for a job's fault, and training would go on without that job."""


class SlurmTask(submitit.helpers.Checkpointable):
    """Requeued as it is: the run folders hold all that it needs to go on."""

    def __init__(self, device: str, path: list[str]) -> None:
        self.device, self.path = device, path

    def __call__(self, chunk: Chunk) -> Outcome:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        if self.device == "cpu":
            hide_gpus()
        requeue: Any = signal.getsignal(number := signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"])

        def requeue_or_stop(*arguments: object) -> None:
            try:
                requeue(*arguments)
            except submitit.core.utils.UncompletedJobError:
                raise _OutOfRequeues from None

        signal.signal(number, requeue_or_stop)
        try:
            return work(chunk, devices(self.device)[0])
        except _OutOfRequeues:
            reason = "its task timed out after hydra.launcher.max_requeues requeues. The same command goes on"
            return _failed(chunk, reason)


class ClusterPool(Pool):
    is_local = False

    def __init__(
        self,
        cluster: Literal["slurm", "local"],
        rows: RowLimit,
        gpus: Annotated[Whole, Field(ge=0, le=1)],
        partition: str | None,
        account: str | None,
        timeout_min: Count,
        mem_gb: Positive | None,
        array_parallelism: Count,
        max_requeues: StepNumber,
        sbatch: dict[str, Any],
    ) -> None:
        super().__init__()
        for program in ("sbatch", "squeue") if cluster == "slurm" else ():
            if not shutil.which(program):
                raise UserError(f"hydra/launcher=slurm needs Slurm's {program}, which is not on the PATH.")
        mem_gb = mem_gb or (_GPU_TASK_GB if gpus else _CPU_TASK_GB)
        self.cluster, self.rows, self.gpus, self.max_requeues = cluster, rows, gpus, max_requeues
        self.parallelism, self.task_bytes = array_parallelism, mem_gb * 1e9
        self.parameters: dict[str, Any] = {"name": "grokking", "timeout_min": timeout_min}
        if cluster == "slurm":
            self.parameters |= {
                "cpus_per_task": _GPU_TASK_CORES if gpus else 1,
                "mem_gb": mem_gb,
                "gpus_per_node": gpus or None,
                "slurm_partition": partition,
                "slurm_account": account,
                "slurm_array_parallelism": array_parallelism,
                "slurm_additional_parameters": {"requeue": True} | sbatch,
            }
        self.submitted: list[tuple[Chunk, submitit.Job[Outcome]]] = []
        self.where = [f"--clusters={sbatch['clusters']}"] if "clusters" in sbatch else []
        self.absences: Counter[str] = Counter()
        self.listed_at = 0.0

    def open(self, device: str, jobs: list[Job]) -> None:
        if device not in ("auto", "cuda" if self.gpus else "cpu"):
            raise UserError(f"device={device} does not agree with hydra.launcher.gpus={self.gpus}.")
        # GPU groups stay whole. On CPUs each task has one core, so groups are spread out.
        spread = self.parallelism if self.cluster == "slurm" else cores()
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
                yield chunk, self._outcome(chunk, task)

    def _submit_array(self) -> None:
        most = _ARRAY_LIMIT if self.cluster == "slurm" else len(self.devices)
        chunks, self.queue = self.queue[:most], self.queue[most:]
        requeues = {f"{self.cluster}_max_num_timeout": self.max_requeues}
        executor = submitit.AutoExecutor(self.logs, cluster=self.cluster, **requeues)
        executor.update_parameters(**{key: value for key, value in self.parameters.items() if value is not None})
        try:
            tasks = executor.map_array(SlurmTask(self.devices[0], sys.path), chunks)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the job array: {str(error).strip()}") from None
        self.submitted += zip(chunks, tasks, strict=True)

    def _outcome(self, chunk: Chunk, task: submitit.Job[Outcome]) -> Outcome | str:
        """Only a task that one of its jobs may have brought down is tried again, in halves."""
        if task.paths.result_pickle.exists():
            error = task.exception()
            outcome = None if error else task.result()
            task.paths.result_pickle.unlink()  # Job ids come round again.
            if outcome:
                return outcome
            cause = str(error).rpartition("\n-----")[0].strip().rpartition("\n")[2]
            return _failed(chunk, f"task {task.job_id} raised {cause}; see {task.paths.stderr}")
        state = "FAILED" if self.cluster == "local" else self._squeue("%T", "--states=all", f"--jobs={task.job_id}")
        state = (state or "").strip().rpartition("\n")[2]
        reason = f"task {task.job_id} {_ENDINGS.get(state, 'ended without a result')}; see {task.paths.stderr}"
        return reason if len(chunk) > 1 and state in ("FAILED", "OUT_OF_MEMORY") else _failed(chunk, reason)

    def _is_gone(self, task: submitit.Job[Outcome]) -> bool:
        if self.cluster == "local":
            return task.done()
        # submitit asks sacct, and would wait for ever on a cluster without accounting.
        if time.monotonic() - self.listed_at > _POLL_SECONDS:
            self._count_absences()
            self.listed_at = time.monotonic()
        return self.absences[task.job_id] >= 2  # A shared disk may show the result late.

    def _count_absences(self) -> None:
        if (listing := self._squeue("%i %r", f"--user={os.getuid()}")) is None:
            self.tell("squeue does not answer. Until it does, a task that dies goes unnoticed.")
            return
        reasons = dict(line.strip().partition(" ")[::2] for line in listing.splitlines())
        for _, task in self.submitted:
            self.absences[task.job_id] = 0 if task.job_id in reasons else self.absences[task.job_id] + 1
            if _BLOCKED.search(reason := reasons.get(task.job_id, "")):
                self.tell(f"Slurm will not start some tasks as they are ({reason}). Change them, or press Ctrl-C.")

    def _squeue(self, columns: str, *options: str) -> str | None:
        command = ["squeue", "--all", "--array", "--noheader", f"--format={columns}", *self.where, *options]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        except subprocess.SubprocessError:
            return None

    def close(self) -> None:
        """Cancelling sends SIGTERM, on which a task saves."""
        for _, task in self.submitted:
            with contextlib.suppress(OSError):
                task.cancel(check=False)


def _failed(chunk: Chunk, reason: str) -> Outcome:
    """Jobs that were done before their task ended have not failed."""
    return Outcome(failed={job.name: reason for job in chunk if job.config.analysis or not Examiner().is_done(job)})
