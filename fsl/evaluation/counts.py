"""Scoring detectors on the queries, overall and by polyphony and SNR. A logit above 0 is a detection."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fsl.config.annotated import FIRST_N
from fsl.errors import ShotcallerError
from fsl.evaluation.count_kernels import (
    FIELDS,
    GROUPS_PER_SPLIT,
    NO_INDEX,
    POLYPHONY_LEVELS,
    WEIGHTED_FIELDS,
    count_outcomes,
)
from fsl.mixing.clipset import ClipSet
from fsl.mixing.recording_clips import BLOCK_PARTS

# The strata are ordered: overall, each polyphony, each SNR.
FIRST_SNR_STRATUM = 1 + POLYPHONY_LEVELS


def is_reweighted(protocol: str) -> bool:
    """Return whether `protocol` weights its scored clips up to the full counts of positives and negatives."""
    return protocol == "disjoint"


def get_base_clip_weight(protocol: str) -> int:
    """Return the number of clips that a query of a base split represents under `protocol`.

    `first-n` scores every clip of a novel class, but only one block in each rotation of the other clips. Without this
    weight, most false alarms on the background would not count.
    """
    return len(BLOCK_PARTS) // BLOCK_PARTS.count("test") if protocol == FIRST_N else 1


class Scorer:
    """Holds the data that all episodes share: the queries' strata, and each class's full counts in them.

    Args:
        queries: The clips to score.
        base_clip_weight: From `get_base_clip_weight`. It applies to the full and the weighted counts.

    Attributes:
        queries: The clips that are scored.
        positives: For each class index, the query rows that have its label.
    """

    def __init__(self, queries: ClipSet, base_clip_weight: int = 1) -> None:
        self.queries = queries
        labels, class_count = queries.labels, len(queries.classes)
        snr_levels = np.unique(labels.snr.dropna().round())
        self._strata = ["all"] + ["polyphony"] * POLYPHONY_LEVELS + ["snr"] * len(snr_levels)
        self._levels = pd.array([None, *range(1, POLYPHONY_LEVELS + 1), *snr_levels], dtype="Int32")
        # Shape (strata, polyphonies from 0): 1 where clips of that polyphony count in the stratum.
        self._membership = np.ones((len(self._strata), GROUPS_PER_SPLIT), dtype=np.int64)
        self._membership[1:FIRST_SNR_STRATUM] = np.eye(GROUPS_PER_SPLIT)[1:]

        self._polyphonies = queries.clips.polyphony.to_numpy().clip(max=POLYPHONY_LEVELS).astype(np.int8)
        # `disjoint` omits clips at a rate that depends on their polyphony and split, so each pair has its own weight.
        split_count = queries.split_indices.max() + 1
        self._groups = (queries.split_indices * GROUPS_PER_SPLIT + self._polyphonies).astype(np.int8)
        self._group_sizes = np.bincount(self._groups, minlength=split_count * GROUPS_PER_SPLIT)
        self._group_membership = np.tile(self._membership, split_count)
        self._clip_weights = np.where(queries.is_in_base_split, base_clip_weight, 1)
        self._sampling_weights = np.ones_like(self._group_sizes)
        self._sampling_weights[self._groups] = self._clip_weights

        rows, class_indices = labels.row.to_numpy(copy=True), labels.class_index.to_numpy()
        snr_strata = np.where(
            labels.snr.isna(), NO_INDEX, FIRST_SNR_STRATUM + np.searchsorted(snr_levels, labels.snr.round())
        )
        class_offsets = np.searchsorted(class_indices, np.arange(1, class_count))
        self.positives: list[NDArray[np.int64]] = np.split(rows, class_offsets)
        self._positive_snr_strata = np.split(snr_strata, class_offsets)

        has_snr, weights = snr_strata != NO_INDEX, self._clip_weights[rows]
        self._full_positives = np.zeros((class_count, len(self._strata)))
        np.add.at(self._full_positives, (class_indices, 0), weights)
        np.add.at(self._full_positives, (class_indices, self._polyphonies[rows]), weights)
        np.add.at(self._full_positives, (class_indices[has_snr], snr_strata[has_snr]), weights[has_snr])
        self._clip_counts = self._group_membership @ (self._group_sizes * self._sampling_weights)

    def count_detections(
        self,
        logits: NDArray[np.float32],
        class_indices: NDArray[np.int64],
        unscored: sparse.csr_array | None,
        *,
        reweight: bool,
    ) -> pd.DataFrame:
        """Return the counts of `score_detectors`, which has the same parameters."""
        return self.score_detectors(logits, class_indices, unscored, reweight=reweight)[0]

    def score_detectors(
        self,
        logits: NDArray[np.float32],
        class_indices: NDArray[np.int64],
        unscored: sparse.csr_array | None,
        *,
        reweight: bool,
    ) -> tuple[pd.DataFrame, NDArray[np.float64]]:
        """Return a row of counts for each `detector` and stratum, and precisions of shape (detectors, recall levels).

        Args:
            logits: Shape (detectors, queries).
            class_indices: Each detector's index into `queries.classes`.
            unscored: Shape (detectors, queries): true where a query is omitted for a detector. None omits nothing.
            reweight: Whether the scored clips are reweighted, by polyphony and split, to the stratum's full counts.
        """
        if not np.isfinite([logits.min(), logits.max()]).all():
            non_finite_count = np.count_nonzero(~np.isfinite(logits))
            raise ShotcallerError(f"A method returned {non_finite_count:,} non-finite logits (NaN or inf).")
        detectors = zip(logits, class_indices, iterate_unscored_rows(unscored, len(logits)), strict=True)
        results = []
        for detector_logits, class_index, unscored_rows in detectors:
            positive_counts, clip_counts = self._full_positives[class_index], self._clip_counts
            if not reweight and len(unscored_rows):
                positive_counts, clip_counts = self._count_scored_clips(class_index, unscored_rows)
            negative_counts = _count_negatives(positive_counts, clip_counts)
            outcomes = count_outcomes(
                detector_logits,
                self._groups,
                self._group_sizes,
                self._sampling_weights,
                unscored_rows,
                self.positives[class_index],
                self._positive_snr_strata[class_index],
                self._group_membership,
                positive_counts,
                negative_counts,
                reweight,
            )
            results.append((*outcomes, positive_counts, negative_counts))
        counts, weighted_counts, precisions, positives, negatives = map(np.concatenate, zip(*results, strict=True))
        detector_indices, stratum_indices = np.divmod(np.arange(len(counts)), len(self._strata))
        table = pd.DataFrame(
            {
                "detector": detector_indices,
                "label": pd.array(self.queries.classes, dtype="str").take(class_indices[detector_indices]),
                "stratum": pd.array(self._strata, dtype="str").take(stratum_indices),
                "level": self._levels.take(stratum_indices),
                "positives": positives.astype(np.int64),
                "negatives": negatives,
                **dict(zip(FIELDS, counts.T, strict=True)),
                **dict(zip(WEIGHTED_FIELDS, weighted_counts.T, strict=True)),
            }
        )
        return table, precisions.reshape(len(logits), -1)

    def compute_sample_weights(
        self, class_index: int, unscored_rows: NDArray[np.int64], *, reweight: bool
    ) -> NDArray[np.float64]:
        """Return each query's weight in the overall stratum of one detector, shape (queries,). It is 0 if unscored.

        The parameters are one detector's values of those of `score_detectors`.
        """
        weights = self._clip_weights.astype(np.float64)
        weights[unscored_rows] = 0
        if not reweight:
            return weights
        targets = np.zeros(len(self.queries), dtype=np.int64)
        targets[self.positives[class_index]] = 1
        groups = 2 * self._groups.astype(np.int64) + targets
        weights *= (np.bincount(groups, self._clip_weights) / np.maximum(np.bincount(groups, weights), 1))[groups]
        # A group with no scored clip takes the rate of the others.
        weights *= (np.bincount(targets, self._clip_weights) / np.maximum(np.bincount(targets, weights), 1))[targets]
        return weights

    def _count_scored_clips(
        self, class_index: int, unscored_rows: NDArray[np.int64]
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return per-stratum positive and clip counts for class `class_index`, excluding `unscored_rows`."""
        positive_rows = self.positives[class_index]
        is_unscored = np.isin(positive_rows, unscored_rows)
        rows, snr_strata = positive_rows[is_unscored], self._positive_snr_strata[class_index][is_unscored]
        has_snr, weights = snr_strata != NO_INDEX, self._clip_weights[rows]
        unscored_positives = np.bincount(
            np.concatenate([np.zeros_like(rows), self._polyphonies[rows], snr_strata[has_snr]]),
            np.concatenate([weights, weights, weights[has_snr]]),
            minlength=len(self._strata),
        )
        unscored_by_group = np.bincount(self._groups[unscored_rows], minlength=len(self._group_sizes))
        return (
            self._full_positives[class_index] - unscored_positives,
            self._clip_counts - self._group_membership @ (unscored_by_group * self._sampling_weights),
        )


def _count_negatives(positive_counts: NDArray[np.float64], clip_counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the negatives by stratum. They have no SNR, so each SNR level gets them in proportion to its positives."""
    negative_counts: NDArray[np.float64] = clip_counts - positive_counts
    snr_strata = slice(FIRST_SNR_STRATUM, None)
    negative_counts[snr_strata] = negative_counts[0] * positive_counts[snr_strata] / max(positive_counts[0], 1)
    return negative_counts


def iterate_unscored_rows(unscored: sparse.csr_array | None, detector_count: int) -> Iterator[NDArray[np.int64]]:
    """Yield each detector's omitted query rows. `unscored` has shape (`detector_count`, queries), or is None."""
    if unscored is None:
        return iter([np.empty(0, dtype=np.int64)] * detector_count)
    return iter(np.split(unscored.indices.astype(np.int64), unscored.indptr[1:-1]))
