"""Running a learner through episodes: learning from each support set, and scoring the queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse

from fsl.evaluation.counts import Scorer, get_base_clip_weight, is_reweighted
from fsl.evaluation.error_analysis import ConfusionAccumulator, find_worst_errors
from fsl.evaluation.metrics import compute_class_mean
from fsl.evaluation.precision_recall import summarize_precision_curves
from fsl.evaluation.summary import summarize_counts
from fsl.evaluation.support import Episodes
from fsl.methods.base import Learner, SupportsBaseScoring, SupportsNovelLearning
from fsl.methods.context import Queries
from fsl.store import schemas
from fsl.store.evaluation_schemas import PRECISION_RECALL

MAX_LOGITS_PER_BATCH = 2**24


@dataclass(frozen=True)
class EvaluationResult:
    """One cell's rows of the `counts`, `confusion`, `errors` and `precision_recall` tables."""

    counts: pd.DataFrame
    confusion: pd.DataFrame
    errors: pd.DataFrame
    precision_recall: pd.DataFrame

    def write_tables(self, directory: Path) -> None:
        """Write these tables and the cell's summary to `directory`."""
        schemas.COUNTS.write_rows(self.counts, directory)
        schemas.CONFUSION.write_rows(self.confusion, directory)
        schemas.ERRORS.write_rows(self.errors, directory)
        schemas.SUMMARY.write_rows(summarize_counts(self.counts), directory)
        PRECISION_RECALL.write_rows(self.precision_recall, directory)


@dataclass(frozen=True)
class LogitBatch:
    """The logits of several episodes' detectors, ordered by episode and then by class."""

    # `base` or `novel`.
    class_group: str
    # Shape (detectors, queries).
    logits: NDArray[np.float32]
    # Shape (detectors,) each.
    episode_indices: NDArray[np.int64]
    class_indices: NDArray[np.int64]
    # Shape (detectors, queries): the queries that the protocol excludes.
    unscored: sparse.csr_array | None = None
    # Shape (detectors,): the number of distinct recordings in each support set.
    recording_counts: NDArray[np.int64] | None = None


def evaluate_learner(learner: Learner, queries: Queries, episodes: Episodes) -> EvaluationResult:
    """Score `learner`'s base and novel detectors on `queries`, in each of `episodes`."""
    scorer = Scorer(queries.clips, get_base_clip_weight(episodes.protocol))
    confusion, counts, precisions, errors = ConfusionAccumulator(scorer), [], [], []
    for batch in iterate_logit_batches(learner, queries, episodes, include_base=True):
        batch_counts, batch_precisions = _score_logit_batch(scorer, batch, episodes.protocol)
        counts.append(batch_counts)
        precisions.append(batch_precisions)
        confusion.add_detections(batch.logits, batch.class_indices, batch.unscored)
        if row_count := int((batch.episode_indices < schemas.ERROR_EPISODE_COUNT).sum()):
            unscored = None if batch.unscored is None else batch.unscored[:row_count]
            worst_errors = find_worst_errors(scorer, batch.logits[:row_count], batch.class_indices, unscored)
            errors.append(worst_errors.assign(episode=batch.episode_indices[worst_errors.detector]))
    all_counts = pd.concat(counts, ignore_index=True)
    precision_recall = summarize_precision_curves(all_counts, np.concatenate(precisions))
    return EvaluationResult(all_counts, confusion.build_table(), pd.concat(errors, ignore_index=True), precision_recall)


def compute_novel_f_measures(
    learner: Learner, queries: Queries, episodes: Episodes, thresholds: Sequence[float] = (0.0,)
) -> list[float]:
    """Return the mean novel-class F-measure, which tuning maximizes, at each logit in `thresholds`."""
    scorer = Scorer(queries.clips, get_base_clip_weight(episodes.protocol))
    counts_by_threshold: list[list[pd.DataFrame]] = [[] for _ in thresholds]
    for batch in iterate_logit_batches(learner, queries, episodes, include_base=False):
        for threshold, counts in zip(thresholds, counts_by_threshold, strict=True):
            shifted_batch = replace(batch, logits=batch.logits - threshold)
            counts.append(count_logit_batch(scorer, shifted_batch, episodes.protocol))
    return [compute_class_mean(pd.concat(counts)) for counts in counts_by_threshold]


def count_logit_batch(scorer: Scorer, batch: LogitBatch, protocol: str) -> pd.DataFrame:
    """Return the rows of the `counts` table for `batch`: one for each detector and stratum."""
    return _score_logit_batch(scorer, batch, protocol)[0]


def _score_logit_batch(scorer: Scorer, batch: LogitBatch, protocol: str) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    counts, precisions = scorer.score_detectors(
        batch.logits, batch.class_indices, batch.unscored, reweight=is_reweighted(protocol)
    )
    counts = counts.assign(
        classes=batch.class_group,
        episode=batch.episode_indices[counts.detector],
        support_recordings=pd.NA if batch.recording_counts is None else batch.recording_counts[counts.detector],
    )
    return counts.astype({"support_recordings": "Int32"}), precisions


@torch.no_grad()
def iterate_logit_batches(
    learner: Learner,
    queries: Queries,
    episodes: Episodes,
    *,
    include_base: bool,
    episode_ranges: Sequence[range] | None = None,
) -> Iterator[LogitBatch]:
    """Yield the logits of `learner`. A base batch precedes the novel batches of the episodes to which it applies.

    Args:
        learner: The source of the detectors.
        queries: The clips to score. Their classes are the base classes, then those of `episodes`.
        episodes: The support sets.
        include_base: Whether to yield the base classes' logits too.
        episode_ranges: The episodes to run, as ranges with a step of 1. The default is all.
    """
    novel_count = len(episodes.classes)
    base_count = len(queries.clips.classes) - novel_count
    if include_base and isinstance(learner, SupportsBaseScoring):
        base_logits = learner.build_base_detectors()(queries).cpu().numpy()
        yield LogitBatch("base", base_logits, np.zeros(base_count, int), np.arange(base_count))
    if not isinstance(learner, SupportsNovelLearning):
        return
    detector_count = novel_count if isinstance(learner, SupportsBaseScoring) else base_count + novel_count
    batch_size = max(1, MAX_LOGITS_PER_BATCH // (detector_count * len(queries.clips)))
    batch_ranges = [
        indices[offset : offset + batch_size]
        for indices in episode_ranges or [range(len(episodes))]
        for offset in range(0, len(indices), batch_size)
    ]
    for episode_range in batch_ranges:
        start = episode_range.start
        detectors = learner.learn_detectors(episodes.support[episode_range], episode_range)
        logits = detectors(queries).view(len(episode_range), detector_count, -1).cpu()
        if include_base and detector_count > novel_count:
            episode_offsets, class_indices = np.divmod(np.arange(len(episode_range) * base_count), base_count)
            base_logits = logits[:, :base_count].flatten(0, 1).numpy()
            yield LogitBatch("base", base_logits, start + episode_offsets, class_indices)
        episode_offsets, class_indices = np.divmod(np.arange(len(episode_range) * novel_count), novel_count)
        yield LogitBatch(
            "novel",
            logits[:, -novel_count:].flatten(0, 1).numpy(),
            start + episode_offsets,
            base_count + class_indices,
            episodes.build_unscored_mask(queries.clips, episode_range),
            episodes.recording_counts[episode_range].ravel(),
        )
