"""The stages that read `embeddings:FILE`: one validates the whole table, and one copies each shard's rows."""

import json
from collections.abc import Sequence

import numpy as np

from fsl.config.encoder_registry import PROFILE_FILE, EncoderProfile
from fsl.encoders.external import import_embeddings, read_imported_rows
from fsl.encoders.spec import verify_weights
from fsl.store import schemas
from fsl.store.sharded_array import write_shard
from tasks.arguments import ArtifactRef
from tasks.shards import Shard
from tasks.stage import JobPaths, Stage
from tasks.weights import EncoderRef

VERSION = 1


def write_imported_table(paths: JobPaths, *, encoder: EncoderRef, plans: Sequence[ArtifactRef]) -> None:
    """Check the table of `encoder` against the clips of `plans`, and write its rows and its profile."""
    assert encoder.spec.weights, "resolve_encoder sets weights for every embeddings: encoder"
    clip_ids = np.unique(np.concatenate([schemas.CLIPS.read_rows(plan.directory).clip_id for plan in plans]))
    with verify_weights([encoder.spec]):
        dimension_count = import_embeddings(encoder.spec.weights, clip_ids, paths.output_directory)
    profile = EncoderProfile(
        precision="float32",
        standardised_cosine=None,
        parameters=0,
        dimensions=dimension_count,
        clips_per_second=0.0,
        device="external",
    )
    (paths.output_directory / PROFILE_FILE).write_text(json.dumps(profile))


def write_imported_shard(paths: JobPaths, *, shard: Shard, table: ArtifactRef) -> None:
    """Write the rows of the imported `table` that belong to the clips of `shard`."""
    clip_ids = shard.read_plan().clips.clip_id.to_numpy()
    write_shard(paths.output_directory, clip_ids, read_imported_rows(table.directory, clip_ids))


IMPORT_TABLE = Stage("import-embeddings", "embeddings", VERSION, write_imported_table)
IMPORT_SHARD = Stage("select-embeddings", "embeddings", VERSION, write_imported_shard)
