"""Top-1 accuracy on the clips that have exactly one label."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fsl.evaluation.summary import ClassScores, SummaryKey
from fsl.mixing.clipset import ClipSet, build_incidence_matrix

ACCURACY = "accuracy"


class AccuracyAccumulator:
    """For each episode and class, the share of its single-label clips on which its own logit is the highest.

    A tie among k classes counts as 1/k. A clip counts only if the protocol scores it for its own class.

    Args:
        queries: The clips. Its first `base_count` classes are the base classes.
        base_count: The number of base classes.
    """

    def __init__(self, queries: ClipSet, base_count: int) -> None:
        labels = queries.labels[queries.labels.polyphony == 1]
        self._classes, self._base_count = queries.classes, base_count
        self._rows, self._targets = labels.row.to_numpy(), labels.class_index.to_numpy()
        shape = (len(labels), len(queries.classes))
        self._membership = build_incidence_matrix(np.arange(len(labels)), self._targets, shape).astype(np.float64)
        self._accuracies: list[NDArray[np.float64]] = []

    def add_episodes(
        self,
        base_logits: NDArray[np.float32],
        novel_logits: NDArray[np.float32] | None,
        unscored: sparse.csr_array | None,
    ) -> None:
        """Add the next episodes.

        Args:
            base_logits: Shape (episodes * base classes, queries), or (base classes, queries) if episodes share them.
            novel_logits: Shape (episodes * novel classes, queries), or None for one episode of base classes alone.
            unscored: The shape of `novel_logits`: true where a query is omitted for a detector. None omits nothing.
        """
        if not len(self._rows):
            return
        base_count, novel_count = self._base_count, len(self._classes) - self._base_count
        base = base_logits[:, self._rows].reshape(-1, base_count, len(self._rows))
        base_maxima = base.max(axis=1)
        is_base = self._targets < base_count
        columns = np.arange(len(self._rows))
        own_logits = base[:, np.where(is_base, self._targets, 0), columns]
        maxima, tie_counts = base_maxima, (base == base_maxima[:, None]).sum(axis=1)
        is_scored = is_base[None]
        if novel_logits is not None:
            novel = novel_logits[:, self._rows].reshape(-1, novel_count, len(self._rows))
            own_detectors = np.s_[:, np.where(is_base, 0, self._targets - base_count), columns]
            own_logits = np.where(is_base, own_logits, novel[own_detectors])
            maxima = np.maximum(base_maxima, novel.max(axis=1))
            tie_counts = tie_counts * (base_maxima == maxima) + (novel == maxima[:, None]).sum(axis=1)
            is_scored = np.ones(maxima.shape, dtype=bool)
            if unscored is not None:
                is_scored = is_base | ~unscored[:, self._rows].toarray().reshape(novel.shape)[own_detectors]
        clip_counts = is_scored @ self._membership
        hit_counts = (is_scored * (own_logits == maxima) / tie_counts) @ self._membership
        self._accuracies.append(hit_counts / np.where(clip_counts > 0, clip_counts, np.nan))

    def build_class_scores(self, *, is_constant: bool) -> dict[SummaryKey, ClassScores]:
        """Return the accuracies of the base and the novel classes. `is_constant` means that no support affects them."""
        if not self._accuracies:
            return {}
        accuracies, clip_counts = np.concatenate(self._accuracies), self._membership.sum(axis=0)
        return {
            SummaryKey(class_group, "all", None, ACCURACY): ClassScores(
                labels=self._classes[columns],
                scores=accuracies[:, columns],
                chance_levels=None,
                positive_count=int(clip_counts[columns].sum()),
                is_constant=is_constant,
            )
            for class_group, columns in (("base", slice(self._base_count)), ("novel", slice(self._base_count, None)))
            if not np.isnan(accuracies[:, columns]).all()
        }
