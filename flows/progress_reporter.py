"""Reporting the progress of a flow run's stages to the console, and to Prefect's logs and artifacts."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from flows.console import ProgressDisplay
from fsl.files.markup import escape_markdown

UPDATE_INTERVAL_SECONDS = 5
BAR_WIDTH = 10


class ProgressReporter:
    """A `ProgressCallback` that prints progress, passes it to `log`, and updates a Prefect artifact for each stage."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._console = ProgressDisplay(log)
        self._artifact_ids: dict[str, UUID] = {}
        self._prefix = ""
        self._last_update_time = time.monotonic()

    def __call__(self, stage_name: str, finished_count: int, total_count: int, seconds: float, message: str) -> None:
        self._console(stage_name, finished_count, total_count, seconds, message)
        if finished_count == total_count or time.monotonic() - self._last_update_time > UPDATE_INTERVAL_SECONDS:
            self._publish_progress(self._prefix + stage_name, finished_count, total_count)
            self._last_update_time = time.monotonic()

    @contextlib.contextmanager
    def report_experiment(self, label: str) -> Iterator[None]:
        """Prefix the block's artifacts with `label`, if it is not empty, and then clear the terminal's bars."""
        self._prefix = f"{label}: " if label else ""
        with contextlib.closing(self._console):
            yield

    def _publish_progress(self, title: str, finished_count: int, total_count: int) -> None:
        # A flow run's page shows an artifact's description, but draws Prefect's own bar only after a click.
        bar = ("█" * (BAR_WIDTH * finished_count // total_count)).ljust(BAR_WIDTH, "░")
        description = f"{escape_markdown(title)}\n\n{bar} {finished_count}/{total_count}"
        percent = 100 * finished_count / total_count
        if title in self._artifact_ids:
            update_progress_artifact(self._artifact_ids[title], percent, description)
        else:
            self._artifact_ids[title] = cast("UUID", create_progress_artifact(percent, description=description))
