"""Calling a function in a subprocess. This module is both the caller's side and the subprocess's entry point.

A flow needs a process of its own: Prefect reads its settings from the environment once, on import, and Dask's
workers import the `__main__` module again, which would rerun a script that has no `__main__` guard.
"""

import contextlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from flows.service.signals import install_termination_handlers
from flows.service.subprocesses import start_subprocess
from fsl.errors import ShotcallerError
from shotcaller.error_handling import convert_system_errors

REQUEST_FILE = "request.pickle"
RESULT_FILE = "result.pickle"
SIGNAL_COUNT, SIGNAL_INTERVAL_SECONDS = 6, 10
OUTPUT_ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}


def call_in_subprocess[A, T](function: Callable[[A], T], argument: A) -> T:
    """Return `function(argument)` from a subprocess, whose output is copied to `sys.stderr`. All must be picklable."""
    # Only this user can access the directory, so its files are safe to unpickle.
    with tempfile.TemporaryDirectory(prefix="shotcaller-run-") as directory:
        result_path = Path(directory, RESULT_FILE)
        Path(directory, REQUEST_FILE).write_bytes(pickle.dumps((function, argument, sys.path)))
        with start_subprocess(__name__, [directory], log_path=None, environment=OUTPUT_ENVIRONMENT) as process:
            exit_code = _forward_output(process)
        if not result_path.exists():
            raise ShotcallerError(
                f"The run's process ended with exit code {exit_code} before it had a result.\n"
                "Its output is on standard error. Run again; finished work is kept."
            )
        result: T | ShotcallerError = pickle.loads(result_path.read_bytes())
    if isinstance(result, ShotcallerError):
        raise result
    return result


def _forward_output(process: subprocess.Popen[bytes]) -> int:
    """Copy the output of `process` to `sys.stderr`, which a notebook displays, and return its exit code."""
    try:
        for line in process.stdout or ():
            print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        return process.wait()
    except KeyboardInterrupt:
        # The subprocess must record the flow run's state before its Prefect server is terminated.
        _stop_process(process)
        raise


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM until `process` exits. One is lost if its exception is discarded, as in a finalizer."""
    for _ in range(SIGNAL_COUNT):
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=SIGNAL_INTERVAL_SECONDS)
            return


def _execute_stored_request(directory: Path) -> None:
    """Make the call that is stored in `directory`, and write its result or `ShotcallerError` to the result file."""
    function, argument, caller_search_path = pickle.loads((directory / REQUEST_FILE).read_bytes())
    # The caller's modules become importable. They come last, so that its `tasks.py` can't shadow the package.
    sys.path.extend(entry for entry in caller_search_path if entry not in sys.path)
    try:
        with convert_system_errors():
            result = function(argument)
    except ShotcallerError as error:
        # A subclass may have constructor parameters that pickle can't restore.
        result = ShotcallerError(str(error))
    (directory / RESULT_FILE).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    install_termination_handlers()
    try:
        _execute_stored_request(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
