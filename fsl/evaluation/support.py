"""Sampling support sets from the plan, with no audio. Every method gets the same draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from fsl.config.annotated import FIRST_N
from fsl.core.seeding import compute_stable_id, compute_stable_ids, draw_uniform
from fsl.errors import ShotcallerError
from fsl.mixing.clipset import ClipSet, build_incidence_matrix
from fsl.store import schemas

# Two more tables of a support artifact: the draws under `any` if sets may be incomplete, and `Episodes.support_ends`.
PADDING = schemas.Table("padding", schemas.SUPPORT.schema)
SUPPORT_ENDS = schemas.Table("support_ends", pa.schema({"clip_id": schemas.ID, "timeline_seconds": schemas.REAL}))


def draw_support(
    clips: ClipSet,
    *,
    split: str,
    protocol: str,
    conditions: Sequence[str],
    size: int,
    episode_count: int,
    seed: int,
    allow_incomplete: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the `SUPPORT` and `HALVES` tables: ranked clips for each condition, episode and class.

    A smaller support set is a prefix of a larger one, so that sizes can be compared in pairs.

    Args:
        clips: The candidate clips, and the classes to draw for.
        split: The name of their split, for error messages.
        protocol: `disjoint`, `paper`, `fixed` or `first-n`. Only `disjoint` has rows in `HALVES`.
        conditions: The support conditions.
        size: The number of clips in each support set.
        episode_count: The number of episodes.
        seed: With the class, episode and clip ids, it determines every draw.
        allow_incomplete: Whether a pool with fewer than `size` clips gives a smaller support set, instead of an error.
    """
    if not allow_incomplete and "poly" in conditions and len(clips.classes) == 1 and clips.clips.polyphony.max() == 1:
        raise ShotcallerError(
            f"'poly' support needs 2 {split} classes to overlap, and there is 1. "
            "Add classes, or remove 'poly' from support.conditions."
        )
    is_disjoint = protocol == "disjoint"
    recordings_by_label = _select_anchored_rows(clips, clips.contents).groupby("label").recording.unique()
    pools = {
        condition: [_select_anchored_rows(clips, pool) for pool in clips.get_support_pools(condition)]
        for condition in conditions
    }
    support_parts, half_parts = [], [pd.DataFrame(columns=["episode", "label", "recording"])]
    for class_index, label in enumerate(clips.classes):
        recordings = pd.Index(recordings_by_label.get(label, [])).sort_values()
        ranks = _draw_recording_ranks(recordings, label, episode_count, seed)
        is_in_half = ranks < len(recordings) // 2 if is_disjoint else np.ones_like(ranks, dtype=bool)
        if is_disjoint:
            half_episodes, half_recordings = np.nonzero(is_in_half)
            half_parts.append(
                pd.DataFrame({"episode": half_episodes, "label": label, "recording": recordings[half_recordings]})
            )
        for condition in conditions:
            pool = pools[condition][class_index]
            recording_indices = recordings.get_indexer(pool.recording)
            eligible_rows = [np.flatnonzero(episode_half[recording_indices]) for episode_half in is_in_half]
            if not allow_incomplete:
                check_pool_size(min(map(len, eligible_rows)), size, label=label, split=split, condition=condition)
            clip_ids, selected_rows = pool.clip_id.to_numpy(), []
            for episode, rows in enumerate(eligible_rows):
                keys = draw_uniform(seed, f"support {condition}", compute_stable_id(label), episode, clip_ids[rows])
                # Clip ids are in order of time. The last annotation is never support, so that one remains to score.
                shuffled_rows = rows[:-1] if protocol == FIRST_N else rows[np.argsort(keys)]
                if is_disjoint:
                    shuffled_rows = shuffled_rows[_compute_round_robin_order(recording_indices[shuffled_rows])]
                selected_rows.append(shuffled_rows[:size])
            episode_column = np.repeat(np.arange(episode_count), list(map(len, selected_rows)))
            rank_column = np.concatenate([np.arange(len(rows)) for rows in selected_rows])
            selected = pool.iloc[np.concatenate(selected_rows)][["label", "clip_id", "recording"]]
            support_parts.append(selected.assign(support=condition, episode=episode_column, rank=rank_column))
    support = pd.concat(support_parts, ignore_index=True).assign(protocol=protocol)
    halves = pd.concat(half_parts, ignore_index=True).assign(protocol=protocol)
    return support, halves


