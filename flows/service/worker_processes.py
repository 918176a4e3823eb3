"""How the processes of a local cluster start. It imports no Dask, so that their imports can begin before Dask's."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from multiprocessing import forkserver, resource_tracker

from tasks.worker import SINGLE_THREAD_ENVIRONMENT

# Otherwise every batch causes page faults: Dask releases freed memory immediately, and torch uses no huge pages.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "THP_MEM_ALLOC_ENABLE": "1",
}
WORKER_ENVIRONMENT = {"PYTHONHASHSEED": "0", **SINGLE_THREAD_ENVIRONMENT, **ALLOCATOR_ENVIRONMENT}
# A library that detects a GPU allocates memory on it, even for a CPU job.
NO_GPU_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": ""}


def select_start_method(devices: Sequence[str]) -> str:
    """Return `forkserver` if it is the platform's default and `devices` has no GPU, and otherwise `spawn`."""
    # CUDA is unusable in a forked process if any import has initialized it.
    return multiprocessing.get_all_start_methods()[0] if set(devices) == {"cpu"} else "spawn"


def preload_workers(devices: Sequence[str], module_names: Sequence[str]) -> None:
    """Start the process that imports `module_names` once, and forks each worker. This returns before the imports end.

    It has no effect if this process has a fork server already, or if the workers for `devices` are spawned.
    """
    if select_start_method(devices) != "forkserver":
        return
    forkserver.set_forkserver_preload(["distributed", "flows.pipeline", *module_names, "flows.service.gc_freeze"])
    previous_environment = dict(os.environ)
    os.environ.update(WORKER_ENVIRONMENT | NO_GPU_ENVIRONMENT)
    try:
        with block_terminal_signals():
            forkserver.ensure_running()
    finally:
        for name in os.environ.keys() - previous_environment.keys():
            del os.environ[name]
        os.environ.update(previous_environment)


@contextlib.contextmanager
def block_terminal_signals() -> Iterator[None]:
    """Block SIGINT and SIGHUP. Subprocesses inherit the mask, so the flow stops them and they print no traceback."""
    # Starting the resource tracker unblocks SIGINT, so it must start first.
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
