import numpy as np
import pandas as pd
import pytest

from fsl.errors import ShotcallerError
from fsl.evaluation.detection_scores import score_events

DURATIONS = {"a": 900.0, "b": 900.0, "c": 900.0, "empty": 900.0}
ANNOTATIONS = [("a", "owl", 0, 1), ("a", "owl", 5, 6), ("b", "owl", 0, 1)]
DETECTIONS = [("a", "owl", 0, 1, 0.9), ("c", "owl", 0, 1, 0.8), ("a", "owl", 0.1, 1, 0.5), ("b", "owl", 0, 1, 0.2)]


def score_rows(annotations=ANNOTATIONS, detections=DETECTIONS, **options):
    columns = ["file", "label", "start", "end"]
    tables = pd.DataFrame(annotations, columns=columns), pd.DataFrame(detections, columns=[*columns, "score"])
    return score_events(*tables, DURATIONS, **options).set_index("label")


def assert_scores(row, **expected):
    assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_scores_equal_worked_example():
    assert_scores(
        score_rows().loc["owl"],
        precision=1 / 3,
        recall=1 / 3,
        event_f_measure=1 / 3,
        file_f_measure=1 / 2,
        average_precision=(1 + 2 / 4) / 3,
        false_alarms_per_hour=2,
        best_threshold=0.2,
        best_event_f_measure=4 / 7,
        hit_count=1,
        false_alarm_count=2,
        miss_count=2,
    )


def test_support_files_are_excluded_for_their_class_only():
    scores = score_rows([*ANNOTATIONS, ("a", "wren", 0, 1)], support_files={"owl": ["a", "untagged"]})
    assert_scores(scores.loc["owl"], annotation_count=1, detection_count=1, false_alarms_per_hour=4 / 3)
    assert_scores(scores.loc["wren"], annotation_count=1, hit_count=0, scored_seconds=3600)


def test_class_without_detections_scores_zero():
    row = score_rows(detections=[]).loc["owl"]
    assert_scores(row, precision=0, recall=0, event_f_measure=0, average_precision=0, best_threshold=np.nan)


def test_class_without_annotations_counts_only_false_alarms():
    row = score_rows(annotations=[]).loc["owl"]
    assert_scores(row, false_alarms_per_hour=3, recall=np.nan, event_f_measure=np.nan, file_f_measure=np.nan)


def test_class_with_only_support_files_has_no_false_alarm_rate():
    assert_scores(score_rows(support_files={"owl": DURATIONS}).loc["owl"], false_alarms_per_hour=np.nan)


def test_empty_tables_return_all_columns():
    assert score_rows([], []).columns.tolist() == score_rows().columns.tolist()


def test_threshold_sweep_equals_separate_scoring_at_each_threshold():
    rng = np.random.default_rng(0)

    def make_rows(count):
        starts = rng.uniform(0, 15, count)
        return [(rng.choice(["a", "b"]), "owl", start, start + rng.uniform(0.5, 2)) for start in starts]

    for _ in range(5):
        annotations, detections = make_rows(20), [(*row, rng.integers(1, 7) / 7) for row in make_rows(40)]
        thresholds = sorted({row[-1] for row in detections}, reverse=True)
        curve = pd.concat(
            score_rows(annotations, [row for row in detections if row[-1] >= threshold], threshold=0)
            for threshold in thresholds
        )
        assert_scores(
            score_rows(annotations, detections).loc["owl"],
            average_precision=np.diff(curve.recall, prepend=0) @ curve.precision,
            best_threshold=thresholds[curve.event_f_measure.argmax()],
            best_event_f_measure=curve.event_f_measure.max(),
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_iou": 30}, "min_iou=30"),
        ({"threshold": np.nan}, "threshold=nan"),
        ({"annotations": [("a", "owl", 2, 1)]}, "start <= end"),
        ({"annotations": [("a", None, 0, 1)]}, "a label"),
        ({"detections": [("a", "owl", 0, 1, np.nan)]}, "'score': nan"),
        ({"detections": [("other", "owl", 0, 1, 0.5)]}, "No duration for other"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    with pytest.raises(ShotcallerError, match=message):
        score_rows(**options)
