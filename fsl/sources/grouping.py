"""Infer which files come from one recording, so that a split can keep them on one side.

    fingerprints = np.stack([compute_fingerprint(audio, sample_rate) for audio in decoded_files])
    groups = infer_recording_groups(paths, labels, fingerprints)

`compute_fingerprint`, FINGERPRINT_SIZE and FINGERPRINT_DTYPE are in `fsl.audio.fingerprints`. A fingerprint depends on
the samples alone, so it can be cached with them. Pass the files of all classes in one call, since groups may span
classes. `groups` has a row for each input row, in the same order. docs/grouping.md describes the method.
"""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit, logit

from fsl.audio.fingerprints import FINGERPRINT_SIZE, FingerprintFields, FloatArray
from fsl.sources.name_series import NameSeries, find_name_series
from fsl.sources.neighbors import IndexArray, compute_squared_distances, find_neighbor_pairs
from fsl.sources.similarity import match_duplicates, score_background, score_continuation

NEIGHBOR_COUNT = 4
PAIR_BATCH_SIZE = 2048
# Posterior log odds that a link needs. A false link costs a recording, and false links accumulate.
MIN_LOG_ODDS = 1.0
# Log priors of two files from a search, in one class and in two, before division by the number of files searched.
SAME_CLASS_LOG_PRIOR = -1.0
CROSS_CLASS_LOG_PRIOR = -4.0
# Linked backgrounds must be closer than this fraction of the typical distance within their classes.
MAX_RELATIVE_DISTANCE = 0.6
REFERENCE_SAMPLE_SIZE = 64
# A series of names with this many scored pairs is rejected if its audio says that they are separate recordings.
MIN_PAIRS_TO_REJECT_SERIES = 8
LINKAGE_SAMPLE_SIZE = 4
# The order of names is evidence if consecutive files match at this many times the odds of distant ones.
MIN_ORDER_ODDS_RATIO = 3


def infer_recording_groups(paths: Iterable[str], labels: Iterable[str], fingerprints: FloatArray) -> pd.DataFrame:
    """Return the columns `recording`, `grouped_by` and `duplicate_group`, with a row for each path.

    `paths` are POSIX paths, `labels` their classes, and `fingerprints` has shape (files, FINGERPRINT_SIZE).
    `recording` is the least path of the file's group, in NFC. `grouped_by` is null for a file that is alone, and
    otherwise lists the evidence that formed its group, such as "duplicate, name": any of `background`,
    `continuation`, `duplicate` and `name`. Rows with equal paths share a group.
    `duplicate_group` is the least path that is linked to the file by `duplicate` evidence alone.
    The result does not depend on the order of the rows, and takes O(n log n) time.
    """
    keys = [(unicodedata.normalize("NFC", path), label) for path, label in zip(paths, labels, strict=True)]
    if fingerprints.shape != (len(keys), FINGERPRINT_SIZE):
        raise ValueError(f"fingerprints.shape={fingerprints.shape}, expected {(len(keys), FINGERPRINT_SIZE)}")
    checksums = fingerprints.sum(axis=1, dtype=np.float64).tolist()
    order = np.array(sorted(range(len(keys)), key=lambda index: (keys[index], checksums[index])), np.intp)
    sorted_paths = [keys[index][0] for index in order]
    graph = _RecordingGraph(fingerprints[order], [keys[index][1] for index in order])
    for index in range(1, len(keys)):
        if sorted_paths[index - 1] == sorted_paths[index]:
            graph.groups.merge(index - 1, index)
    graph.link_duplicates()
    duplicate_groups = graph.build_table(sorted_paths).recording
    graph.link_name_series(sorted_paths)
    graph.link_continuations()
    graph.link_backgrounds()
    table = graph.build_table(sorted_paths).assign(duplicate_group=duplicate_groups)
    return table.set_axis(order).sort_index().reset_index(drop=True)


