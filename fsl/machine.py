"""Machine settings: the home directory, device and workers. They do not affect results."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from fsl.cgroups import read_memory_limits
from fsl.paths import parse_local_path

WORKER_MEMORY_BYTES = 3 * 2**30
MAX_WORKERS = 1_024
WORKING_DIRECTORY_VARIABLE = "SHOTCALLER_WORKING_FOLDER"


def get_working_directory() -> Path:
    """Return the base of relative paths. A deployed run starts in a temporary directory, so `serve` sets this."""
    return parse_local_path(os.environ.get(WORKING_DIRECTORY_VARIABLE) or Path.cwd(), name=WORKING_DIRECTORY_VARIABLE)


def default_home() -> Path:
    """Return the absolute home directory: SHOTCALLER_HOME, or else `~/.shotcaller`."""
    return parse_local_path(os.environ.get("SHOTCALLER_HOME") or "~/.shotcaller", name="SHOTCALLER_HOME").absolute()


def get_default_worker_count() -> int:
    """Return one worker per usable core, limited by memory and by a container's CPU and memory quotas."""
    # joblib imports numpy, which `--help` does not need.
    from joblib import cpu_count

    memory_bytes = min([psutil.virtual_memory().total, *read_memory_limits()])
    return max(1, min(int(cpu_count()), memory_bytes // WORKER_MEMORY_BYTES))


@dataclass(frozen=True)
class Machine:
    """The values of `--home`, `--workers`, `--device` and `--scheduler` (an external Dask scheduler's address)."""

    home: Path = field(default_factory=default_home)
    workers: int = field(default_factory=get_default_worker_count)
    device: str = "auto"
    scheduler: str | None = None
