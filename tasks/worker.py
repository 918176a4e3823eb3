"""The functions that run on a Dask worker."""

import hashlib
import importlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import fsl
from fsl.config.encoder_registry import get_encoder_info, list_encoder_parts
from fsl.config.method_registry import get_method_info, is_custom_method
from fsl.config.schema import Experiment
from fsl.core.libraries import get_library_versions
from fsl.errors import ShotcallerError
from fsl.files.hashing import compute_digest
from tasks.job import Job

# With one thread per worker, results do not depend on the number of workers.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
PRELOADED_MODULES = ("tasks.train", "fsl.mixing.fast", "fsl.training.base", "fsl.methods.episode_runner")


@cache
def get_code_version() -> str:
    """Return the release number, and a hash of the source of `fsl` and `tasks` and of the library versions."""
    package_directories = (Path(fsl.__file__).parent, Path(__file__).parent)
    source_paths = sorted(path for directory in package_directories for path in directory.rglob("*.py"))
    source_hash = hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()
    code_digest = compute_digest(source_hash, get_library_versions())[:8]
    release = next((distribution.version for distribution in metadata.distributions(name="shotcaller")), "unreleased")
    return f"{release} ({code_digest})"


def list_preloaded_modules(experiments: Sequence[Experiment]) -> list[str]:
    """Return the built-in modules that rendering, training, and the encoders and methods of `experiments` import."""
    encoder_names = list_encoder_parts(name for config in experiments for name in config.encoders)
    encoder_modules = [get_encoder_info(name).module for name in encoder_names]
    method_names = [name for config in experiments for name in config.methods if not is_custom_method(name)]
    method_modules = [get_method_info(name).module for name in method_names]
    return list(dict.fromkeys([*PRELOADED_MODULES, *encoder_modules, *method_modules]))


def preload_modules(module_names: Sequence[str]) -> None:
    """Import `module_names`."""
    for module_name in module_names:
        importlib.import_module(module_name)


def run_job(job: Job, expected_version: str) -> None:
    """Run `job` single-threaded, after checking that this worker's `get_code_version()` is `expected_version`."""
    # A worker can join an external cluster after the initial version check.
    if get_code_version() != expected_version:
        raise ShotcallerError(
            f"A worker has Shotcaller {get_code_version()}, not {expected_version}. Restart it with that version."
        )
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    else:
        # torch reads these on import, which this job may not need.
        os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    job.run()
