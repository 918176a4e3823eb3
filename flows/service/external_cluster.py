"""Connecting to a Dask cluster that the user started, and checking that its workers can run Shotcaller's jobs."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import distributed

from flows.service.cluster_monitor import get_worker_timeout
from flows.service.tls import IsolatedSecurity
from fsl.errors import ShotcallerError
from tasks.worker import get_code_version

CONNECT_TIMEOUT_SECONDS = 15
TLS_VARIABLES = "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, ...__TLS__CLIENT__CERT and ...__TLS__CLIENT__KEY"


def connect_to_scheduler(address: str) -> distributed.Client:
    """Return a client of the scheduler at `address`. The caller closes it."""
    security = _load_security(address)
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, security=security)
    except OSError, ValueError, RuntimeError:
        advice = "Check it and the TLS certificates" if address.startswith("tls://") else "Give it as tcp://HOST:PORT"
        raise ShotcallerError(
            f"No Dask scheduler answers at {address}. {advice}; a scheduler with TLS is at tls://HOST:PORT."
        ) from None


def wait_for_first_worker(client: distributed.Client, address: str) -> None:
    """Block until the scheduler at `address` has a worker. Raise after `get_worker_timeout()` seconds."""
    timeout = get_worker_timeout()
    try:
        client.wait_for_workers(1, timeout=timeout)
    except TimeoutError:
        raise ShotcallerError(f"The scheduler at {address} has had no workers for {timeout:g} s.") from None


def check_workers(client: distributed.Client, home: Path, required_paths: Sequence[Path]) -> None:
    """Raise unless every worker has this code version, can write to `home`, and can read `required_paths`."""

    # A nested function is pickled by value, so it runs on a worker that lacks Shotcaller.
    def probe_worker(paths: list[str], marker_path: str) -> tuple[str, list[str]]:
        import os

        try:
            from tasks.worker import get_code_version
        except ImportError:
            return "not installed", []
        inaccessible_paths = [path for path in paths if not os.access(path, os.R_OK)]
        home_path = Path(marker_path).parent
        if not (os.access(marker_path, os.F_OK) and os.access(home_path, os.W_OK)):
            inaccessible_paths.append(str(home_path))
        return get_code_version(), inaccessible_paths

    with tempfile.NamedTemporaryFile(dir=home, prefix=".probe-") as marker_file:
        results = client.run(probe_worker, [str(path) for path in required_paths if path.exists()], marker_file.name)
    for address, (version, inaccessible_paths) in results.items():
        if version != get_code_version():
            raise ShotcallerError(f"Shotcaller is {get_code_version()} here, but {version} on the worker {address}.")
        if inaccessible_paths:
            raise ShotcallerError(
                f"The worker {address} can't use {inaccessible_paths[0]}. Share it at that same path."
            )


def select_device_type(client: distributed.Client, requested_device: str) -> str:
    """Return `cpu` or `cuda`, from `requested_device` (auto, cpu or cuda) and the resources of the workers."""
    if requested_device not in ("auto", "cpu", "cuda"):
        raise ShotcallerError(f"With --scheduler, --device takes auto, cpu or cuda, not '{requested_device}'.")
    workers = client.scheduler_info(n_workers=-1)["workers"]
    for address, worker in workers.items():
        # Concurrent jobs in one process would share process-wide state, such as torch's thread count.
        if worker["nthreads"] > 1 and (requested_device == "cpu" or "GPU" not in worker["resources"]):
            raise ShotcallerError(f"The worker {address} has {worker['nthreads']} threads. Start it with --nthreads 1.")
    resources = {name for worker in workers.values() for name in worker["resources"]}
    if requested_device == "cpu" or (requested_device == "auto" and "GPU" not in resources):
        return "cpu"
    if missing_resources := {"GPU", "CPU"} - resources:
        raise ShotcallerError(
            f"Using GPUs needs workers that were started with --resources {min(missing_resources)}=1."
        )
    return "cuda"


def _load_security(address: str) -> distributed.Security:
    """Return the TLS settings in Dask's configuration, after checking that they are usable for `address`."""
    security = IsolatedSecurity()
    if address.startswith("tls://"):
        try:
            ssl_context = security.get_connection_args("client")["ssl_context"]
        except OSError as error:
            raise ShotcallerError(f"The TLS files can't be loaded: {error}.\nCheck {TLS_VARIABLES}.") from None
        if ssl_context is None:
            raise ShotcallerError(f"{address} needs a client certificate.\nSet {TLS_VARIABLES}.")
    return security
