"""The unlabelled audio that a method may use for a class: clips of recordings that are not scored for that class."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fsl.evaluation.support import Episodes
from fsl.methods.context import ClipIds, MethodContext
from fsl.mixing.clipset import ClipSet, build_incidence_matrix
from fsl.store import schemas
from fsl.training.base import select_spaced_rows


@dataclass(frozen=True, eq=False)
class UnlabelledPool:
    """The clips that may be available to a detector. It exposes their ids, and no labels.

    Attributes:
        clip_ids: Shape (clips,).
        queries: The clips that are scored.
        recording_mask: Shape (clips, recordings of `queries`): true where a clip contains audio of the recording.
    """

    clip_ids: ClipIds
    queries: ClipSet
    recording_mask: sparse.csr_array

    @classmethod
    def from_context(cls, context: MethodContext, stage: str, base_clip_limit: int) -> Self:
        """Collect the clips of the novel split of `stage` (`val` or `test`), and base clips that are never scored.

        `base_clip_limit` is the most base clips. They make the novel classes rare, as they are in real audio.
        """
        queries = context.get_queries(stage).clips
        recordings, _ = queries.recording_incidence
        plans = [directory for split, directory in context.plans.items() if split != f"base-{stage}"]
        clips = schemas.CLIPS.read_rows(*plans, columns=["clip_id", "split"])
        contents = schemas.CONTENTS.read_rows(*plans, columns=["clip_id", "recording"])
        contents = contents[contents.recording.isin(recordings)]
        has_query_recording = clips.clip_id.isin(contents.clip_id)
        # A query with no recording can't be excluded by its recording, so it is always scored.
        novel_ids = clips.clip_id[
            (clips.split == f"novel-{stage}") & (has_query_recording | ~clips.clip_id.isin(queries.ids))
        ]
        base_ids = clips.clip_id[clips.split.str.startswith("base-") & ~has_query_recording].to_numpy()
        clip_ids = np.union1d(novel_ids, base_ids[select_spaced_rows(len(base_ids), base_clip_limit)])
        contents = contents[contents.clip_id.isin(clip_ids)]
        rows, columns = pd.Index(clip_ids).get_indexer(contents.clip_id), recordings.get_indexer(contents.recording)
        return cls(clip_ids, queries, build_incidence_matrix(rows, columns, (len(clip_ids), len(recordings))))

    def build_availability_mask(self, episodes: Episodes, episode_range: range) -> NDArray[np.bool_]:
        """Return which clips each detector may use, of shape (episodes, classes, clips).

        A clip is available if none of its recordings is audible in any query that the detector is scored on.
        """
        incidence = self.queries.recording_incidence[1].astype(np.float32)
        unscored = episodes.build_unscored_mask(self.queries, episode_range).astype(np.float32)
        is_scored_recording = (unscored @ incidence).toarray() < incidence.sum(axis=0)
        scored_counts = self.recording_mask.astype(np.float32) @ is_scored_recording.T.astype(np.float32)
        return np.asarray(scored_counts.T == 0).reshape(len(episode_range), len(episodes.classes), -1)
