"""Measure how much reviewing improves a class, with a data set's annotations in place of a listener.

Each class is taught from its first five annotations. Candidates are labelled in every other file, and the class is
scored on the remaining files. A candidate is true if at least half of it, or of an annotation, lies in the other.
The ratio is the event F after reviewing in the first of `--orders`, over the event F before.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.field_recordings import AnnotatedData
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.class_review import MIN_OVERLAP_FRACTION, ClassReview, Order
from fsl.tagging.review.labelling import add_verdict
from fsl.tagging.review.ranking import Ranker
from fsl.tagging.review.recordings import RecordingCache
from fsl.tagging.review.records import Candidate, Verdict
from fsl.tagging.teach import teach_annotations

METRICS = ["file_f_measure", "event_f_measure", "average_precision"]
ORDERS = {order.name.lower(): order for order in Order}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a directory with audio/ and events.csv")
    parser.add_argument("--split", default="test", choices=["development", "test"])
    parser.add_argument("--orders", nargs="+", default=list(ORDERS), choices=list(ORDERS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--round-size", type=int, default=10, help="labels between updates of the ranking")


def run_benchmark(options: Namespace) -> dict[str, object]:
    data = AnnotatedData(options.data)
    with tempfile.TemporaryDirectory() as directory:
        cache = RecordingCache(data.paths, Path(directory), None, lambda step, done, total: None)
        rows = [row for label in data.list_labels(options.split) for row in review_class(data, cache, label, options)]
    means = pd.DataFrame(rows).groupby("order", sort=False)[METRICS].mean()
    ratio = means.event_f_measure[options.orders[0]] / means.event_f_measure["before"]
    return {"class_count": len(rows) // len(means), **means.round(3).to_dict("index"), "ratio": ratio}


def review_class(
    data: AnnotatedData, cache: RecordingCache, label: str, options: Namespace
) -> Iterator[dict[str, object]]:
    """Yield the class's scores before any review, and after a review in each order."""
    initial_model, ranker, support = TaughtModel(), Ranker(cache), data.take_first_annotations(label)
    teach_annotations(initial_model, support)
    files = {recording_id: str(recording.path) for recording_id, recording in cache.recordings.items()}
    reviewed_ids, scored_files = list(files)[::2], list(files.values())[1::2]

    def score_candidates(table: pd.DataFrame) -> dict[str, object]:
        detections = table.assign(file=table.recording_id.map(files), label=label)
        return dict(data.score_detections(detections, {label: support}, files=scored_files)[METRICS].mean())

    initial_table = ranker.find_candidates(initial_model)[label]
    yield {"order": "before", **score_candidates(initial_table)}
    for name in options.orders:
        model, table = initial_model.copy(), initial_table
        for _ in range(options.rounds):
            pool = table[table.recording_id.isin(reviewed_ids)]
            for _ in range(options.round_size):
                for candidate in ClassReview(model, label, pool, cache.recordings).list_queue(ORDERS[name], limit=1):
                    verdict = find_verdict(data.truth, files[candidate.recording_id], candidate)
                    add_verdict(model, cache.recordings[candidate.recording_id], candidate, verdict)
            table = ranker.find_candidates(model)[label]
        yield {"order": name, **score_candidates(table)}


def find_verdict(truth: pd.DataFrame, file: str, candidate: Candidate) -> Verdict:
    events = truth[(truth.file == file) & (truth.label == candidate.label)]
    overlaps = np.minimum(events.end, candidate.end) - np.maximum(events.start, candidate.start)
    shorter = np.minimum(events.end - events.start, candidate.end - candidate.start)
    return Verdict.TRUE if (overlaps >= MIN_OVERLAP_FRACTION * shorter).any() else Verdict.FALSE
