"""Running jobs on Dask workers: those of a local cluster, which starts on first use, or of an external cluster."""

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

import distributed

from flows.service.cluster import start_local_cluster
from flows.service.cluster_monitor import CONNECTION_LOST_MESSAGE, POLL_INTERVAL_SECONDS, ClusterMonitor
from flows.service.external_cluster import (
    check_workers,
    connect_to_scheduler,
    select_device_type,
    wait_for_first_worker,
)
from flows.service.worker_processes import preload_workers
from fsl.config.method_registry import get_method_info, is_custom_method
from fsl.config.schema import Experiment
from fsl.core.devices import get_local_device_type, resolve_devices
from fsl.errors import ShotcallerError
from fsl.files.user_modules import find_user_module
from fsl.machine import Machine
from tasks.job import Job
from tasks.worker import get_code_version, list_preloaded_modules, preload_modules, run_job

CANCELLATION_POLL_SECONDS = 0.2


class Workers:
    """A context manager for a run's Dask workers. Its methods are thread-safe.

    Args:
        machine: The worker count and device of a local cluster, or the address of an external scheduler.
        required_paths: The files and directories, other than the home, that every external worker must read.
        preloaded_modules: The modules that local workers import before their first job.

    Attributes:
        device: `cpu` or `cuda`. For an external cluster it is final once the context has been entered.
    """

    def __init__(
        self, machine: Machine, required_paths: Sequence[Path] = (), preloaded_modules: Sequence[str] = ()
    ) -> None:
        self.device = get_local_device_type(machine)
        self._machine = machine
        self._required_paths = required_paths
        self._preloaded_modules = preloaded_modules
        self._stack = contextlib.ExitStack()
        self._startup_lock = threading.Lock()
        self._cancellation = threading.Event()
        self._client: distributed.Client | None = None
        self._monitor: ClusterMonitor | None = None

    def __enter__(self) -> Self:
        if address := self._machine.scheduler:
            with contextlib.ExitStack() as stack:
                client = stack.enter_context(connect_to_scheduler(address))
                wait_for_first_worker(client, address)
                check_workers(client, self._machine.home, self._required_paths)
                self.device = select_device_type(client, self._machine.device)
                self._client, self._stack = client, stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def get_client(self) -> distributed.Client:
        """Return the cluster's client. The first call starts the local cluster, unless the cluster is external."""
        with self._startup_lock:
            if self._client is None:
                self._client = self._start_cluster()
            return self._client

    def count_slots(self) -> int:
        """Return how many jobs to submit concurrently: the thread count, doubled for an external cluster."""
        thread_count: int = sum(self.get_client().nthreads().values())
        # An external cluster may still be scaling up.
        return thread_count * 2 if self._machine.scheduler else thread_count

    def run_job(self, job: Job) -> None:
        """Run `job` on a worker, and block until it has finished. An exception of the job is re-raised."""
        future = self._wait_for_job(job)
        try:
            # Fetching the result of a successful job would block if its worker had since disconnected.
            if future.status in ("error", "cancelled"):
                future.result()
        except distributed.KilledWorker:
            raise ShotcallerError(
                f"Workers died each time they ran '{job.label}', most likely for lack of memory.\n"
                "Run again with fewer --workers; finished work is kept."
            ) from None
        except concurrent.futures.CancelledError:
            raise ShotcallerError(CONNECTION_LOST_MESSAGE) from None
        if job.in_store and not job.is_built:
            raise ShotcallerError(
                f"A worker finished '{job.label}', but {job.output.directory} does not exist here. Share the home."
            )

    def cancel_jobs(self) -> None:
        """Make every call of `run_job` raise `ShotcallerError`, until `resume_jobs` is called."""
        self._cancellation.set()

    def resume_jobs(self) -> None:
        """Accept jobs again after `cancel_jobs`."""
        self._cancellation.clear()

    def _start_cluster(self) -> distributed.Client:
        devices = resolve_devices(self._machine.device)
        preload_workers(devices, self._preloaded_modules)
        cluster = self._stack.enter_context(start_local_cluster(workers=self._machine.workers, devices=devices))
        client: distributed.Client = self._stack.enter_context(distributed.Client(cluster, set_as_default=False))
        if self._preloaded_modules:
            # This has work to do only in a spawned worker.
            for address in client.nthreads():
                future = client.submit(preload_modules, self._preloaded_modules, workers=[address], pure=False)
                distributed.fire_and_forget(future)
        return client

    def _get_monitor(self) -> ClusterMonitor:
        client = self.get_client()
        with self._startup_lock:
            self._monitor = self._monitor or ClusterMonitor(client)
            return self._monitor

    def _wait_for_job(self, job: Job) -> distributed.Future[None]:
        """Submit `job`, and return its future once it is done. A job queued on a paused worker is resubmitted."""
        monitor, resource = self._get_monitor(), self._get_required_resource(job)
        future, completion = self._submit_job(job)
        start_time = time.monotonic()
        try:
            while not completion.wait(CANCELLATION_POLL_SECONDS):
                if self._cancellation.is_set():
                    raise ShotcallerError(f"The job '{job.label}' was cancelled.")
                if time.monotonic() - start_time < POLL_INTERVAL_SECONDS:
                    continue
                monitor.require_workers(resource)
                if resource == "GPU":
                    # CPU workers render a GPU job's audio.
                    monitor.require_workers("CPU", for_subtasks=True)
                if addresses := monitor.find_replacement_workers(str(future.key), resource):
                    future.cancel()
                    future, completion = self._submit_job(job, preferred_workers=addresses)
        except ShotcallerError:
            # Unlike `cancel`, this does not wait for the scheduler, which may be unresponsive.
            future.release()
            raise
        return future

    def _submit_job(
        self, job: Job, preferred_workers: Collection[str] | None = None
    ) -> tuple[distributed.Future[None], threading.Event]:
        """Return the job's future, and an event that is set when the future is done."""
        resource = self._get_required_resource(job)
        future = self.get_client().submit(
            run_job,
            job,
            get_code_version(),
            pure=False,
            resources={resource: job.gpu_share or 1} if resource else None,
            workers=preferred_workers,
            allow_other_workers=preferred_workers is not None,
        )
        completion = threading.Event()
        future.add_done_callback(lambda _: completion.set())
        return future, completion

    def _get_required_resource(self, job: Job) -> str | None:
        if self.device == "cpu":
            return None
        return "GPU" if job.gpu_share else "CPU"


def create_workers(experiments: Sequence[Experiment], machine: Machine, *, dataset_only: bool = False) -> Workers:
    """Return the `Workers` for runs of `experiments`. With `dataset_only`, they preload no encoder."""
    paths = [path for config in experiments for path in (config.source.root, *config.weights.values()) if path]
    if dataset_only:
        return Workers(machine, paths)
    for method_name in {name for config in experiments for name in config.methods if is_custom_method(name)}:
        # The pipeline reports a missing module, after it has checked that the module is allowed.
        with contextlib.suppress(ShotcallerError):
            paths.append(find_user_module(get_method_info(method_name).module).location)
    return Workers(machine, paths, list_preloaded_modules(experiments))
