"""Event-level and file-level scores of detections against annotations, by class."""

import math
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass, fields
from types import MappingProxyType

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.evaluation.event_matching import UNMATCHED, match_events

SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class ClassScores:
    """One row of `score_events`. Values are at its `threshold`, except `average_precision` and `best_*`."""

    label: str
    precision: float  # of events; 0 with no detections
    recall: float
    file_f_measure: float
    event_f_measure: float
    average_precision: float  # not interpolated; detections with equal scores count together
    false_alarms_per_hour: float  # NaN with no scored audio
    best_threshold: float  # the highest score that maximizes event F; NaN if no detection matches
    best_event_f_measure: float
    annotation_count: int
    detection_count: int
    hit_count: int
    false_alarm_count: int
    miss_count: int
    annotated_file_count: int
    detected_file_count: int
    hit_file_count: int  # files that are both annotated and detected
    scored_seconds: float


def score_events(
    annotations: pd.DataFrame,
    detections: pd.DataFrame,
    durations: Mapping[str, float],
    *,
    support_files: Mapping[str, Collection[str]] = MappingProxyType({}),
    min_iou: float = 0.3,
    threshold: float = 0.5,
    class_thresholds: Mapping[str, float] = MappingProxyType({}),
) -> pd.DataFrame:
    """Return the columns of `ClassScores`, with a row for each label in either table, sorted by label.

    `annotations` has the columns `file`, `label`, `start` and `end`, in seconds; `detections` also has `score`.
    `durations` maps every tagged file to its seconds, including files with no events.
    `support_files` maps a label to the files of its support examples, on which it is not scored.
    Events match one to one at an IoU of at least `min_iou`, where 0 means any overlap.
    A detection counts if its score is at least its label's value in `class_thresholds`, or else `threshold`.

    A class with no annotations has NaN for recall, average precision and each F-measure, so a column's `mean()`
    omits it. Its false alarms are still counted.
    """
    if not 0 <= min_iou <= 1:
        raise ShotcallerError(f"min_iou={min_iou} must be between 0 and 1.")
    if math.isnan(threshold):
        raise ShotcallerError(f"threshold={threshold} must be a number.")
    _validate_events(annotations, "annotations", ["start", "end"])
    _validate_events(detections, "detections", ["start", "end", "score"])
    rows = []
    for label in sorted({*annotations.label, *detections.label}):
        excluded_files = set(support_files.get(label, ()))
        class_annotations, class_detections = (
            events[(events.label == label) & ~events.file.isin(excluded_files)] for events in (annotations, detections)
        )
        if unknown_files := sorted({*class_annotations.file, *class_detections.file} - durations.keys()):
            raise ShotcallerError(
                f"No duration for {format_truncated_list(unknown_files)}. Pass every file that has events."
            )
        seconds = math.fsum(duration for file, duration in durations.items() if file not in excluded_files)
        min_score = class_thresholds.get(label, threshold)
        rows.append(astuple(_score_class(label, class_annotations, class_detections, seconds, min_iou, min_score)))
    return pd.DataFrame(rows, columns=[field.name for field in fields(ClassScores)])


def _validate_events(events: pd.DataFrame, name: str, numeric_columns: list[str]) -> None:
    columns = ["file", "label", *numeric_columns]
    if missing_columns := [column for column in columns if column not in events]:
        raise ShotcallerError(f"The {name} lack the columns {missing_columns}.")
    values = events[numeric_columns].to_numpy(np.float64)
    is_valid = np.isfinite(values).all(axis=1) & (values[:, 0] <= values[:, 1]) & events[columns].notna().all(axis=1)
    if not is_valid.all():
        row = events.loc[~is_valid, columns].head(1).to_dict("records")[0]
        raise ShotcallerError(
            f"The {name} need a file, a label, finite numbers and start <= end, but one row is {row}."
        )


def _score_class(
    label: str, annotations: pd.DataFrame, detections: pd.DataFrame, seconds: float, min_iou: float, threshold: float
) -> ClassScores:
    detections = detections.sort_values("score", ascending=False)
    scores = detections.score.to_numpy(np.float64)
    is_hit = _find_hits(annotations, detections, min_iou)
    annotation_count, detection_count = len(annotations), int((scores >= threshold).sum())
    hit_count = int(is_hit[:detection_count].sum())
    annotated_files, detected_files = set(annotations.file), set(detections.file.iloc[:detection_count])
    hit_file_count = len(annotated_files & detected_files)
    average_precision, best_threshold, best_f_measure = _sweep_thresholds(scores, is_hit, annotation_count)
    return ClassScores(
        label=label,
        precision=hit_count / max(detection_count, 1),
        recall=hit_count / annotation_count if annotation_count else math.nan,
        file_f_measure=_compute_f_measure(hit_file_count, len(annotated_files), len(detected_files)),
        event_f_measure=_compute_f_measure(hit_count, annotation_count, detection_count),
        average_precision=average_precision,
        false_alarms_per_hour=(detection_count - hit_count) * SECONDS_PER_HOUR / seconds if seconds else math.nan,
        best_threshold=best_threshold,
        best_event_f_measure=best_f_measure,
        annotation_count=annotation_count,
        detection_count=detection_count,
        hit_count=hit_count,
        false_alarm_count=detection_count - hit_count,
        miss_count=annotation_count - hit_count,
        annotated_file_count=len(annotated_files),
        detected_file_count=len(detected_files),
        hit_file_count=hit_file_count,
        scored_seconds=seconds,
    )


def _find_hits(annotations: pd.DataFrame, detections: pd.DataFrame, min_iou: float) -> NDArray[np.bool_]:
    """Return whether each detection is matched in its file. Earlier rows have priority."""
    annotation_times, detection_times = (
        events[["start", "end"]].to_numpy(np.float64) for events in (annotations, detections)
    )
    annotation_rows = annotations.groupby("file").indices
    is_hit = np.zeros(len(detections), np.bool_)
    for file, rows in detections.groupby("file").indices.items():
        if file in annotation_rows:
            matches = match_events(annotation_times[annotation_rows[file]], detection_times[rows], min_iou=min_iou)
            is_hit[rows] = matches != UNMATCHED
    return is_hit


def _sweep_thresholds(
    scores: NDArray[np.float64], is_hit: NDArray[np.bool_], annotation_count: int
) -> tuple[float, float, float]:
    """Return average precision, the best threshold and its event F, for `scores` in decreasing order."""
    if not annotation_count:
        return math.nan, math.nan, math.nan
    if not is_hit.any():
        return 0.0, math.nan, 0.0
    # A threshold can't separate equal scores, so only the last of them is an operating point.
    indices = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    hit_counts, detection_counts = np.cumsum(is_hit)[indices], indices + 1
    average_precision = np.diff(hit_counts, prepend=0) @ (hit_counts / detection_counts) / annotation_count
    f_measures = 2 * hit_counts / (annotation_count + detection_counts)
    return float(average_precision), float(scores[indices[f_measures.argmax()]]), float(f_measures.max())


def _compute_f_measure(hit_count: int, positive_count: int, detection_count: int) -> float:
    return 2 * hit_count / (positive_count + detection_count) if positive_count else math.nan
