"""`embeddings:FILE`: embeddings that another program computed, in a Parquet or CSV table with a row for each clip."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError
from fsl.files.key_checks import match_keys, reject_rows, require_columns
from fsl.files.user_tables import DELIMITERS, normalize_heading
from fsl.store import schemas

ROWS_PER_BATCH = 4_096
SAMPLE_BYTES = 2**20
ROW_IDS_FILE, ROWS_FILE = "row_ids.npy", "rows.float32"
# A table that was derived from an export may retain these. They are not dimensions.
METADATA_COLUMNS = (*schemas.CLIPS.columns, "path", "file", "filename", "label", "labels", "is_query", "index")
HEADINGS = {normalize_heading(name): name for name in ("embedding", *METADATA_COLUMNS)}
PANDAS_INDEX_COLUMN = re.compile(r"Unnamed: \d+|__index_level_\d+__")
KEY_ADVICE = "It needs one row for each clip that `shotcaller export` writes for this experiment, with the same seed."


def create_encoder(spec: EncoderSpec) -> NoReturn:
    """Raise, since a table can't embed audio."""
    raise ShotcallerError(f"{spec.name} has embeddings of its run's clips only, and can't embed other audio.")


def import_embeddings(path: Path, clip_ids: NDArray[np.int64], output_directory: Path) -> int:
    """Copy the table `path` to `output_directory`, a batch at a time, and return its number of dimensions.

    Raises:
        ShotcallerError: Unless it has exactly one finite embedding for each of the distinct `clip_ids`.
    """
    id_batches, finite_masks = [np.empty(0, np.int64)], [np.empty(0, bool)]
    dimension_count = 0
    with (output_directory / ROWS_FILE).open("wb") as file:
        for batch in _read_batches(path):
            id_batches.append(_parse_clip_ids(batch, path))
            values = _parse_vectors(batch, path, dimension_count)
            finite_masks.append(np.isfinite(values).all(axis=1))
            dimension_count = values.shape[1]
            file.write(values.tobytes())
    keys = pd.DataFrame({"clip_id": np.concatenate(id_batches)})
    match_keys(keys, pd.DataFrame({"clip_id": clip_ids}), file_name=str(path), advice=KEY_ADVICE)
    reject_rows(keys[~np.concatenate(finite_masks)], "a value that is not a finite number", file_name=str(path))
    np.save(output_directory / ROW_IDS_FILE, keys.clip_id.to_numpy())
    return dimension_count


def read_imported_rows(directory: Path, clip_ids: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the embeddings of `clip_ids` that `import_embeddings` wrote to `directory`, shape (clips, dimensions)."""
    row_ids = np.load(directory / ROW_IDS_FILE)
    rows = np.memmap(directory / ROWS_FILE, np.float32, "r").reshape(len(row_ids), -1)
    return np.asarray(rows[pd.Index(row_ids).get_indexer(clip_ids)])


def _read_batches(path: Path) -> Iterator[pd.DataFrame]:
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    batches: Iterator[pd.DataFrame]
    try:
        if sample.startswith(b"PAR1"):
            record_batches = pq.ParquetFile(path).iter_batches(ROWS_PER_BATCH)
            batches = (batch.to_pandas(ignore_metadata=True) for batch in record_batches)
        else:
            batches = _read_text_batches(path, sample)
        for batch in batches:
            batch.columns = [HEADINGS.get(normalize_heading(name), name.strip()) for name in batch.columns]
            require_columns(list(batch.columns), ["clip_id"], file_name=str(path))
            if len(batch := batch.dropna(how="all")):
                yield batch
    except (pa.ArrowException, ValueError) as error:
        raise ShotcallerError(f"{path} can't be read as Parquet or CSV: {str(error).strip()[:200]}") from None


def _read_text_batches(path: Path, sample: bytes) -> Iterator[pd.DataFrame]:
    encoding = "utf-16" if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    header, _, body = sample.decode(encoding, errors="replace").lstrip().partition("\n")
    delimiter = max(DELIMITERS, key=header.count)
    with pd.read_csv(
        path,
        sep=delimiter,
        decimal="," if delimiter != "," and "," in body and "." not in body else ".",
        encoding=encoding,
        encoding_errors="replace",
        skipinitialspace=True,
        low_memory=False,
        chunksize=ROWS_PER_BATCH,
    ) as reader:
        yield from reader


def _parse_clip_ids(batch: pd.DataFrame, path: Path) -> NDArray[np.int64]:
    clip_ids = pd.to_numeric(batch.clip_id, errors="coerce")
    reject_rows(batch.loc[clip_ids % 1 != 0, ["clip_id"]], "a clip_id that is not an integer", file_name=str(path))
    return np.asarray(clip_ids, np.int64)


def _parse_vectors(batch: pd.DataFrame, path: Path, dimension_count: int) -> NDArray[np.float32]:
    """Return shape (rows, dimensions), with NaN for an invalid cell. `dimension_count` is 0 for the first batch."""
    # A value that overflows float32 becomes inf, which the caller reports.
    with np.errstate(over="ignore"):
        if "embedding" not in batch:
            names = [name for name in batch if name not in METADATA_COLUMNS and not PANDAS_INDEX_COLUMN.fullmatch(name)]
            values = batch[names].apply(pd.to_numeric, errors="coerce")
            if not names or (not dimension_count and values.isna().all().any()):
                found = f"'{values.isna().all().idxmax()[:40]}' has no numbers" if names else "it has neither"
                raise ShotcallerError(f"{path} needs a list column 'embedding', or numeric columns, but {found}.")
            return np.asarray(values.to_numpy(np.float32, na_value=np.nan))
        vectors = [_parse_vector(cell) for cell in batch.embedding]
    lengths = pd.Series([len(vector) for vector in vectors], index=batch.index)
    expected_length = dimension_count or max(1, int(lengths.mode().iloc[-1]))
    fault = f"an embedding that is not a list of {expected_length} numbers"
    reject_rows(batch.loc[lengths != expected_length, ["clip_id"]], fault, file_name=str(path))
    return np.stack(vectors)


def _parse_vector(cell: object) -> NDArray[np.float32]:
    """Return the numbers in a list, or in text such as `[0.5, 1]` or `[0.5 1]`. Anything else gives no numbers."""
    items = re.findall(r"[^\s,;()\[\]]+", cell) if isinstance(cell, str) else cell
    try:
        return np.asarray(items, np.float32).ravel()
    except ValueError, TypeError:
        return np.empty(0, np.float32)
