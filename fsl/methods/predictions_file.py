"""The file behind `predictions:FILE`: an external method's scores, as Parquet or CSV. This module imports no torch."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
from numpy.typing import NDArray

from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.files.hashing import hash_file, verify_unchanged
from fsl.files.key_checks import match_keys, reject_rows, require_columns, require_finite
from fsl.methods.probabilities import convert_to_logits
from fsl.store.schemas import ID, REAL, TEXT

CELL_TYPES = {"protocol": TEXT, "support": TEXT, "n_support": ID}
COLUMN_TYPES = {**CELL_TYPES, "episode": ID, "label": TEXT, "clip_id": ID, "score": REAL}
KEY_COLUMNS = list(COLUMN_TYPES)[:-1]
PARQUET_MAGIC = b"PAR1"
ADVICE = "It needs one row for each episode, label and clip, as in the scores of `shotcaller export` for one method."

# The values of `CELL_TYPES`.
type Cell = tuple[str, str, int]


@dataclass(frozen=True)
class CellLogits:
    """One cell's logits: `novel` (episodes, classes, clips), and `base` ([0, 1 or episodes], classes, clips)."""

    base: NDArray[np.float32]
    novel: NDArray[np.float32]


@dataclass(frozen=True)
class PredictionsFile:
    """A table of scores at `path`, with its SHA-256, and the cells that it may have rows for."""

    path: Path
    sha256: str
    cells: tuple[Cell, ...]

    @classmethod
    def from_path(cls, path: Path, experiment: Experiment) -> Self:
        """Check the columns of the file `path`, and hash it."""
        if not path.is_file():
            raise ShotcallerError(f"predictions:{path} is not a file. Name a Parquet or CSV table of scores.")
        with _open_dataset(path):
            grid = (experiment.evaluation.protocols, experiment.support.conditions, experiment.support.sizes)
            return cls(path, hash_file(path), tuple(itertools.product(*grid)))

    def read_logits(
        self, cell: Cell, episode_count: int, labels: tuple[str, ...], base_count: int, clip_ids: NDArray[np.int64]
    ) -> CellLogits:
        """Read the rows of `cell`, and raise `ShotcallerError` unless they have exactly the expected keys.

        The first `base_count` of `labels` are base classes. They may have no rows, rows of episode 0, or all rows.
        """
        shape = (episode_count, len(labels), len(clip_ids))
        # The pages of absent base episodes are never written, so they take no memory.
        logits, row_counts = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
        axes = {"episode": pd.RangeIndex(episode_count), "label": pd.Index(labels), "clip_id": pd.Index(clip_ids)}
        unknown_keys = []
        for rows in self._iterate_rows(cell):
            indices = np.stack([axis.get_indexer(rows[name]) for name, axis in axes.items()])
            is_known = (indices >= 0).all(axis=0) & (rows[list(CELL_TYPES)] == list(cell)).all(axis=1).to_numpy()
            unknown_keys.append(rows.loc[~is_known, KEY_COLUMNS])
            flat_indices = np.ravel_multi_index(tuple(indices[:, is_known]), shape)
            logits.ravel()[flat_indices] = convert_to_logits(rows.score.to_numpy()[is_known])
            flat_indices, counts = np.unique(flat_indices, return_counts=True)
            row_counts.ravel()[flat_indices] = np.minimum(row_counts.ravel()[flat_indices] + counts, 2)
        base_counts = row_counts[:, :base_count]
        base_episode_count = episode_count if base_counts[1:].any() else int(base_counts.any())
        base_counts[base_episode_count:] = 1
        self._check_keys(cell, axes, row_counts, unknown_keys)
        return CellLogits(logits[:base_episode_count, :base_count], logits[:, base_count:])

    def _iterate_rows(self, cell: Cell) -> Iterator[pd.DataFrame]:
        """Yield batches of the rows of `cell` and of the rows of no cell, after checking their scores."""
        is_excluded = ds.scalar(False)
        for other_cell in set(self.cells) - {cell}:
            protocol, condition, size = (
                ds.field(name) == value for name, value in zip(CELL_TYPES, other_cell, strict=True)
            )
            is_excluded |= protocol & condition & size
        columns = {name: ds.field(name).cast(data_type) for name, data_type in COLUMN_TYPES.items()}
        invalid_batches = []
        with verify_unchanged(self.path, self.sha256), _open_dataset(self.path) as dataset:
            for batch in dataset.to_batches(
                columns=columns, filter=~is_excluded | is_excluded.is_null(), use_threads=False
            ):
                rows = batch.to_pandas()
                invalid_batches.append(rows[~rows.score.between(0, 1)])
                yield rows
        if invalid_batches:
            rows = pd.concat(invalid_batches)
            require_finite(rows.score.to_numpy(), rows[KEY_COLUMNS], file_name=str(self.path))
            reject_rows(rows[KEY_COLUMNS], "a score outside [0, 1]", file_name=str(self.path))

    def _check_keys(
        self, cell: Cell, axes: dict[str, pd.Index], row_counts: NDArray[np.uint8], unknown_keys: list[pd.DataFrame]
    ) -> None:
        """Pass only the invalid keys to `match_keys`, since a cell can have tens of millions of valid ones."""

        def list_keys(mask: NDArray[np.bool_]) -> pd.DataFrame:
            values = {name: axis[indices] for (name, axis), indices in zip(axes.items(), mask.nonzero(), strict=True)}
            return pd.DataFrame(dict(zip(CELL_TYPES, cell, strict=True)) | values)

        if (row_counts == 1).all() and not any(map(len, unknown_keys)):
            return
        duplicate_keys = list_keys(row_counts > 1)
        actual_keys = pd.concat([duplicate_keys, duplicate_keys, *unknown_keys], ignore_index=True)
        match_keys(actual_keys, list_keys(row_counts != 1), file_name=str(self.path), advice=ADVICE)


@contextmanager
def _open_dataset(path: Path) -> Iterator[ds.Dataset]:
    """Yield the table at `path` if it has the required columns. A read error becomes a `ShotcallerError`."""
    try:
        with path.open("rb") as file:
            is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        csv_format = ds.CsvFileFormat(convert_options=pyarrow.csv.ConvertOptions(column_types=COLUMN_TYPES))
        dataset = ds.dataset(path, format="parquet" if is_parquet else csv_format)
        require_columns(dataset.schema.names, list(COLUMN_TYPES), file_name=str(path))
        yield dataset
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = str(error).splitlines()[0][:300]
        raise ShotcallerError(f"{path} can't be read as a Parquet or CSV table of scores: {reason}") from None
