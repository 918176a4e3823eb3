"""One split's clips and labels, as arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, IDS_PER_SPLIT, get_first_soundscape_id
from fsl.store import schemas

# The paper's low levels are -5, 0 and 5 dB, and its high ones 10, 15 and 20 dB.
HIGHEST_LOW_SNR = 5
# The largest share of a training batch that has no label.
MAX_NEGATIVE_SHARE = 0.5


@dataclass(frozen=True)
class ClipSet:
    """Clips sorted by id, and their `contents` rows. A `row` is an index into `ids`."""

    clips: pd.DataFrame
    contents: pd.DataFrame
    classes: tuple[str, ...]

    @classmethod
    def from_plans(
        cls, plans: Sequence[Path], classes: Sequence[str], *, use: str = "query", excluded_classes: Sequence[str] = ()
    ) -> Self:
        """Read the clips usable as `use` (`query` or `support`) from the plan directories `plans`.

        `classes` is the label space. A clip that contains audio of an excluded class, labelled or not, is dropped.
        """
        clips = schemas.CLIPS.read_rows(
            *plans,
            columns=["clip_id", "polyphony", "anchor_label", "timeline_seconds"],
            filters=[("use", "in", [use, "both"])],
        )
        contents = schemas.CONTENTS.read_rows(*plans)
        clips = clips[~clips.clip_id.isin(contents.clip_id[contents.label.isin(excluded_classes)])]
        contents = contents[contents.clip_id.isin(clips.clip_id)]
        return cls(clips.sort_values("clip_id", ignore_index=True), contents, tuple(classes))

    def __len__(self) -> int:
        return len(self.clips)

    @cached_property
    def ids(self) -> NDArray[np.int64]:
        """The sorted clip ids, shape (clips,)."""
        return np.asarray(self.clips.clip_id.to_numpy())

    @cached_property
    def split_indices(self) -> NDArray[np.intp]:
        """Shape (clips,): each clip's split, numbered from 0 among the splits that are present."""
        return np.unique(self.ids // (IDS_PER_SPLIT * CLIP_IDS_PER_SOUNDSCAPE), return_inverse=True)[1]

    @cached_property
    def is_in_base_split(self) -> NDArray[np.bool_]:
        """Shape (clips,): true for the clips of the three base splits, whose ids precede those of the novel splits."""
        return self.ids < get_first_soundscape_id("novel-val") * CLIP_IDS_PER_SOUNDSCAPE

    def find_rows(self, clip_ids: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return the row index of each of `clip_ids`, which must all be in `ids`."""
        return np.searchsorted(self.ids, clip_ids)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A table row per label of each clip, with its `row`, `class_index` and `polyphony`."""
        labels = self.contents[self.contents.labelled]
        row = self.find_rows(labels.clip_id.to_numpy())
        labels = labels.assign(
            row=row,
            class_index=pd.Index(self.classes).get_indexer(labels.label),
            polyphony=self.clips.polyphony.to_numpy()[row],
        )
        return labels[labels.class_index >= 0].sort_values(["class_index", "row"], ignore_index=True)

    @cached_property
    def targets(self) -> sparse.csr_array:
        """Shape (clips, classes): true where the clip has the label."""
        return build_incidence_matrix(self.labels.row, self.labels.class_index, (len(self), len(self.classes)))

    @cached_property
    def recording_incidence(self) -> tuple[pd.Index, sparse.csr_array]:
        """The recording names, and a (clips, recordings) matrix of those audible in each clip, labelled or not."""
        codes, names = pd.factorize(self.contents.recording)
        return names, build_incidence_matrix(
            self.find_rows(self.contents.clip_id.to_numpy()), codes, (len(self), len(names))
        )

    def get_support_pools(self, condition: str = "any") -> list[pd.DataFrame]:
        """Return, for each class, the rows of `labels` that satisfy the support condition `condition`."""
        labels = self.labels
        is_monophonic = labels.polyphony == 1
        condition_masks = {
            "any": labels.polyphony >= 1,
            "mono": is_monophonic,
            "poly": labels.polyphony >= 2,
            "mono-low-snr": is_monophonic & (labels.snr <= HIGHEST_LOW_SNR),
            "mono-high-snr": is_monophonic & (labels.snr > HIGHEST_LOW_SNR),
        }
        labels = labels[condition_masks[condition]]
        boundaries = np.searchsorted(labels.class_index, np.arange(len(self.classes) + 1))
        return [labels.iloc[start:stop] for start, stop in itertools.pairwise(boundaries)]

    def get_training_pools(self, condition: str, size: int) -> list[NDArray[np.int64]]:
        """Return at least `size` rows for each class: those under `condition`, or else any, repeated if necessary.

        Only annotated recordings can lack rows: for other sources, `check_pool_size` has stopped the run.
        """
        pools = zip(self.get_support_pools(condition), self.get_support_pools(), strict=True)
        rows = [(pool if len(pool) >= size else fallback).row.to_numpy() for pool, fallback in pools]
        return [np.resize(class_rows, max(len(class_rows), size)) for class_rows in rows]


def build_incidence_matrix(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a boolean matrix of `shape` that is true at each (`rows[i]`, `columns[i]`)."""
    return sparse.csr_array((np.ones(np.size(rows), dtype=bool), (rows, columns)), shape)


class BalancedSampler:
    """Samples the rows of a `ClipSet` with equal probability for each class, and clips of no class at their share."""

    def __init__(self, clips: ClipSet) -> None:
        self._rows = clips.labels.row.to_numpy()
        self._class_sizes = np.bincount(clips.labels.class_index, minlength=len(clips.classes))
        self._class_starts = np.cumsum(self._class_sizes) - self._class_sizes
        self._negative_rows = np.setdiff1d(np.arange(len(clips)), self._rows)
        self._negative_share = min(len(self._negative_rows) / max(len(clips), 1), MAX_NEGATIVE_SHARE)

    def draw_rows(
        self, rng: np.random.Generator, count: int, class_indices: NDArray[np.integer] | None = None
    ) -> NDArray[np.intp]:
        """Return `count` row indices, sampled with replacement from `class_indices`, or by default from all clips."""
        if class_indices is None:
            rows = self.draw_rows(rng, count, np.arange(len(self._class_sizes)))
            if self._negative_share:
                is_negative = rng.random(count) < self._negative_share
                rows[is_negative] = rng.choice(self._negative_rows, is_negative.sum())
            return rows
        classes = rng.choice(class_indices[self._class_sizes[class_indices] > 0], count)
        offsets = rng.integers(self._class_sizes[classes])
        return np.asarray(self._rows[self._class_starts[classes] + offsets])
