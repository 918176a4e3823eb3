"""Splitting a plan into shards, each identified by digests of its audio and labels."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.mixing.plan import Plan
from fsl.store import schemas

SOUNDSCAPES_PER_SHARD = 500


def split_into_shards(plan: Plan, contents: pd.DataFrame, catalog: pd.DataFrame) -> pd.DataFrame:
    """Return each shard's range of soundscape ids, with digests of its audio and of its labels.

    The audio digest covers the sources' bytes and intervals, so an edited file changes only the shards that use it.
    """
    ids = plan.soundscapes.soundscape_id.to_numpy()
    first_ids = ids[::SOUNDSCAPES_PER_SHARD]
    last_ids = np.append(ids[SOUNDSCAPES_PER_SHARD - 1 :: SOUNDSCAPES_PER_SHARD], ids[-1])[: len(first_ids)]
    sources = catalog.drop_duplicates("source_id").set_index("source_id")
    audio_ids = sources.sha256 + " " + sources.start.map(repr) + " " + sources.end.map(repr)

    def identify_audio(source_ids: pd.Series[int]) -> pd.Series[str]:
        # Generated audio is not in the catalog, and its id determines it.
        return source_ids.map(audio_ids).fillna(source_ids.astype("str"))

    events = plan.events.assign(source_id=identify_audio(plan.events.source_id)).drop(columns="label")
    soundscapes = plan.soundscapes.assign(background_id=identify_audio(plan.soundscapes.background_id))
    # Unlabelled sounds count too: they exclude a clip from training when their class is held out.
    labels = contents.merge(plan.clips[["clip_id", "soundscape_id", "use"]])

    def hash_rows_by_shard(table: pd.DataFrame) -> list[NDArray[np.uint64]]:
        hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
        return np.split(hashes, np.searchsorted(table.soundscape_id, first_ids[1:]))

    def compute_shard_digests(*tables: pd.DataFrame) -> list[str]:
        shards = zip(*map(hash_rows_by_shard, tables), strict=True)
        return [hashlib.sha256(np.concatenate(shard).tobytes()).hexdigest()[:24] for shard in shards]

    columns = (
        first_ids,
        last_ids,
        np.diff(np.searchsorted(plan.clips.soundscape_id, first_ids), append=len(plan.clips)),
        compute_shard_digests(
            soundscapes, events, plan.clips[["clip_id", "soundscape_id", "split", "start", "seconds"]]
        ),
        compute_shard_digests(labels[["soundscape_id", "clip_id", "use", "label", "labelled", "snr"]]),
    )
    shards = pd.DataFrame(dict(zip(schemas.SHARDS.columns, columns, strict=True)))
    return shards[shards.clips > 0]
