"""Progress messages of long computations, passed through a file so that another process can display them."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

MIN_WRITE_INTERVAL_SECONDS = 1.0


@dataclass
class _ProgressFile:
    path: Path
    last_write_time: float


_progress_file: ContextVar[_ProgressFile | None] = ContextVar("progress_file", default=None)


@contextlib.contextmanager
def redirect_progress(path: Path) -> Iterator[None]:
    """Write the messages that this thread passes to `report_progress` during the block to `path`."""
    token = _progress_file.set(_ProgressFile(path, time.monotonic()))
    try:
        yield
    finally:
        _progress_file.reset(token)


def report_progress(message: str) -> None:
    """Overwrite the progress file with `message`, at most once a second. A no-op outside `redirect_progress`."""
    progress_file = _progress_file.get()
    if progress_file and time.monotonic() - progress_file.last_write_time > MIN_WRITE_INTERVAL_SECONDS:
        progress_file.path.parent.mkdir(parents=True, exist_ok=True)
        progress_file.path.write_text(message)
        progress_file.last_write_time = time.monotonic()


def format_duration(seconds: float) -> str:
    """Format `seconds` as M:SS, or as H:MM:SS from one hour."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


def format_byte_count(byte_count: float) -> str:
    """Format `byte_count` in decimal megabytes, or in gigabytes from 1 GB."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
