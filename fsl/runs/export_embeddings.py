"""Exporting a run's stored embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list
from fsl.runs import Run
from fsl.runs.export import check_free_space
from fsl.store.artifacts import matches_manifest
from fsl.store.export_schemas import EMBEDDINGS
from fsl.store.sharded_array import ShardedArray

VALUES_PER_ROW_GROUP = 2**23


def open_embeddings(run: Run, encoders: Sequence[str] = ()) -> ShardedArray:
    """Return the embeddings of `run` by its only encoder, or by the one name in `encoders`."""
    models = run.record["models"]
    if not models:
        raise ShotcallerError(
            f"The run {run.id} has no embeddings to export. Run its experiment with a method such as prototype."
        )
    names = list(dict.fromkeys(encoders or models))
    if len(names) > 1:
        raise ShotcallerError(f"embeddings.parquet holds one encoder. Pass --encoder: {format_truncated_list(names)}.")
    if names[0] not in models:
        raise ShotcallerError(f"The run {run.id} has no encoder '{names[0]}'. {format_suggestion(names[0], models)}")
    directories = [run.home / "store" / name for name in models[names[0]]["embeddings"]]
    if not all(map(matches_manifest, directories)):
        raise ShotcallerError(
            f"The embeddings of the run {run.id} are not in the home {run.home}.\n"
            "Pass the run's own home as --home, or if it was pruned, run its experiment again."
        )
    return ShardedArray(directories)


def write_embeddings(embeddings: ShardedArray, clip_ids: NDArray[np.int64], output_directory: Path) -> None:
    """Write the rows `clip_ids` of `embeddings` to `embeddings.parquet`, one row group in memory at a time."""
    (dimension_count,) = embeddings.shape
    check_free_space(output_directory, np.dtype(np.float32).itemsize * dimension_count * len(clip_ids))
    batch_size = max(1, VALUES_PER_ROW_GROUP // dimension_count)
    with pq.ParquetWriter(EMBEDDINGS.get_path(output_directory), EMBEDDINGS.schema, use_dictionary=False) as writer:
        for start in range(0, len(clip_ids), batch_size):
            batch_ids = clip_ids[start : start + batch_size]
            vectors = pa.FixedSizeListArray.from_arrays(embeddings.take_rows(batch_ids).ravel(), dimension_count)
            writer.write_table(pa.table([batch_ids, vectors], schema=EMBEDDINGS.schema))
