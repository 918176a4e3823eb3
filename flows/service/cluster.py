"""The Dask cluster that runs the jobs on this machine."""

import logging
import os

import dask
from distributed import Nanny, Scheduler, SpecCluster

from flows.service.addresses import LOOPBACK
from flows.service.tls import IsolatedSecurity
from flows.service.worker_processes import (
    NO_GPU_ENVIRONMENT,
    WORKER_ENVIRONMENT,
    block_terminal_signals,
    select_start_method,
)


def start_local_cluster(*, workers: int, devices: tuple[str, ...]) -> SpecCluster:
    """Start `workers` CPU processes and one process for each CUDA device in `devices`, all on loopback.

    Every connection needs a temporary TLS certificate, which `Client(cluster)` takes from the cluster.
    """
    dask.config.set(
        {
            "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
            "distributed.worker.multiprocessing-method": select_start_method(devices),
            # By default every process wakes 50 times a second, for statistics that only Dask's dashboard shows.
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.system-monitor.interval": "10s",
            "distributed.admin.system-monitor.gil.enabled": False,
            # A large shard can hold the GIL for longer than Dask's heartbeat timeout.
            "distributed.scheduler.worker-ttl": None,
            # By default a nanny is closed for good if its worker is absent 15 s after dying, as in a slow restart.
            "distributed.deploy.lost-worker-timeout": "3650d",
            "distributed.worker.profile.enabled": False,
            # Dask's HTTP servers can't be disabled and have no authentication. By default they serve tasks and logs.
            "distributed.scheduler.http.routes": ["distributed.http.health"],
            "distributed.worker.http.routes": ["distributed.http.health"],
        }
    )
    security = IsolatedSecurity.temporary()
    listener_options = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }

    def make_worker_spec(**options: object) -> dict[str, object]:
        # Tasks keep no data in Dask, so there is nothing for its memory manager to spill.
        return {
            "cls": Nanny,
            "options": {**listener_options, "memory_limit": 0, "silence_logs": logging.CRITICAL, **options},
        }

    worker_specs = {
        f"cpu-{index}": make_worker_spec(nthreads=1, resources={"CPU": 1}, env=NO_GPU_ENVIRONMENT)
        for index in range(workers)
    }
    for device in devices:
        if device != "cpu":
            gpu_environment = {"CUDA_VISIBLE_DEVICES": _get_physical_gpu_id(device)}
            worker_specs[device] = make_worker_spec(nthreads=2, resources={"GPU": 1}, env=gpu_environment)
    scheduler_spec = {"cls": Scheduler, "options": {**listener_options, "port": 0}}
    with block_terminal_signals():
        return SpecCluster(
            workers=worker_specs, scheduler=scheduler_spec, security=security, silence_logs=logging.CRITICAL
        )


def _get_physical_gpu_id(device: str) -> str:
    """Return the `CUDA_VISIBLE_DEVICES` entry that selects `device`, which is `cuda:N`."""
    index = device.partition(":")[2]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_devices.split(",")[int(index)] if visible_devices else index
