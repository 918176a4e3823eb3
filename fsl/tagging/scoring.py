"""Scoring a table of detections against annotations, with the files' durations and the model's support files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.evaluation.detection_scores import score_events
from fsl.files.annotation_record import Annotation
from fsl.files.hashing import hash_file

MEAN_COLUMNS = [
    "precision",
    "recall",
    "file_f_measure",
    "event_f_measure",
    "average_precision",
    "false_alarms_per_hour",
]


def score_recordings(
    annotations: Sequence[Annotation],
    detections: pd.DataFrame,
    tagged_paths: Sequence[Path],
    *,
    recording_ids: Mapping[str, Collection[str]] | None = None,
    min_iou: float = 0.3,
    threshold: float = 0.5,
    class_thresholds: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return a row of `fsl.evaluation.detection_scores.ClassScores` for each class.

    Args:
        annotations: The ground truth.
        detections: The columns file, label, start, end and score.
        tagged_paths: The recordings to score. If empty, those that either table names, and the false alarm
            rate is NaN, since recordings with no row are unknown.
        recording_ids: For each of a model's classes, prefixes of the SHA-256 of the files that it was taught from.
            Those files are not scored for it, and annotations of other classes are ignored.
        min_iou: The intersection over union at which events match. 0 means any overlap.
        threshold: The lowest score that counts as a detection.
        class_thresholds: By label, the values that replace `threshold`.
    """
    rows = [(str(annotation.path), annotation.label, annotation.start, annotation.end) for annotation in annotations]
    truth, detections = (
        _resolve_files(table) for table in (pd.DataFrame(rows, columns=["file", "label", "start", "end"]), detections)
    )
    if tagged_paths:
        durations = {str(path.resolve()): _measure_seconds(path) for path in tagged_paths}
    else:
        durations = dict.fromkeys({*truth.file, *detections.file}, 0.0)
    _check_files(truth, detections, durations.keys())
    truth, detections = truth[truth.file.isin(durations)], detections[detections.file.isin(durations)]
    support_files = {}
    if recording_ids is not None:
        truth = truth[truth.label.isin({*recording_ids, *detections.label})]
        checksums = {file: hash_file(Path(file)) for file in durations if Path(file).is_file()}
        support_files = {
            label: [file for file, checksum in checksums.items() if checksum.startswith(tuple(ids))]
            for label, ids in recording_ids.items()
        }
    scores = score_events(
        truth,
        detections,
        durations,
        support_files=support_files,
        min_iou=min_iou,
        threshold=threshold,
        class_thresholds=class_thresholds or {},
    )
    return scores if tagged_paths else scores.assign(false_alarms_per_hour=np.nan)


def compute_class_means(scores: pd.DataFrame) -> dict[str, float]:
    """Return `MEAN_COLUMNS` averaged over the classes that have annotations."""
    return {column: float(scores.loc[scores.annotation_count > 0, column].mean()) for column in MEAN_COLUMNS}


def _resolve_files(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(file=table.file.map({file: str(Path(file).resolve()) for file in table.file.unique()}))


def _check_files(truth: pd.DataFrame, detections: pd.DataFrame, scored_files: Collection[str]) -> None:
    """Paths that don't match would otherwise score as misses and false alarms."""
    annotated_files = set(truth.file)
    if len(truth) and annotated_files.isdisjoint(scored_files):
        raise ShotcallerError(
            "No annotation is of a tagged file. The annotations name "
            f"{format_truncated_list(sorted(annotated_files), limit=3)}."
        )
    missing_files = sorted(file for file in set(detections.file) - annotated_files if not Path(file).exists())
    if missing_files:
        raise ShotcallerError(
            f"The detections name files that don't exist: {format_truncated_list(missing_files, limit=3)}. "
            "Run score from the directory in which tag ran."
        )
    unannotated_names = {Path(file).name for file in set(detections.file) - annotated_files}
    if absent_files := sorted(
        file for file in annotated_files if Path(file).name in unannotated_names and not Path(file).exists()
    ):
        raise ShotcallerError(
            f"The annotations name {absent_files[0]}, which does not exist. Correct its path, or pass the tagged files."
        )


def _measure_seconds(path: Path) -> float:
    try:
        reader = AudioReader(path)
        # A header can be absent or wrong, so the audio is decoded.
        return sum(map(len, reader.read_blocks())) / reader.sample_rate
    except BadAudioError as error:
        raise ShotcallerError(f"{path} can't be scored: {error}. Leave it out of the tagged files.") from None
