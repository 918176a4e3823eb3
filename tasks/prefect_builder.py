"""Running jobs as cached Prefect tasks, each of which submits its job to a Dask cluster and waits for it.

Only the flow's process connects to Prefect, so workers need neither a route to its server nor its password.
"""

import concurrent.futures
import contextlib
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol
from uuid import UUID

from distributed import KilledWorker
from distributed.comm.core import CommClosedError
from prefect import Task
from prefect.client.schemas.objects import RunInput, State, TaskRun, TaskRunResult
from prefect.context import TaskRunContext
from prefect.futures import PrefectConcurrentFuture
from prefect.task_runners import ThreadPoolTaskRunner

from tasks.interrupts import defer_stop_signals
from tasks.job import CACHE_KEY_PREFIX, Job

POLL_INTERVAL_SECONDS = 1.0
RETRY_DELAYS_SECONDS = (1.0, 5.0)
TRANSIENT_ERRORS = (KilledWorker, CommClosedError, ConnectionError, TimeoutError, socket.gaierror)
# A cell of a large experiment reads thousands of shards, and Prefect sends a task run's inputs with each state change.
MAX_EDGES_PER_KIND = 100

# Takes the stage's name, its finished and total job counts, the elapsed seconds, and a running job's message.
type ProgressCallback = Callable[[str, int, int, float, str], None]


class Cluster(Protocol):
    """The workers that run jobs."""

    def count_slots(self) -> int:
        """Start the cluster if necessary, and return the number of jobs that it runs concurrently."""
        ...

    def run_job(self, job: Job) -> None:
        """Run `job` on a worker, and wait for it."""
        ...

    def cancel_jobs(self) -> None:
        """Make every call of `run_job` return or raise immediately."""
        ...


