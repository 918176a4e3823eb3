"""Detector errors: the confusion matrix, and the misclassified clips with the largest absolute logits."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fsl.evaluation.counts import Scorer, iterate_unscored_rows
from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE

MAX_ERRORS_PER_KIND = 5


class ConfusionAccumulator:
    """The multi-label confusion matrix of Wang et al. (ICASSP 2021), section 4.3.

    A correct label counts on the diagonal. A false label is divided evenly among the clip's true labels.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._targets = scorer.queries.targets.astype(np.float64)
        self._label_fractions = (self._targets / np.maximum(self._targets.sum(axis=1), 1)[:, None]).tocsr()
        class_count = len(scorer.queries.classes)
        # Both are indexed [predicted, true].
        self._counts = np.zeros((class_count, class_count))
        self._clip_counts = np.zeros((class_count, class_count))

    def add_detections(
        self, logits: NDArray[np.float32], class_indices: NDArray[np.int64], unscored: sparse.csr_array | None
    ) -> None:
        """Add the detections of several detectors. The parameters are those of the `Scorer`'s counting method."""
        hit_counts, false_alarm_rows = np.zeros(len(logits)), []
        for detector, unscored_rows in enumerate(iterate_unscored_rows(unscored, len(logits))):
            positive_rows = self._scorer.positives[class_indices[detector]]
            is_detected = logits[detector] > 0
            is_detected[unscored_rows] = False
            hit_counts[detector] = is_detected[positive_rows].sum()
            is_detected[positive_rows] = False
            false_alarm_rows.append(np.flatnonzero(is_detected))
        rows, offsets = np.concatenate(false_alarm_rows), np.cumsum([0, *map(len, false_alarm_rows)])
        false_alarms = sparse.csr_array((np.ones(len(rows), dtype=bool), rows, offsets), logits.shape)
        np.add.at(self._counts, class_indices, (false_alarms @ self._label_fractions).toarray())
        np.add.at(self._counts, (class_indices, class_indices), hit_counts)
        np.add.at(self._clip_counts, class_indices, self._targets.sum(axis=0))
        if unscored is not None:
            np.subtract.at(self._clip_counts, class_indices, (unscored @ self._targets).toarray())

    def build_table(self) -> pd.DataFrame:
        """Return a row for each non-zero matrix entry. `count / clips` is the paper's normalised value."""
        predicted_indices, true_indices = np.nonzero(self._counts)
        labels = pd.array(self._scorer.queries.classes, dtype="str")
        return pd.DataFrame(
            {
                "true_label": labels.take(true_indices),
                "predicted_label": labels.take(predicted_indices),
                "count": self._counts[predicted_indices, true_indices],
                "clips": self._clip_counts[predicted_indices, true_indices].astype(np.int64),
            }
        )


def find_worst_errors(
    scorer: Scorer, logits: NDArray[np.float32], class_indices: NDArray[np.int64], unscored: sparse.csr_array | None
) -> pd.DataFrame:
    """Return each detector's `MAX_ERRORS_PER_KIND` misses and false alarms with the largest absolute logits.

    The errors of one kind are distinct. No two share a soundscape, no two misses share a recording of the class,
    and no two false alarms share any recording.

    Args:
        scorer: Holds the queries and their labels.
        logits: Shape (detectors, queries).
        class_indices: Each detector's index into `scorer.queries.classes`.
        unscored: Shape (detectors, queries): true where a query is omitted for a detector. None omits nothing.
    """
    errors, contents = [], scorer.queries.contents
    soundscape_ids = scorer.queries.ids // CLIP_IDS_PER_SOUNDSCAPE
    content_rows = scorer.queries.find_rows(contents.clip_id.to_numpy())
    content_classes = pd.Index(scorer.queries.classes).get_indexer(contents.label)
    content_recordings = pd.factorize(contents.recording)[0]
    for detector, unscored_rows in enumerate(iterate_unscored_rows(unscored, len(logits))):
        detector_logits, class_index = logits[detector], class_indices[detector]
        label = scorer.queries.classes[class_index]
        is_positive = np.zeros(len(detector_logits), dtype=bool)
        is_positive[scorer.positives[class_index]] = True
        is_error = (detector_logits > 0) != is_positive
        is_error[unscored_rows] = False
        for kind, mask in (("miss", is_error & is_positive), ("false_alarm", is_error & ~is_positive)):
            is_cause = mask[content_rows] & ((content_classes == class_index) | (kind == "false_alarm"))
            magnitudes = np.where(mask, np.abs(detector_logits), -1)
            for row in _select_distinct_rows(
                magnitudes, soundscape_ids, content_rows[is_cause], content_recordings[is_cause]
            ):
                errors.append((detector, label, kind, scorer.queries.ids[row], float(detector_logits[row])))
    dtypes = {"detector": "int64", "label": "str", "error": "str", "clip_id": "int64", "logit": "float64"}
    return pd.DataFrame(errors, columns=list(dtypes)).astype(dtypes)


def _select_distinct_rows(
    magnitudes: NDArray[np.floating],
    soundscape_ids: NDArray[np.int64],
    content_rows: NDArray[np.int64],
    content_recordings: NDArray[np.int64],
) -> list[int]:
    """Greedily select the query rows with the largest magnitudes that share no soundscape or recording.

    Args:
        magnitudes: Shape (queries,), and negative where a row is not a candidate. It is overwritten.
        soundscape_ids: Shape (queries,).
        content_rows: The query row of each `contents` row whose recording is compared.
        content_recordings: The recording index of each of those.
    """
    rows: list[int] = []
    while len(rows) < MAX_ERRORS_PER_KIND and magnitudes[row := int(magnitudes.argmax())] >= 0:
        rows.append(row)
        magnitudes[soundscape_ids == soundscape_ids[row]] = -1
        magnitudes[content_rows[np.isin(content_recordings, content_recordings[content_rows == row])]] = -1
    return rows
