"""Subprocesses that exit when their parent does, even if it is killed."""

import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from flows.service.addresses import LOOPBACK
from fsl.errors import ShotcallerError

START_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 10
MAX_LOG_BYTES = 10_000_000


@contextlib.contextmanager
def start_subprocess(
    module: str,
    arguments: Sequence[str],
    *,
    log_path: Path | None,
    environment: Mapping[str, str] | None = None,
    working_directory: Path | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module` for the duration of the block, then terminate it and its descendants.

    Args:
        module: The dotted name of the module to run.
        arguments: Its command-line arguments.
        log_path: The file for its standard output and error. With None, both go to the pipe `process.stdout`.
        environment: Variables to set in addition to those of this process.
        working_directory: Its working directory. The default is that of this process.
    """
    # -P prevents a `tasks.py` in the working directory from shadowing the `tasks` package.
    command = [sys.executable, "-P", "-m", __name__, module, *arguments]
    with contextlib.ExitStack() as stack:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(_open_log(log_path)) if log_path else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(environment or {})},
            cwd=working_directory,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_terminate_tree, process.pid)
        yield process


def _open_log(log_path: Path) -> IO[bytes]:
    """Open `log_path` for appending, or truncate it if it has reached `MAX_LOG_BYTES`."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    is_oversized = log_path.exists() and log_path.stat().st_size >= MAX_LOG_BYTES
    return log_path.open("wb" if is_oversized else "ab")


def _terminate_tree(leader_pid: int) -> None:
    """Send SIGTERM to a process group and its descendants' groups, then SIGKILL after `STOP_TIMEOUT_SECONDS`."""
    processes, group_ids = [], {leader_pid}
    with contextlib.suppress(psutil.NoSuchProcess):
        leader = psutil.Process(leader_pid)
        processes = [process for process in (leader, *leader.children(recursive=True)) if process.pid != os.getpid()]
    # A Prefect worker starts each flow run in a new session.
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            group_ids.add(os.getpgid(process.pid))
    # The caller may be in the leader's group, so that group is signalled last.
    ordered_group_ids = sorted(group_ids, key=lambda group_id: group_id == leader_pid)
    # A caller that signalled itself could exit before it has sent SIGKILL to the other groups.
    _signal_groups([group_id for group_id in ordered_group_ids if group_id != os.getpid()], signal.SIGTERM)
    _wait_for_exit(processes)
    if leader_pid == os.getpid():
        _signal_groups(ordered_group_ids[:-1], signal.SIGKILL)
        _signal_groups([leader_pid], signal.SIGTERM)
        time.sleep(STOP_TIMEOUT_SECONDS)
    _signal_groups(ordered_group_ids, signal.SIGKILL)


def _signal_groups(group_ids: Sequence[int], signal_number: int) -> None:
    for group_id in group_ids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group_id, signal_number)


def _wait_for_exit(processes: Sequence[psutil.Process]) -> None:
    # `psutil.wait_procs` would consume the exit status that `Popen` needs, and would wait for zombies.
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)


def find_free_port(requested_port: int = 0, *, host: str = LOOPBACK) -> int:
    """Return `requested_port`, or any free port if it is 0. Raise `ShotcallerError` if it can't be bound on `host`."""
    try:
        with socket.create_server((host, requested_port)) as server_socket:
            return int(server_socket.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise ShotcallerError(f"Can't listen on {host} port {requested_port}: {error}. Choose another.") from None


def is_url_reachable(url: str) -> bool:
    """Return whether a GET request for `url`, which bypasses any proxy, succeeds within 5 s."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=5):
            return True
    except OSError:
        return False


def wait_until_reachable(url: str, process: subprocess.Popen[bytes], *, name: str, log_path: Path) -> None:
    """Poll `url` until it responds. Raise `ShotcallerError` if `process` exits or `START_TIMEOUT_SECONDS` pass.

    Args:
        url: The server's health endpoint.
        process: The server's process.
        name: The server's name in the error message.
        log_path: The server's log, whose last error line the message quotes.
    """
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not is_url_reachable(url):
        if process.poll() is not None or time.monotonic() > deadline:
            lines = log_path.read_text(errors="replace").strip().splitlines() or ["no output"]
            cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
            raise ShotcallerError(f"{name} did not start: {cause.strip()[:300]}\nIts log is {log_path}.")
        time.sleep(0.1)


def _terminate_on_parent_exit(parent_pipe_fd: int) -> None:
    """Terminate this process tree at end of file on `parent_pipe_fd`, whose write end only the parent holds."""
    os.read(parent_pipe_fd, 1)
    _terminate_tree(os.getpid())


if __name__ == "__main__":
    # A shell's `&` sets SIGINT to be ignored, and Prefect's worker shuts down by sending itself SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_terminate_on_parent_exit, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.argv = sys.argv[1:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