def is_transient_error(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception that it was raised from or while handling, is in `TRANSIENT_ERRORS`."""
    # Libraries and `ShotcallerError` wrap the original exception, often with `from None`, which keeps `__context__`.
    while error is not None and not isinstance(error, TRANSIENT_ERRORS):
        error = error.__cause__ or error.__context__
    return error is not None


def _should_retry(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient_error(state.data)


def _get_cache_key(context: TaskRunContext, parameters: Mapping[str, Any]) -> str:
    # Prefect's own cache policies either never hit, or miss changes in files and in called functions.
    return f"{CACHE_KEY_PREFIX}{parameters['job'].key}"


def build_artifact(job: Job, cluster: Cluster) -> str:
    """Run `job` on `cluster`, unless its artifact exists, and return the artifact's key."""
    if not job.is_built:
        cluster.run_job(job)
    return job.key


def _create_task(stage_name: str, job: Job, *, refresh_cache: bool) -> Task[[Job, Cluster], str]:
    task = Task(
        build_artifact,
        name=job.task_name,
        # Prefect treats this as a format string.
        task_run_name=f"{stage_name}: {job.label}".replace("{", "{{").replace("}", "}}"),
        cache_key_fn=_get_cache_key,
        refresh_cache=refresh_cache,
        persist_result=True,
        result_serializer="json",
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=list(RETRY_DELAYS_SECONDS),
        retry_condition_fn=_should_retry,
    )
    # The server identifies a task by its key, which by default is that of the shared function.
    task.task_key = job.task_name
    return task


@dataclass(eq=False)
class _JobBatch:
    """Jobs of one stage that are submitted together, and the stage's progress, in jobs and seconds."""

    stage_name: str
    cached_jobs: Sequence[Job]
    missing_jobs: Sequence[Job]
    total_count: int
    finished_count: int = 0
    seconds: float = 0.0

    def depends_on(self, other: _JobBatch) -> bool:
        other_names = {job.name for job in other.missing_jobs}
        return any(other_names.intersection(job.input_names) for job in (*self.cached_jobs, *self.missing_jobs))


class PrefectBuilder:
    """A `Builder` that runs each job as a Prefect task run. Use it inside a flow.

    A deferrable job is built during the next call, on the workers that the next stage leaves idle.

    Args:
        cluster: Runs the jobs whose artifacts are missing.
        report_progress: Called when a job finishes, and at least every `POLL_INTERVAL_SECONDS`.
    """

    def __init__(self, cluster: Cluster, report_progress: ProgressCallback) -> None:
        self._cluster = cluster
        self._report_progress = report_progress
        self._task_run_ids: dict[str, UUID] = {}
        self._deferred_batch: _JobBatch | None = None

    def __call__(self, stage_name: str, cached_jobs: Sequence[Job], missing_jobs: Sequence[Job]) -> float:
        """Build the stage, and return the seconds of this call in which only the previous stage's jobs ran."""
        start_time = time.monotonic()
        previous_batch, self._deferred_batch = self._deferred_batch, None
        immediate_jobs = [job for job in missing_jobs if not job.is_deferrable]
        batch = _JobBatch(stage_name, cached_jobs, immediate_jobs, total_count=len(missing_jobs))
        if previous_batch and batch.depends_on(previous_batch):
            self._run_batches([previous_batch])
            self._run_batches([batch])
        else:
            self._run_batches([batch, previous_batch] if previous_batch else [batch])
        if deferred_jobs := [job for job in missing_jobs if job.is_deferrable]:
            self._deferred_batch = replace(batch, cached_jobs=(), missing_jobs=deferred_jobs)
        return time.monotonic() - start_time - batch.seconds if previous_batch else 0.0

    def discard_deferred_jobs(self) -> None:
        """Forget the deferred jobs of a pipeline that has failed."""
        self._deferred_batch = None

    def _run_batches(self, batches: Sequence[_JobBatch]) -> None:
        """Run `batches` concurrently. The jobs of an earlier one start first."""
        # One thread more than the cluster has slots, so that a worker never waits for Prefect.
        thread_count = self._cluster.count_slots() + 1 if any(batch.missing_jobs for batch in batches) else 1
        with (
            ThreadPoolTaskRunner[str](max_workers=thread_count) as missing_runner,
            ThreadPoolTaskRunner[str](max_workers=1) as cached_runner,
        ):
            try:
                start_time = time.monotonic()
                pending = {
                    self._submit_job(missing_runner, batch.stage_name, job, refresh_cache=True): (batch, job)
                    for batch in batches
                    for job in batch.missing_jobs
                }
                for batch in batches:
                    for job in batch.cached_jobs:
                        # A job that several experiments of a flow share has one task run.
                        if job.name not in self._task_run_ids:
                            self._submit_job(cached_runner, batch.stage_name, job, refresh_cache=False).result()
                    batch.seconds += time.monotonic() - start_time
                self._wait_for_jobs(batches, pending)
            except BaseException:
                self._cluster.cancel_jobs()
                raise

    def _submit_job(
        self, runner: ThreadPoolTaskRunner[str], stage_name: str, job: Job, *, refresh_cache: bool
    ) -> PrefectConcurrentFuture[str]:
        with defer_stop_signals():
            future = runner.submit(
                _create_task(stage_name, job, refresh_cache=refresh_cache),
                {"job": job, "cluster": self._cluster},
                dependencies={"job": self._get_upstream_task_runs(job)},
            )
        self._task_run_ids[job.name] = future.task_run_id
        return future

    def _get_upstream_task_runs(self, job: Job) -> set[RunInput]:
        """Return the task runs that built the inputs of `job`. The Prefect UI draws an edge from each."""
        ids_by_kind = defaultdict(list)
        for name in job.input_names:
            ids_by_kind[name.partition("/")[0]].append(self._task_run_ids[name])
        return {TaskRunResult(id=run_id) for ids in ids_by_kind.values() for run_id in ids[:MAX_EDGES_PER_KIND]}

    def _wait_for_jobs(
        self, batches: Sequence[_JobBatch], jobs: Mapping[PrefectConcurrentFuture[str], tuple[_JobBatch, Job]]
    ) -> None:
        pending = {future.wrapped_future: future for future in jobs}
        active_batches = [batch for batch in batches if batch.missing_jobs]
        last_poll_time = time.monotonic()
        while pending:
            finished, _ = concurrent.futures.wait(pending, POLL_INTERVAL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            for future in map(pending.pop, finished):
                # `result` raises a task's exception, and Prefect's `wait` does not.
                future.result()
                jobs[future][0].finished_count += 1
            elapsed_seconds = time.monotonic() - last_poll_time
            last_poll_time += elapsed_seconds
            for batch in list(active_batches):
                batch.seconds += elapsed_seconds
                unfinished_jobs = [job for owner, job in map(jobs.__getitem__, pending.values()) if owner is batch]
                message = _read_progress_message(unfinished_jobs)
                with defer_stop_signals():
                    self._report_progress(
                        batch.stage_name, batch.finished_count, batch.total_count, batch.seconds, message
                    )
                if not unfinished_jobs:
                    active_batches.remove(batch)


def _read_progress_message(jobs: Sequence[Job]) -> str:
    """Return the message of the first of `jobs` that has written one, or an empty string."""
    for job in jobs:
        with contextlib.suppress(FileNotFoundError):
            return f"{job.label}: {job.progress_path.read_text()}"
    return ""
