"""`shotcaller review`."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flows.console import ProgressDisplay, print_stderr
from flows.service.addresses import LOOPBACK
from shotcaller.cli.dashboard import serve_until_interrupted, start_page_server
from shotcaller.cli.options import ChannelOption, DeviceOption, HomeOption, ModelArgument, parse_path

if TYPE_CHECKING:
    from dashboard.review.settings import ReviewSettings

DEFAULT_REVIEW_PORT = 8502


def review_command(
    model_path: ModelArgument,
    files: Annotated[
        list[Path],
        typer.Argument(
            parser=parse_path, metavar="FILE|DIR...", help="Recordings, or directories to search recursively."
        ),
    ],
    *,
    port: Annotated[int, typer.Option(metavar="P", help="The page's port.")] = DEFAULT_REVIEW_PORT,
    channel: ChannelOption = None,
    device: DeviceOption = "auto",
    home: HomeOption,
) -> None:
    """Listen to a model's candidates in a browser, and teach it your labels."""
    from dashboard.review.settings import ReviewSettings
    from flows.service.subprocesses import find_free_port
    from fsl.core.devices import resolve_devices
    from fsl.files.discovery import list_audio_files

    # Embedding can take minutes, so a port that is in use is reported first.
    find_free_port(port)
    settings = ReviewSettings(model_path, list_audio_files(files), home, channel, resolve_devices(device)[0])
    _fill_cache(settings)
    serve_until_interrupted("Review", lambda token: start_review_server(settings, port, token=token))


@contextlib.contextmanager
def start_review_server(
    settings: ReviewSettings, port: int, *, token: str | None = None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """As `start_dashboard_server`, for the review page."""
    from dashboard.review.settings import SETTINGS_VARIABLE

    with tempfile.NamedTemporaryFile("w", prefix="shotcaller-review-", suffix=".json") as file:
        print(json.dumps(asdict(settings), default=str), file=file, flush=True)
        environment = {SETTINGS_VARIABLE: file.name}
        with start_page_server(
            "dashboard.review.server", "The review page", environment, port, LOOPBACK, token
        ) as server:
            yield server


def _fill_cache(settings: ReviewSettings) -> None:
    """Decode and embed in this process, which can show progress and errors in the terminal."""
    start_time = time.monotonic()

    def report_progress(step: str, done: int, total: int) -> None:
        nonlocal start_time
        if not done:
            start_time = time.monotonic()
        display(step, done, total, time.monotonic() - start_time, "")

    with contextlib.closing(ProgressDisplay()) as display:
        session = settings.open_session(report_progress)
    for notice in session.notices:
        print_stderr(notice)
