"""Messages and progress on standard error. Rich is imported on first use, because `--help` imports this module."""

import atexit
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from fsl.core.progress import format_duration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

LOG_INTERVAL_SECONDS = 20
# Rich needs a finite width. No row of a table reaches this one.
UNLIMITED_WIDTH = 1_000_000


def escape_control_characters(text: str) -> str:
    """Escape each non-printable character of `text` except newline, so that a terminal can't interpret it."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1] for character in text
    )


def print_stderr(message: str) -> None:
    """Print `message` to standard error with its control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def create_console(stream: TextIO) -> Console:
    """Return a Rich console that parses no markup. Unless `stream` is a terminal, it has no styles or width limit."""
    from rich.console import Console

    is_terminal = stream.isatty()
    return Console(
        file=stream,
        force_terminal=is_terminal,
        force_jupyter=False,
        width=None if is_terminal else UNLIMITED_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )


class ProgressDisplay:
    """Reports progress: a bar per running stage on a terminal, and otherwise a line every `LOG_INTERVAL_SECONDS`.

    Args:
        log: Receives the periodic lines and each stage's final line, on a terminal too.
    """

    def __init__(self, log: Callable[[str], object] = lambda line: None) -> None:
        self._log = log
        self._last_log_time = time.monotonic()
        self._bars = _ProgressBars() if sys.stderr.isatty() else None

    def __call__(self, stage: str, done: int, total: int, seconds: float, note: str) -> None:
        """Report that `stage` has finished `done` of `total` jobs in `seconds`. `note` describes a running job."""
        status = f"{done:>4}/{total:<4} {format_duration(seconds):>7}"
        if 0 < done < total:
            status += f"  about {format_duration(seconds / done * (total - done))} left"
        elif note:
            status += f"  {note}"
        line = f"{stage:<20} {status}"
        is_finished = done == total
        is_log_due = is_finished or time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS
        if self._bars:
            self._bars.update_stage(stage, done, total, status)
        if is_log_due:
            self._last_log_time = time.monotonic()
            self._log(line)
        if is_finished or (is_log_due and not self._bars):
            print_stderr(line)

    def close(self) -> None:
        """Remove the bars of unfinished stages, and restore the terminal's cursor."""
        if self._bars:
            self._bars.stop_display()


class _ProgressBars:
    """A Rich live display, which is active only while at least one stage is unfinished."""

    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TextColumn

        self._progress: Progress = Progress(
            TextColumn("{task.description:<20}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[status]}", markup=False),
            console=create_console(sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task_ids: dict[str, TaskID] = {}

    def update_stage(self, stage: str, done: int, total: int, status: str) -> None:
        if done == total:
            self._remove_stage(stage)
            return
        if not self._task_ids:
            self._progress.start()
            # The display hides the cursor, and an exception can leave a stage unfinished.
            atexit.register(self.stop_display)
        if stage not in self._task_ids:
            self._task_ids[stage] = self._progress.add_task(escape_control_characters(stage), status="")
        self._progress.update(
            self._task_ids[stage], completed=done, total=total, status=escape_control_characters(status), refresh=True
        )

    def stop_display(self) -> None:
        for stage in list(self._task_ids):
            self._remove_stage(stage)

    def _remove_stage(self, stage: str) -> None:
        if stage not in self._task_ids:
            return
        self._progress.remove_task(self._task_ids.pop(stage))
        if not self._task_ids:
            self._progress.stop()
            atexit.unregister(self.stop_display)
