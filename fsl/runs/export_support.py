"""Exporting the support draws, with the keys of the exported scores."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fsl.config.annotated import FIRST_N
from fsl.errors import ShotcallerError
from fsl.evaluation.support import draw_support
from fsl.files.csv_export import format_csv
from fsl.mixing.clipset import ClipSet
from fsl.mixing.plan import build_split_filters
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.export_schemas import SUPPORT_DRAWS


def load_support(run: Run) -> pd.DataFrame:
    """Return the `support` table of `run`. For a dataset-only run, draw the one that a full run would have."""
    if len(stored_support := run.support):
        return stored_support
    experiment = run.experiment
    if not run.record["classes"]["novel-test"]:
        raise ShotcallerError(f"The run {run.id} has no novel test classes to draw support for.")
    filters = build_split_filters("clip_id", "novel-test")
    candidates = run.read_table(schemas.CLIPS, filters=[*filters, ("use", "in", ["support", "both"])])
    contents = run.read_table(schemas.CONTENTS, filters=filters)
    clips = ClipSet(
        candidates.sort_values("clip_id", ignore_index=True),
        contents[contents.clip_id.isin(candidates.clip_id)],
        tuple(run.record["classes"]["novel-test"]),
    )
    return pd.concat(
        draw_support(
            clips,
            split="novel-test",
            protocol=protocol,
            conditions=experiment.support.conditions,
            size=max(experiment.support.sizes),
            episode_count=1 if protocol == FIRST_N else experiment.evaluation.episodes,
            seed=experiment.support.seed,
            allow_incomplete=experiment.source.kind == "annotated",
        )[0]
        for protocol in experiment.evaluation.protocols
    )


def write_support(run: Run, support: pd.DataFrame, output_directory: Path) -> None:
    """Write `support`, from `load_support`, as Parquet and CSV, with the rows of each of the run's support sizes."""
    path = SUPPORT_DRAWS.get_path(output_directory)
    with (
        pq.ParquetWriter(path, SUPPORT_DRAWS.schema, compression="zstd") as writer,
        path.with_suffix(".csv").open("wb") as csv_file,
    ):
        for _, draws in support.groupby(["protocol", "support"], sort=False):
            for size in run.experiment.support.sizes:
                rows = draws[draws["rank"] < size].assign(n_support=size)[SUPPORT_DRAWS.columns]
                writer.write_table(pa.Table.from_pandas(rows, SUPPORT_DRAWS.schema, preserve_index=False))
                header, _, body = format_csv(rows).partition(b"\n")
                csv_file.write(body if csv_file.tell() else header + b"\n" + body)
