"""Streaming per-clip scores to Parquet, with the labels and weights that reproduce the summary."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy import special

from fsl.evaluation.counts import Scorer, get_base_clip_weight, is_reweighted, iterate_unscored_rows
from fsl.evaluation.support import Episodes
from fsl.methods.base import Learner
from fsl.methods.context import Queries
from fsl.methods.episode_runner import LogitBatch, iterate_logit_batches
from fsl.runs.export import check_free_space
from fsl.runs.score_selection import BYTES_PER_SCORE_ROW, SELECTION_ADVICE, ScoreSelection
from fsl.store.export_schemas import SCORES
from fsl.store.schemas import CellKey

ROWS_PER_ROW_GROUP = 2**19

type LoadedCell = tuple[CellKey, Learner, Queries, Episodes]


def write_scores(cells: Iterable[LoadedCell], selection: ScoreSelection, output_directory: Path) -> None:
    """Score the episodes and clips of `selection` in each of `cells`, holding one batch of logits at a time."""
    check_free_space(output_directory, BYTES_PER_SCORE_ROW * selection.row_count, SELECTION_ADVICE)
    with pq.ParquetWriter(SCORES.get_path(output_directory), SCORES.schema, compression="zstd") as writer:
        for key, learner, queries, episodes in cells:
            scorer = Scorer(queries.clips, get_base_clip_weight(episodes.protocol))
            rows = np.flatnonzero(np.isin(queries.clips.ids, selection.clip_ids))
            for batch in iterate_logit_batches(
                learner, queries, episodes, include_base=True, episode_ranges=selection.episode_ranges
            ):
                _write_row_groups(writer, _tabulate_detectors(key, scorer, batch, rows))


def _write_row_groups(writer: pq.ParquetWriter, tables: Iterable[pa.Table]) -> None:
    pending_tables = []
    for table in tables:
        pending_tables.append(table)
        if len(pending_tables) * len(table) >= ROWS_PER_ROW_GROUP:
            writer.write_table(pa.concat_tables(pending_tables))
            pending_tables.clear()
    if pending_tables:
        writer.write_table(pa.concat_tables(pending_tables))


def _tabulate_detectors(key: CellKey, scorer: Scorer, batch: LogitBatch, rows: NDArray[np.intp]) -> Iterator[pa.Table]:
    """Yield the `SCORES` rows of each detector of `batch`, for the query rows `rows`."""

    def repeat_values(**values: object) -> dict[str, pa.Array]:
        return {
            name: pa.repeat(pa.scalar(value, SCORES.schema.field(name).type), len(rows))
            for name, value in values.items()
        }

    shared_columns = {**repeat_values(**key, classes=batch.class_group), "clip_id": pa.array(scorer.queries.ids[rows])}
    for detector, unscored_rows in enumerate(iterate_unscored_rows(batch.unscored, len(batch.logits))):
        class_index = batch.class_indices[detector]
        weights = scorer.compute_sample_weights(class_index, unscored_rows, reweight=is_reweighted(key["protocol"]))[
            rows
        ]
        targets = np.zeros(len(scorer.queries), dtype=bool)
        targets[scorer.positives[class_index]] = True
        columns = {
            **shared_columns,
            **repeat_values(episode=batch.episode_indices[detector], label=scorer.queries.classes[class_index]),
            # In float32, every logit above 17 would give 1, and the ties would change average precision.
            "score": special.expit(batch.logits[detector, rows].astype(np.float64)),
            "target": targets[rows],
            "is_scored": weights > 0,
            "sample_weight": weights,
        }
        yield pa.table(columns, schema=SCORES.schema)
