"""Wall time and peak resident memory of a `shotcaller` subprocess."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from fsl.errors import ShotcallerError
from fsl.machine import default_home
from fsl.runs import Run
from fsl.store.attempts import list_attempts
from tasks.worker import SINGLE_THREAD_ENVIRONMENT

EXECUTABLE_PATH = Path(sys.executable).with_name("shotcaller")
POLL_INTERVAL_SECONDS = 0.1
# An installed command has its bytecode, and chooses its own thread counts.
IGNORED_VARIABLES = {"PYTHONDONTWRITEBYTECODE", *SINGLE_THREAD_ENVIRONMENT}


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    # The RSS of the largest process in the tree. It is sampled, so it can miss a brief peak.
    peak_megabytes_by_stage: dict[str, int]
    stdout: str
    home: Path

    @property
    def peak_megabytes(self) -> int:
        return max(self.peak_megabytes_by_stage.values(), default=0)

    @property
    def run(self) -> Run:
        return Run(Path(json.loads(self.stdout)["path"]), self.home)


def measure_command(
    *arguments: object,
    home: Path | None = None,
    expect_failure: bool = False,
    working_directory: Path | None = None,
    checkout: Path | None = None,
) -> ProcessMeasurement:
    """Run `shotcaller` with `arguments`. Raise ShotcallerError if its exit status contradicts `expect_failure`.

    With `checkout`, the code in that source directory runs instead, on the installed libraries.
    """
    program = [sys.executable, "-P", "-m", _read_entry_module(checkout)] if checkout else [str(EXECUTABLE_PATH)]
    command = [*program, *map(str, arguments), *(("--home", str(home)) if home else ())]
    environment = {name: value for name, value in os.environ.items() if name not in IGNORED_VARIABLES}
    if checkout:
        environment["PYTHONPATH"] = str(checkout.resolve())
    peak_megabytes_by_stage: Counter[str] = Counter()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment, cwd=working_directory)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                max_rss = max(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                attempts = list_attempts(home) if home else []
                stage = attempts[0].details.get("stage", "") if attempts else ""
                peak_megabytes_by_stage[stage] = max(peak_megabytes_by_stage[stage], max_rss // 10**6)
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if bool(process.returncode) != expect_failure:
            raise ShotcallerError(
                f"{' '.join(command)} exited with status {process.returncode}:\n{stderr.read()[-2_000:]}"
            )
        return ProcessMeasurement(seconds, dict(peak_megabytes_by_stage), stdout.read(), home or default_home())


def _read_entry_module(checkout: Path) -> str:
    project_path = checkout / "pyproject.toml"
    if not project_path.is_file():
        raise ShotcallerError(f"{checkout} has no pyproject.toml. Give a checkout of Shotcaller.")
    entry_point: str = tomllib.loads(project_path.read_text())["project"]["scripts"]["shotcaller"]
    return entry_point.partition(":")[0]


def measure_run(
    preset: str,
    settings: Sequence[str],
    home: Path,
    *options: object,
    working_directory: Path | None = None,
    checkout: Path | None = None,
) -> ProcessMeasurement:
    """Measure `shotcaller run` on `preset`, with each KEY=VALUE in `settings` as an override."""
    overrides = [part for setting in settings for part in ("--set", setting)]
    return measure_command(
        "run", preset, "--json", *overrides, *options, home=home, working_directory=working_directory, checkout=checkout
    )


def measure_megabytes(*directories: Path) -> int:
    """Return the total size of the files under `directories`, in MB."""
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    return round(sum(path.stat().st_size for path in paths) / 1e6)
