"""Detecting a Dask cluster that can no longer run a job. Dask itself has no timeout for this."""

import math
import os
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass

import distributed

from flows.console import print_stderr
from fsl.errors import ShotcallerError

TIMEOUT_VARIABLE = "SHOTCALLER_WORKER_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 3.0
MIN_SCHEDULER_TIMEOUT_SECONDS = 60
CONNECTION_LOST_MESSAGE = "The connection to the Dask scheduler was lost. Run again; finished work is kept."


@dataclass(frozen=True)
class WorkerStatus:
    """A worker's state at the last poll. `assigned_keys` are the tasks that it is running or has queued."""

    address: str
    resources: frozenset[str]
    is_running: bool
    # A paused worker finishes the tasks that it has started, but starts no other.
    is_executing: bool
    assigned_keys: frozenset[str]

    @property
    def is_stalled(self) -> bool:
        return not (self.is_running or self.is_executing)


def get_worker_timeout() -> float:
    """Return how many seconds a run waits for a usable worker."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_SECONDS)
    if not text.isdecimal() or not int(text):
        raise ShotcallerError(f"{TIMEOUT_VARIABLE} must be a positive integer number of seconds, not '{text}'.")
    return int(text)


class ClusterMonitor:
    """A thread-safe view of the workers' status. It queries the scheduler at most once per `POLL_INTERVAL_SECONDS`."""

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        self._timeout = get_worker_timeout()
        self._lock = threading.Lock()
        self._workers: list[WorkerStatus] = []
        self._last_poll_time = -math.inf
        self._outage_start_times: dict[str | None, float] = {}

    def require_workers(self, resource: str | None, *, for_subtasks: bool = False) -> None:
        """Raise once no worker with `resource` (any worker, for None) has been usable for the timeout.

        `for_subtasks` is for tasks that a job submits itself. They can't be moved, so one stalled worker blocks them.
        """
        eligible = self._list_workers(resource)
        stalled = [worker for worker in eligible if worker.is_stalled]
        has_blocked_subtask = for_subtasks and any(worker.assigned_keys for worker in stalled)
        is_blocked = len(stalled) == len(eligible) or has_blocked_subtask
        kind = f"{resource} worker" if resource else "worker"
        cause = f"The Dask {kind} {stalled[0].address} is paused" if stalled else f"The Dask cluster has no {kind}s"
        with self._lock:
            if not is_blocked:
                self._outage_start_times.pop(resource, None)
            elif resource not in self._outage_start_times:
                self._outage_start_times[resource] = time.monotonic()
                print_stderr(f"{cause}. Waiting up to {self._timeout:g} s ({TIMEOUT_VARIABLE}).")
            elif time.monotonic() - self._outage_start_times[resource] > self._timeout:
                advice = "Restart workers with --memory-limit 0" if stalled else "Start workers with a longer wall time"
                raise ShotcallerError(
                    f"{cause}, and no worker accepted the job within {self._timeout:g} s.\n"
                    f"{advice}, and run again; finished work is kept."
                )

    def find_replacement_workers(self, key: str, resource: str | None) -> Collection[str]:
        """Return the running workers' addresses if the task `key` is queued on a stalled worker, and otherwise none."""
        eligible = self._list_workers(resource)
        is_blocked = any(worker.is_stalled and key in worker.assigned_keys for worker in eligible)
        return [worker.address for worker in eligible if is_blocked and worker.is_running]

    def _list_workers(self, resource: str | None) -> list[WorkerStatus]:
        with self._lock:
            if time.monotonic() - self._last_poll_time > POLL_INTERVAL_SECONDS:
                self._workers, self._last_poll_time = self._query_scheduler(), time.monotonic()
            return [worker for worker in self._workers if resource is None or resource in worker.resources]

    def _query_scheduler(self) -> list[WorkerStatus]:
        scheduler, timeout = self._client.scheduler, max(self._timeout, MIN_SCHEDULER_TIMEOUT_SECONDS)
        try:
            if scheduler is None:
                raise ConnectionError
            # The client's own methods for these take no timeout.
            workers = self._client.sync(scheduler.identity, n_workers=-1, callback_timeout=timeout)["workers"]
            assigned_keys = self._client.sync(scheduler.processing, workers=None, callback_timeout=timeout)
        except OSError:
            raise ShotcallerError(CONNECTION_LOST_MESSAGE) from None
        return [
            WorkerStatus(
                address,
                frozenset(worker["resources"]),
                is_running=worker["status"] == "running",
                is_executing=bool(worker["metrics"].get("task_counts", {}).get("executing")),
                assigned_keys=frozenset(assigned_keys.get(address, ())),
            )
            for address, worker in workers.items()
        ]