def _select_anchored_rows(clips: ClipSet, contents: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows of `contents` whose clip is centred on another class's annotation, so that n counts annotations."""
    if "anchor_label" not in clips.clips or clips.clips.anchor_label.isna().all():
        return contents
    return contents[clips.clips.anchor_label.to_numpy()[clips.find_rows(contents.clip_id.to_numpy())] == contents.label]


def _draw_recording_ranks(recordings: pd.Index, label: str, episode_count: int, seed: int) -> NDArray[np.intp]:
    """Return a random permutation of the recordings' indices for each episode: shape (episodes, recordings)."""
    episode_indices = np.arange(episode_count)[:, None]
    keys = draw_uniform(seed, "half", compute_stable_id(label), episode_indices, compute_stable_ids(recordings))
    return np.argsort(np.argsort(keys, axis=1), axis=1)


def _compute_round_robin_order(recording_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the stable order that takes one clip from every recording before a second from any."""
    order = np.argsort(recording_indices, kind="stable")
    sorted_indices = recording_indices[order]
    occurrence_indices = np.empty(len(order), dtype=int)
    occurrence_indices[order] = np.arange(len(order)) - np.searchsorted(sorted_indices, sorted_indices)
    return np.argsort(occurrence_indices, kind="stable")


def check_pool_size(available_count: int, required_count: int, *, label: str, split: str, condition: str) -> None:
    """Raise if the class `label` of `split` has fewer than `required_count` clips that meet `condition`."""
    if available_count < required_count:
        remedy = "Add" if condition == "any" else f"Raise mix.soundscapes.{split.replace('-', '_')}, add"
        raise ShotcallerError(
            f"The class '{label}' ({split}) needs {required_count} '{condition}' clips to draw support from, "
            f"but has as few as {available_count}.\n{remedy} recordings, "
            "or reduce support.sizes or support.conditions."
        )


@dataclass(frozen=True)
class Episodes:
    """The support sets of one protocol, condition and size."""

    protocol: str
    classes: tuple[str, ...]
    # Clip ids, with shape (episodes, classes, size).
    support: NDArray[np.int64]
    # The number of distinct recordings in each support set, with shape (episodes, classes).
    recording_counts: NDArray[np.int64]
    halves: pd.DataFrame
    # The `clip_id` and `recording` of all audio in the support clips. None if those clips are all among the queries.
    support_contents: pd.DataFrame | None = None
    # Shape (episodes, classes): true where the class had too few clips, and is not scored. None if it never had.
    is_excluded: NDArray[np.bool_] | None = None
    # For `first-n`: the `timeline_seconds` of the support clips, by clip id.
    support_ends: pd.Series[float] | None = None

    @classmethod
    def from_tables(cls, support: pd.DataFrame, halves: pd.DataFrame, classes: Sequence[str], size: int) -> Self:
        """Build episodes from the first `size` ranks of `support`, which has one protocol and one condition."""
        support = support[support["rank"] < size]
        support = support.assign(class_index=pd.Index(classes).get_indexer(support.label))
        support = support.sort_values(["episode", "class_index", "rank"])
        clip_ids = support.clip_id.to_numpy().reshape(-1, len(classes), size)
        recording_counts = support.groupby(["episode", "class_index"]).recording.nunique().to_numpy()
        return cls(
            support.protocol.iloc[0], tuple(classes), clip_ids, recording_counts.reshape(clip_ids.shape[:2]), halves
        )

    @classmethod
    def from_artifact(
        cls, directory: Path, classes: Sequence[str], *, condition: str, size: int, exclude_incomplete: bool = True
    ) -> Self:
        """Read the support sets of `condition`, with `size` clips each, from the support artifact in `directory`.

        A set with too few clips is padded from the table PADDING, so that every learner has the same classes.
        With `exclude_incomplete`, its class is not scored in that episode.
        """
        support = schemas.SUPPORT.read_rows(directory, filters=schemas.build_filters(support=condition))
        support, is_excluded = support[support["rank"] < size], None
        if len(padding := PADDING.read_rows(directory)):
            set_sizes = support.groupby(["episode", "label"]).size()
            index = pd.MultiIndex.from_product([range(padding.episode.max() + 1), classes])
            is_incomplete = set_sizes.reindex(index, fill_value=0).to_numpy().reshape(-1, len(classes)) < size
            support, is_excluded = _pad_support(support, padding, size), is_incomplete & exclude_incomplete
        return replace(
            cls.from_tables(support, schemas.HALVES.read_rows(directory), classes, size),
            support_contents=schemas.CONTENTS.read_rows(directory, columns=["clip_id", "recording"]),
            is_excluded=is_excluded,
            support_ends=SUPPORT_ENDS.read_rows(directory).set_index("clip_id").timeline_seconds,
        )

    def __len__(self) -> int:
        return len(self.support)

    def build_unscored_mask(self, queries: ClipSet, episodes: range) -> sparse.csr_array:
        """Return a mask of the `queries` to omit for each of `episodes` and class: shape (episodes * classes, queries).

        `fixed` omits nothing, and `paper` the support clips. `disjoint` omits each clip that contains a recording
        from the support half or from a support clip. `first-n` omits the support's recordings up to its end.
        All queries are omitted for an excluded class.
        """
        mask = self._build_protocol_mask(queries, episodes)
        if self.is_excluded is None:
            return mask
        is_excluded = sparse.csr_array(self.is_excluded[episodes.start : episodes.stop].reshape(-1, 1))
        return (mask + is_excluded @ sparse.csr_array(np.ones((1, len(queries)), dtype=bool))).tocsr()

    def _build_protocol_mask(self, queries: ClipSet, episodes: range) -> sparse.csr_array:
        clip_ids = self.support[episodes.start : episodes.stop]
        set_count = len(episodes) * len(self.classes)
        if self.protocol == "fixed":
            return sparse.csr_array((set_count, len(queries)), dtype=bool)
        sets = pd.DataFrame({"support_set": np.arange(clip_ids.size) // clip_ids.shape[2], "clip_id": clip_ids.ravel()})
        if self.protocol == "paper":
            return _build_set_matrix(sets.support_set, sets.clip_id, set_count, pd.Index(queries.ids))
        contents = queries.contents if self.support_contents is None else self.support_contents
        halves = self.halves[self.halves.episode.between(episodes.start, episodes.stop - 1)]
        class_indices = pd.Index(self.classes).get_indexer(halves.label)
        halves = halves.assign(support_set=(halves.episode - episodes.start) * len(self.classes) + class_indices)
        heard = sets.merge(contents[["clip_id", "recording"]])
        recordings, recording_mask = queries.recording_incidence
        half_mask, heard_mask = (
            _build_set_matrix(table.support_set, table.recording, set_count, recordings) for table in (halves, heard)
        )
        mask = ((half_mask + heard_mask) @ recording_mask.T).tocsr()
        if self.protocol != FIRST_N or self.support_ends is None:
            return mask
        ends = sets.clip_id.map(self.support_ends).groupby(sets.support_set).max().to_numpy()
        set_indices, rows = mask.nonzero()
        is_before_end = queries.clips.timeline_seconds.to_numpy()[rows] < ends[set_indices]
        return build_incidence_matrix(set_indices[is_before_end], rows[is_before_end], mask.shape)


def _pad_support(support: pd.DataFrame, padding: pd.DataFrame, size: int) -> pd.DataFrame:
    """Return `size` ranks for each episode and class: those of `support`, then those of `padding`, repeated."""
    keys = ["episode", "label"]
    rows = pd.concat([support, padding[padding["rank"] < size]]).drop_duplicates([*keys, "clip_id"])
    rows = rows.reset_index(drop=True)
    indices = np.concatenate([np.resize(set_rows, size) for set_rows in rows.groupby(keys).indices.values()])
    return rows.iloc[indices].assign(rank=np.arange(len(indices)) % size)


def _build_set_matrix(set_indices: pd.Series, keys: pd.Series, set_count: int, columns: pd.Index) -> sparse.csr_array:
    """Return a boolean matrix (`set_count`, `columns`) of the pairs whose key is in `columns`."""
    column_indices = columns.get_indexer(keys)
    is_present = column_indices >= 0
    return build_incidence_matrix(
        set_indices.to_numpy(np.int64)[is_present], column_indices[is_present], (set_count, len(columns))
    )
