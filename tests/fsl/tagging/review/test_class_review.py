from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fsl.tagging.fitting import TaughtClass
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.class_review import ClassReview, Order
from fsl.tagging.review.counts import STATUSES, count_by_file, count_by_time
from fsl.tagging.review.recordings import Recording
from fsl.tagging.review.records import Candidate, ReviewRecord, Verdict


def make_recordings(*names):
    return {name: Recording(Path("site", name), name, 100, 10_000, Path()) for name in names}


def make_review(rows, verdicts=(), threshold=0.5):
    """`rows` are a recording, start and score. `verdicts` have a verdict too. Every interval lasts 1 s."""
    model, examples = TaughtModel(thresholds={"owl": threshold}), []
    for recording_id, start, score, verdict in verdicts:
        candidate = Candidate("owl", recording_id, start, start + 1, score)
        model.review_records.append(ReviewRecord(candidate, Verdict(verdict), None if verdict == "unsure" else "id"))
        if verdict != "unsure":
            examples.append(SimpleNamespace(**vars(candidate), id="id", is_negative=verdict == "false"))
    model.classes["owl"] = TaughtClass(None, examples)
    table = pd.DataFrame(
        [(recording_id, start, start + 1, score) for recording_id, start, score in rows],
        columns=["recording_id", "start", "end", "score"],
    )
    return ClassReview(model, "owl", table, make_recordings("a", "b"))


@pytest.mark.parametrize(
    ("order", "threshold", "expected"),
    [
        (Order.INFORMATIVE, 0.5, [0.55, 0.4, 0.9]),
        (Order.INFORMATIVE, 0.85, [0.9, 0.55, 0.4]),
        (Order.SCORE, 0.5, [0.9, 0.55, 0.4]),
        (Order.RANDOM, 0.85, [0.9]),
    ],
)
def test_queue_order(order, threshold, expected):
    review = make_review([("a", 0, 0.4), ("a", 20, 0.9), ("a", 40, 0.55)], threshold=threshold)
    assert [candidate.score for candidate in review.list_queue(order)] == expected


def test_informative_order_prefers_unlabelled_audio():
    review = make_review([("a", 2, 0.5), ("a", 50, 0.5), ("b", 2, 0.5)], [("a", 0, 0.5, "true")])
    assert [(item.recording_id, item.start) for item in review.list_queue()] == [("b", 2), ("a", 50), ("a", 2)]


@pytest.mark.parametrize("verdict", list(Verdict))
def test_shifted_candidate_stays_labelled(verdict):
    review = make_review([("a", 10.3, 0.5), ("a", 10.9, 0.5), ("b", 10, 0.5)], [("a", 10, 0.5, verdict)])
    assert review.unlabelled.start.tolist() == [10.9, 10]


def test_precision_counts_decided_detections_alone():
    outcomes = [(0.9, "true"), (0.5, "true"), (0.7, "true"), (0.6, "false"), (0.8, "unsure"), (0.4, "false")]
    verdicts = [("a", 2 * index, *outcome) for index, outcome in enumerate(outcomes)]
    precision = make_review([], [*verdicts, ("other", 0, 0.9, "false")]).compute_precision()
    assert (precision.value, precision.labelled_count) == (0.75, 4)
    assert precision.interval == pytest.approx((0.301, 0.954), abs=1e-3)


def test_precision_is_undefined_without_labels():
    assert make_review([("a", 0, 0.9)]).compute_precision() is None


def test_detections_follow_verdicts():
    rows = [("a", 0, 0.9), ("a", 10, 0.9), ("a", 20, 0.9), ("a", 30, 0.2)]
    detections = make_review(rows, [("a", 0, 0.9, "false"), ("a", 10, 0.9, "unsure"), ("b", 5, 0.1, "true")])
    statuses = detections.list_detections().set_index("start").status.to_dict()
    assert statuses == {5: "confirmed", 10: "unsure", 20: "unreviewed"}


@pytest.mark.parametrize("names", [("a", "b"), ("20240501_053000.wav", "S4A_20260502_060000.wav"), ("a",)])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_counts_include_every_detection(names, count):
    rng, recordings = np.random.default_rng(count), make_recordings(*names)
    detections = pd.DataFrame(
        {
            "recording_id": rng.choice(names, count),
            "start": rng.uniform(0, 100, count),
            "status": rng.choice(STATUSES, count),
        }
    )
    for table in (count_by_time(detections, recordings), count_by_file(detections, recordings)):
        assert table[STATUSES].sum().tolist() == [(detections.status == status).sum() for status in STATUSES]
        assert len(table) <= 62


@pytest.mark.parametrize(
    ("name", "expected"),
    [("20240501_063000.WAV", pd.Timestamp("2024-05-01 06:30:07Z")), ("20241341_063000.WAV", 107)],
)
def test_time_axis_uses_valid_timestamps(name, expected):
    detections = pd.DataFrame({"recording_id": [name], "start": [7.0], "status": ["confirmed"]})
    (row,) = count_by_time(detections, make_recordings("20240501_053000.WAV", name)).query("confirmed > 0").itertuples()
    assert row.start <= expected < row.end
