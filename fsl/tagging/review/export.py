"""Reviewed candidates as annotation tables, which `teach --spans` and `score` read."""

from collections.abc import Mapping, Sequence

import pandas as pd

from fsl.files.annotation_record import Annotation
from fsl.files.csv_export import format_spreadsheet_csv
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.recordings import Recording
from fsl.tagging.review.records import Verdict


def list_annotations(model: TaughtModel, recordings: Mapping[str, Recording], verdict: Verdict) -> list[Annotation]:
    """Return every class's candidates in `recordings` that have `verdict`, with absolute paths and the class's band."""
    bands = {label: taught.band_hertz for label, taught in model.classes.items()}
    candidates = [record.candidate for record in model.review_records if record.verdict == verdict]
    annotations = [
        Annotation(recordings[item.recording_id].path.absolute(), item.start, item.end, item.label, *bands[item.label])
        for item in candidates
        if item.recording_id in recordings
    ]
    return sorted(annotations, key=lambda annotation: (annotation.path, annotation.start, annotation.label))


def format_annotation_csv(annotations: Sequence[Annotation]) -> bytes:
    """Return a CSV with the columns path, start, end and label."""
    rows = [(str(annotation.path), annotation.start, annotation.end, annotation.label) for annotation in annotations]
    return format_spreadsheet_csv(pd.DataFrame(rows, columns=["path", "start", "end", "label"]))
