"""The outputs of `shotcaller tag`: standard output, a CSV, label files and progress."""

import json
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from flows.console import ProgressDisplay, print_stderr
from fsl.core.progress import format_duration
from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation
from fsl.files.audacity_labels import format_audacity_labels
from fsl.files.csv_export import format_csv
from fsl.files.outputs import check_outputs, write_output
from fsl.files.raven_tables import format_raven_table
from shotcaller.cli.output import print_lines, print_table
from shotcaller.tagging import build_event_table

if TYPE_CHECKING:
    from fsl.tagging.tag import FileResult

# Not NAME.txt, which is what Audacity calls the user's own labels.
AUDACITY_SUFFIX, RAVEN_SUFFIX = ".tags.txt", ".tags.selections.txt"
PROGRESS_DELAY_SECONDS = 2.0
PROGRESS_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class OutputPaths:
    csv: Path | None
    audacity_directory: Path | None
    raven_directory: Path | None


class EventWriter:
    """Writes the results for `paths`. Construction checks every output file, before any work."""

    def __init__(self, paths: Sequence[Path], outputs: OutputPaths, *, as_json: bool, overwrite: bool) -> None:
        if outputs.csv and outputs.csv.suffix.lower() != ".csv":
            raise ShotcallerError(f"--csv takes a .csv file, not {outputs.csv}.")
        self._outputs, self._as_json, self._overwrite = outputs, as_json, overwrite
        self._names = _assign_output_names(paths)
        self._results: list[FileResult] = []
        self.has_errors = False
        directories = ((outputs.audacity_directory, AUDACITY_SUFFIX), (outputs.raven_directory, RAVEN_SUFFIX))
        label_paths = [
            directory / f"{name}{suffix}"
            for directory, suffix in directories
            if directory
            for name in self._names.values()
        ]
        check_outputs([*filter(None, [outputs.csv]), *label_paths], overwrite=overwrite)

    def write_result(self, result: FileResult, bands: Mapping[str, tuple[float, float]]) -> None:
        """Write one recording's events. `bands` has each class's frequency range in Hz."""
        for notice in result.notices:
            print_stderr(notice)
        if result.error:
            print_stderr(f"error: {result.path} can't be used: {result.error}.")
            self.has_errors = True
            return
        self._results.append(result)
        name = self._names[result.path]
        if directory := self._outputs.audacity_directory:
            labels = [Annotation(result.path, event.start, event.end, event.label) for event in result.events]
            write_output(
                directory / f"{name}{AUDACITY_SUFFIX}",
                format_audacity_labels(labels).encode(),
                overwrite=self._overwrite,
            )
        if directory := self._outputs.raven_directory:
            selections = [
                Annotation(
                    result.path.absolute(), event.start, event.end, event.label, *bands.get(event.label, (None, None))
                )
                for event in result.events
            ]
            table = format_raven_table(
                selections, [event.score for event in result.events], nyquist_hertz=result.sample_rate / 2
            )
            write_output(directory / f"{name}{RAVEN_SUFFIX}", table.encode(), overwrite=self._overwrite)
        if self._as_json:
            self._print_json_lines(result)

    def write_tables(self) -> None:
        """Write the CSV and then print the table, so that a closed pipe loses no file."""
        table = build_event_table(self._results)
        if self._outputs.csv:
            write_output(self._outputs.csv, format_csv(table), overwrite=self._overwrite)
        if self._as_json:
            return
        if len(table):
            print_table(table.round({"start": 3, "end": 3, "score": 2}))
        else:
            print_lines("No events.")

    def _print_json_lines(self, result: FileResult) -> None:
        lines = [json.dumps({"file": str(result.path), **asdict(event)}) + "\n" for event in result.events]
        try:
            print("".join(lines), end="", flush=True)
        except BrokenPipeError:
            if not any(vars(self._outputs).values()):
                raise
            # The reader has left, but the files are still expected.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _assign_output_names(paths: Sequence[Path]) -> dict[Path, Path]:
    """Return each file's name, or where names repeat, its path below the directory that holds them all."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return {path: Path(path.name) for path in paths}
    absolute_paths = {path: path.parent.resolve() / path.name for path in paths}
    root = os.path.commonpath([path.parent for path in absolute_paths.values()])
    return {path: absolute_path.relative_to(root) for path, absolute_path in absolute_paths.items()}


class TaggingProgress:
    """A context manager that shows files and audio done, once tagging has taken a few seconds."""

    def __init__(self, file_count: int) -> None:
        self._file_count, self._finished_count, self._audio_seconds = file_count, 0, 0.0
        self._lines, self._lock = ProgressDisplay(), threading.Lock()
        self._start_time = time.monotonic()
        self._next_update_time = self._start_time + PROGRESS_DELAY_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._next_update_time = float("inf")
            self._lines.close()

    def add_file(self) -> None:
        self._finished_count += 1

    def add_seconds(self, seconds: float) -> None:
        """Count `seconds` of audio. Any thread may call this."""
        with self._lock:
            self._audio_seconds += seconds
            if (now := time.monotonic()) >= self._next_update_time:
                self._next_update_time = now + PROGRESS_INTERVAL_SECONDS
                note = f"{format_duration(self._audio_seconds)} of audio"
                self._lines("tag", self._finished_count, self._file_count, now - self._start_time, note)
