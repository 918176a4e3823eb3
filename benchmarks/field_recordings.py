"""The accuracy protocols on annotated recordings. Each data directory has `audio/` and `events.csv`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import soundfile

from fsl.core.seeding import create_generator
from fsl.evaluation.detection_scores import score_events
from fsl.files.annotation_record import Annotation
from fsl.files.annotations import read_annotations
from fsl.files.discovery import list_audio_files

MIN_ANNOTATED_FILES, SUPPORT_FILE_COUNT = 10, 5

# By label.
type Support = Mapping[str, Sequence[Annotation]]


@dataclass(frozen=True)
class AnnotatedData:
    directory: Path

    @cached_property
    def paths(self) -> list[Path]:
        return list_audio_files([self.directory / "audio"])

    @cached_property
    def annotations(self) -> list[Annotation]:
        return read_annotations(self.directory / "events.csv", self.paths)

    @cached_property
    def truth(self) -> pd.DataFrame:
        rows = [(str(event.path), event.label, event.start, event.end) for event in self.annotations]
        return pd.DataFrame(rows, columns=["file", "label", "start", "end"])

    @cached_property
    def durations(self) -> dict[str, float]:
        return {str(path): soundfile.info(path).duration for path in self.paths}

    def list_labels(self, split: str) -> list[str]:
        """Of the classes in at least ten files, every third in alphabetical order is for `development`."""
        file_counts = self.truth.groupby("label").file.nunique()
        labels = sorted(file_counts.index[file_counts >= MIN_ANNOTATED_FILES])
        return [label for index, label in enumerate(labels) if (index % 3 == 0) == (split == "development")]

    def draw_support(self, label: str, draw: int) -> list[Annotation]:
        """Return the class's annotations in five files drawn at random."""
        files = sorted(set(self.truth.file[self.truth.label == label]))
        selected = set(create_generator(draw, label).permutation(files)[:SUPPORT_FILE_COUNT])
        return [event for event in self.annotations if event.label == label and str(event.path) in selected]

    def take_first_annotations(self, label: str, count: int = 5) -> list[Annotation]:
        events = [event for event in self.annotations if event.label == label]
        return sorted(events, key=lambda event: (event.path, event.start))[:count]

    def score_detections(
        self, detections: pd.DataFrame, support: Support, threshold: float = 0.5, files: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Score the classes of `support` on `files`, by default all, without each class's support files."""
        durations = {file: self.durations[file] for file in files or self.durations}
        truth, detections = (
            table[table.label.isin(list(support)) & table.file.isin(durations)] for table in (self.truth, detections)
        )
        support_files = {label: {str(event.path) for event in events} for label, events in support.items()}
        return score_events(truth, detections, durations, support_files=support_files, threshold=threshold)
