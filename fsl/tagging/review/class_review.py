"""The state of one class's review, as tables: what to label next, and what the labels show."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit
from scipy.stats import binomtest

from fsl.core.seeding import create_generator
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.recordings import Recording
from fsl.tagging.review.records import Candidate, ReviewRecord, Verdict

INTERVAL_TYPES = {"recording_id": "str", "start": "float64", "end": "float64"}
# A candidate is already labelled if this fraction of it, or of a labelled interval, lies in the other.
MIN_OVERLAP_FRACTION = 0.5
# In logits, for each doubling of the labelled intervals within `NEIGHBOR_SECONDS`, and of those in the recording.
NEIGHBOR_PENALTY, NEIGHBOR_SECONDS, RECORDING_PENALTY = 0.5, 5.0, 0.25
MIN_SCORE = 0.01


class Order(StrEnum):
    INFORMATIVE = "Most informative"
    SCORE = "Highest score"
    RANDOM = "Random detections"


@dataclass(frozen=True)
class Precision:
    """`true_count` of `labelled_count` detections were true. `interval` is the 95% Wilson interval."""

    true_count: int
    labelled_count: int
    interval: tuple[float, float]

    @property
    def value(self) -> float:
        return self.true_count / self.labelled_count


@dataclass(frozen=True)
class ClassReview:
    """The class `label` of `model`. `candidates` is its table from `Ranker.find_candidates`, which may be outdated."""

    model: TaughtModel
    label: str
    candidates: pd.DataFrame
    recordings: Mapping[str, Recording]

    @property
    def threshold(self) -> float:
        return self.model.get_threshold(self.label)

    @cached_property
    def records(self) -> list[ReviewRecord]:
        """The class's records in these recordings, oldest first."""
        return [
            record
            for record in self.model.review_records
            if record.candidate.label == self.label and record.candidate.recording_id in self.recordings
        ]

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """`records` as the columns recording_id, start, end, score and verdict."""
        rows = [(*record.candidate.key[1:], record.candidate.score, record.verdict.value) for record in self.records]
        column_types = INTERVAL_TYPES | {"score": "float64", "verdict": "str"}
        return pd.DataFrame(rows, columns=list(column_types)).astype(column_types)

    @cached_property
    def unlabelled(self) -> pd.DataFrame:
        """The candidates that overlap no reviewed interval, example or negative. Boundaries move with each fit."""
        return self.candidates[~self._find_labelled(self.candidates)]

    def is_labelled(self, candidate: Candidate) -> bool:
        return bool(self._find_labelled(pd.DataFrame([candidate]))[0])

    def list_queue(self, order: Order = Order.INFORMATIVE, limit: int | None = None) -> list[Candidate]:
        """Return up to `limit` unlabelled candidates, in the order in which to review them."""
        table = self.unlabelled
        match order:
            case Order.INFORMATIVE:
                costs = self._compute_margins(table) + self._compute_redundancy(table)
            case Order.SCORE:
                costs = -table.score.to_numpy()
            case Order.RANDOM:
                table = table[table.score >= self.threshold]
                costs = create_generator(len(self.records), "review").random(len(table))
        rows = table.iloc[costs.argsort(kind="stable")[:limit]]
        return [Candidate(self.label, *row) for row in rows.itertuples(index=False)]

    def compute_precision(self) -> Precision | None:
        """Return the precision of the true and false candidates at or above the threshold, or None if there are none.

        Each counts with its score from before it was taught, since the model scores its own examples correctly.
        """
        verdicts = self.verdicts.verdict[(self.verdicts.score >= self.threshold) & (self.verdicts.verdict != "unsure")]
        if not len(verdicts):
            return None
        true_count = int((verdicts == Verdict.TRUE).sum())
        low, high = binomtest(true_count, len(verdicts)).proportion_ci(method="wilson")
        return Precision(true_count, len(verdicts), (float(low), float(high)))

    def list_detections(self) -> pd.DataFrame:
        """Return intervals with a status: `confirmed` examples, and `unreviewed` or `unsure` detections."""
        examples = [(item.recording_id, item.start, item.end) for item in self.model.classes[self.label].positives]
        parts = {
            "confirmed": _build_intervals([row for row in examples if row[0] in self.recordings]),
            "unsure": self.verdicts[
                (self.verdicts.verdict == Verdict.UNSURE) & (self.verdicts.score >= self.threshold)
            ],
            "unreviewed": self.unlabelled[self.unlabelled.score >= self.threshold],
        }
        return pd.concat(
            [table[list(INTERVAL_TYPES)].assign(status=status) for status, table in parts.items()], ignore_index=True
        )

    @cached_property
    def _labelled_intervals(self) -> pd.DataFrame:
        reviewed_ids = {record.example_id for record in self.records}
        examples = [item for item in self.model.classes[self.label].examples if item.id not in reviewed_ids]
        rows = [(item.recording_id, item.start, item.end) for item in examples]
        return _build_intervals(rows + [record.candidate.key[1:] for record in self.records])

    def _group_by_recording(self, table: pd.DataFrame) -> list[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """For each recording that has both, return its row positions in `table` and its labelled starts and ends."""
        positions, intervals = table.groupby("recording_id").indices, self._labelled_intervals
        bounds = intervals[["start", "end"]].to_numpy()
        return [
            (positions[recording_id], bounds[rows].T)
            for recording_id, rows in intervals.groupby("recording_id").indices.items()
            if recording_id in positions
        ]

    def _find_labelled(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        is_labelled, bounds = np.zeros(len(table), dtype=bool), table[["start", "end"]].to_numpy()
        for positions, (starts, ends) in self._group_by_recording(table):
            own_starts, own_ends = bounds[positions, :1], bounds[positions, 1:]
            overlaps = np.minimum(own_ends, ends) - np.maximum(own_starts, starts)
            shorter = np.minimum(own_ends - own_starts, ends - starts)
            is_labelled[positions] = (overlaps >= MIN_OVERLAP_FRACTION * shorter).any(axis=1)
        return is_labelled

    def _compute_margins(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Uncertainty sampling: a verdict changes the classifier most where the score is near the threshold."""
        logits = logit(np.clip([self.threshold, *table.score], MIN_SCORE, 1 - MIN_SCORE))
        margins: NDArray[np.float64] = np.abs(logits[1:] - logits[0])
        return margins

    def _compute_redundancy(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """A sound near a labelled one, or in the same recording, is likely to repeat it."""
        penalties, own_starts = np.zeros(len(table)), table.start.to_numpy()
        for positions, (starts, _) in self._group_by_recording(table):
            neighbor_counts = (np.abs(own_starts[positions, None] - starts) <= NEIGHBOR_SECONDS).sum(axis=1)
            penalties[positions] = NEIGHBOR_PENALTY * np.log2(1 + neighbor_counts)
            penalties[positions] += RECORDING_PENALTY * np.log2(1 + len(starts))
        return penalties


def _build_intervals(rows: list[tuple[str, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(INTERVAL_TYPES)).astype(INTERVAL_TYPES)