class _RecordingGraph:
    """Union-find over files, with a method that adds the links of each kind of evidence."""

    def __init__(self, fingerprints: FloatArray, labels: list[str]) -> None:
        self.fingerprints = fingerprints
        self.fields = FingerprintFields.from_array(fingerprints)
        self.has_background = self.fields.has_background()
        self.backgrounds = self.fields.background_bands.astype(np.float32)
        self.class_indices: dict[str, IndexArray] = pd.Series(labels, dtype=object).groupby(labels).indices
        self.class_ids = np.zeros(len(labels), np.intp)
        self.typical_distances = np.zeros(len(labels))
        for class_id, indices in enumerate(self.class_indices.values()):
            self.class_ids[indices] = class_id
            self._set_typical_distances(indices[self.has_background[indices]])
        self.class_sizes = np.bincount(self.class_ids)
        self.groups = DisjointSet(range(len(labels)))
        self.evidence: list[tuple[int, str]] = []

    def link_duplicates(self) -> None:
        """Link copies of the same audio, in any classes."""
        indices = np.flatnonzero(self.fields.has_signal())
        spectra = self.fields.spectrum[indices].astype(np.float32)
        spectra -= spectra.mean(axis=1, keepdims=True)
        # Exact copies go first: more than NEIGHBOR_COUNT of them would fill each other's neighbour lists.
        digests = [hashlib.sha256(spectrum.tobytes()).digest() for spectrum in spectra]
        _, unique_rows, inverse = np.unique(digests, return_index=True, return_inverse=True)
        copies = np.column_stack([unique_rows[inverse], np.arange(len(indices))])
        neighbors = unique_rows[find_neighbor_pairs(spectra[unique_rows], NEIGHBOR_COUNT)]
        pairs = _deduplicate_pairs(indices[np.concatenate([copies, neighbors])])
        self._merge_pairs(pairs[self._compare_pairs(match_duplicates, pairs) > 0], "duplicate")

    def link_name_series(self, paths: list[str]) -> None:
        """Link the series of names that denote one recording, and consecutive files that continue each other."""
        for label, indices in self.class_indices.items():
            consecutive_pairs = [np.empty((0, 2), np.intp)]
            for series in find_name_series([paths[index] for index in indices], label):
                pairs = np.array(list(pairwise(indices[series.indices])))
                scored_pairs = pairs[self.has_background[pairs].all(axis=1)]
                if _is_single_recording(series, self._score_named_pairs(scored_pairs)):
                    self._merge_pairs(pairs, "name")
                else:
                    consecutive_pairs.append(scored_pairs)
            self._link_consecutive_files(np.concatenate(consecutive_pairs))

    def link_continuations(self) -> None:
        """Link files whose ends join. A file has at most one successor and one predecessor."""
        heads, tails = (
            np.hstack([self.backgrounds, bands]) for bands in (self.fields.head_bands, self.fields.tail_bands)
        )
        predecessors, successors = set(), set()
        for first, second in self._rank_pairs(score_continuation, self._find_candidates(heads, tails)):
            if first not in predecessors and second not in successors:
                predecessors.add(first)
                successors.add(second)
                self._merge_pair(first, second, "continuation")

    def link_backgrounds(self) -> None:
        """Link files with the same background noise.

        Samples of their two groups must match on average, or a gradual drift would chain unrelated files.
        """
        samples = {self.groups[min(group)]: _sample_group(list(group)) for group in self.groups.subsets()}
        candidates = _deduplicate_pairs(self._find_candidates(self.backgrounds))
        for first, second in self._rank_pairs(score_background, candidates):
            if self.groups.connected(first, second):
                continue
            first_sample, second_sample = samples[self.groups[first]], samples[self.groups[second]]
            pairs = np.array([(first, second), *product(first_sample, second_sample)])
            pairs = pairs[self.has_background[pairs].all(axis=1)]
            if self._compare_pairs(score_background, pairs).mean() + self._compute_log_priors(pairs[:1])[0] > 0:
                self._merge_pair(first, second, "background")
                samples[self.groups[first]] = _sample_group(first_sample + second_sample)

    def build_table(self, paths: list[str]) -> pd.DataFrame:
        """Return `recording` and `grouped_by` for the sorted `paths`."""
        kinds: dict[int, set[str]] = defaultdict(set)
        for index, kind in self.evidence:
            kinds[self.groups[index]].add(kind)
        roots = [self.groups[index] for index in range(len(paths))]
        names = dict(zip(reversed(roots), reversed(paths), strict=True))
        rows = [(names[root], ", ".join(sorted(kinds[root])) or None) for root in roots]
        return pd.DataFrame(rows, columns=["recording", "grouped_by"], dtype="str")

    def _link_consecutive_files(self, pairs: IndexArray) -> None:
        """Link `pairs` of consecutive names under a prior that is estimated from them, if their order is evidence."""
        scores = self._score_named_pairs(pairs)
        distant_pairs = np.column_stack([pairs[:, 0], np.roll(pairs[:, 1], len(pairs) // 2)])
        distant_scores = self._score_named_pairs(distant_pairs[distant_pairs[:, 0] != distant_pairs[:, 1]])
        log_prior = _estimate_log_prior(scores)
        if log_prior - _estimate_log_prior(distant_scores) > np.log(MIN_ORDER_ODDS_RATIO):
            self._merge_pairs(pairs[scores + min(log_prior, 0) > MIN_LOG_ODDS], "continuation")

    def _score_named_pairs(self, pairs: IndexArray) -> FloatArray:
        """Return log-likelihood ratios of continuation, which only a distinctive background can make positive."""
        scores = self._compare_pairs(score_continuation, pairs)
        return np.where(self._is_distinctive(pairs), scores, np.minimum(scores, 0))

    def _set_typical_distances(self, indices: IndexArray) -> None:
        """Store each file's upper-quartile background distance to a sample of `indices`, the files of its class."""
        if len(indices):
            references = self.backgrounds[_sample_evenly(indices, REFERENCE_SAMPLE_SIZE)]
            distances = np.sqrt(compute_squared_distances(self.backgrounds[indices], references))
            self.typical_distances[indices] = np.quantile(distances, 0.75, axis=1)

    def _is_distinctive(self, pairs: IndexArray) -> NDArray[np.bool_]:
        """Return whether each pair's background is specific to it: one that a whole class shares is no evidence."""
        distances = np.linalg.norm(self.backgrounds[pairs[:, 0]] - self.backgrounds[pairs[:, 1]], axis=1)
        return np.asarray(distances < MAX_RELATIVE_DISTANCE * self.typical_distances[pairs].min(axis=1))

    def _find_candidates(self, points: FloatArray, queries: FloatArray | None = None) -> IndexArray:
        """Return the distinctive pairs among nearest neighbours, searched in each class and in all files."""
        candidates = []
        for indices in (*self.class_indices.values(), np.arange(len(points))):
            indices = indices[self.has_background[indices]]
            subset_queries = None if queries is None else queries[indices]
            pairs = indices[find_neighbor_pairs(points[indices], NEIGHBOR_COUNT, subset_queries)]
            candidates.append(pairs[self._is_distinctive(pairs)])
        return np.unique(np.concatenate(candidates), axis=0)

    def _compare_pairs(
        self, compare: Callable[[FingerprintFields, FingerprintFields], NDArray[np.generic]], pairs: IndexArray
    ) -> FloatArray:
        results = np.empty(len(pairs))
        for start in range(0, len(pairs), PAIR_BATCH_SIZE):
            first, second = self.fingerprints[pairs[start : start + PAIR_BATCH_SIZE].T].astype(np.float32)
            results[start : start + PAIR_BATCH_SIZE] = compare(*map(FingerprintFields.from_array, (first, second)))
        return results

    def _rank_pairs(
        self, score: Callable[[FingerprintFields, FingerprintFields], FloatArray], pairs: IndexArray
    ) -> Iterator[list[int]]:
        """Iterate over the pairs whose posterior log odds exceed MIN_LOG_ODDS, highest first."""
        log_odds = self._compare_pairs(score, pairs) + self._compute_log_priors(pairs)
        order = np.argsort(-log_odds, kind="stable")
        yield from pairs[order[log_odds[order] > MIN_LOG_ODDS]].tolist()

    def _compute_log_priors(self, pairs: IndexArray) -> FloatArray:
        """Return each pair's prior log odds, which fall with the number of files that could match by chance."""
        first_class, second_class = self.class_ids[pairs.T]
        same_class_priors = SAME_CLASS_LOG_PRIOR - np.log(self.class_sizes[first_class])
        cross_class_prior = CROSS_CLASS_LOG_PRIOR - np.log1p(len(self.class_ids))
        return np.asarray(np.where(first_class == second_class, same_class_priors, cross_class_prior))

    def _merge_pairs(self, pairs: IndexArray, kind: str) -> None:
        for first, second in pairs.tolist():
            self._merge_pair(first, second, kind)

    def _merge_pair(self, first: int, second: int, kind: str) -> None:
        if self.groups.merge(first, second):
            self.evidence.append((first, kind))


def _is_single_recording(series: NameSeries, scores: FloatArray) -> bool:
    """Decide on a series from its names and `scores`, the log-likelihood ratios of its consecutive files."""
    if series.has_recording_id:
        return len(scores) < MIN_PAIRS_TO_REJECT_SERIES or bool(np.median(scores) >= -MIN_LOG_ODDS)
    return series.is_restarted and len(scores) > 0 and bool(np.median(scores) > MIN_LOG_ODDS)


def _estimate_log_prior(scores: FloatArray) -> float:
    """Return the log odds that consecutive names share a recording, by EM on their log-likelihood ratios."""
    log_prior = 0.0
    for _ in range(20):
        # The pseudo-counts keep a few files from raising the prior by themselves.
        log_prior = float(logit((expit(scores + log_prior).sum() + 0.1) / (len(scores) + 4)))
    return log_prior


def _deduplicate_pairs(pairs: IndexArray) -> IndexArray:
    """Return the distinct unordered pairs of two different indices."""
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def _sample_group(indices: list[int]) -> list[int]:
    return [int(index) for index in _sample_evenly(np.sort(indices), LINKAGE_SAMPLE_SIZE)]


def _sample_evenly(indices: IndexArray, count: int) -> IndexArray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(np.intp)]
