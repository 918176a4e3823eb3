"""The schema of every Parquet table. Rows join by id, never by position; docs/results.md explains each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

TEXT, ID, INTEGER, REAL, BOOLEAN = pa.string(), pa.int64(), pa.int32(), pa.float64(), pa.bool_()
ROW_GROUP_SIZE = 32_768
# How many of a cell's episodes have rows in `errors`.
ERROR_EPISODE_COUNT = 3
CELL = {"encoder": TEXT, "method": TEXT, "protocol": TEXT, "n_support": INTEGER, "support": TEXT}


# (column, operator, value) conditions, all of which a row must satisfy.
type Filters = list[tuple[str, str, object]]


class CellKey(TypedDict):
    """The values of the `CELL` columns, which identify one cell of an experiment's grid."""

    encoder: str
    method: str
    protocol: str
    n_support: int
    support: str


@dataclass(frozen=True)
class Table:
    """The schema of the file `NAME.parquet`."""

    name: str
    schema: pa.Schema
    # Whether the table starts with the `CELL` columns in a run. A single cell's artifact omits them.
    by_cell: bool = False
    # The columns that `write_rows` fills with nulls if its frame lacks them.
    optional: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The declared column names, without the `CELL` columns."""
        return list(self.schema.names)

    def get_path(self, directory: Path) -> Path:
        """Return the path of this table's file in `directory`."""
        return directory / f"{self.name}.parquet"

    def write_rows(self, frame: pd.DataFrame, directory: Path) -> None:
        """Write the declared columns of `frame` to this table's file in `directory`."""
        frame = frame.assign(**{name: None for name in self.optional if name not in frame})
        table = pa.Table.from_pandas(frame[self.columns], self.schema, preserve_index=False).replace_schema_metadata()
        pq.write_table(table, self.get_path(directory), compression="zstd", row_group_size=ROW_GROUP_SIZE)

    def read_rows(
        self, *directories: Path, columns: list[str] | None = None, filters: Filters | None = None
    ) -> pd.DataFrame:
        """Read and concatenate this table's files. A declared column that the files lack is null.

        Args:
            directories: One or more directories, each with a file of this table.
            columns: The columns to read. The default is all.
            filters: Conditions that select the rows. The default is all rows.
        """
        paths = [str(self.get_path(directory)) for directory in directories]
        schema = self._merge_schema(paths[0])
        return pq.read_table(paths, columns=columns, filters=filters, partitioning=None, schema=schema).to_pandas()

    def _merge_schema(self, path: str) -> pa.Schema:
        """Return the schema of the file at `path`, plus the declared columns that it lacks."""
        stored_schema = pq.read_schema(path)
        absent_fields = [field for field in self.schema if field.name not in stored_schema.names]
        return pa.schema([*stored_schema, *absent_fields])

    def concatenate_parts(self, parts: Iterable[tuple[Path, Mapping[str, object]]], destination: Path) -> None:
        """Concatenate this table's files into one, holding one input file in memory at a time.

        Args:
            parts: Each input directory, with its values for the `CELL` columns. An absent value is written as null.
            destination: The output directory.
        """
        cell_types = CELL if self.by_cell else {}
        schema = pa.schema([*cell_types.items(), *self.schema])
        with pq.ParquetWriter(self.get_path(destination), schema, compression="zstd") as writer:
            for directory, cell_values in parts:
                part = pq.ParquetFile(self.get_path(directory)).read()
                cell_columns = [
                    pa.repeat(pa.scalar(cell_values.get(column), data_type), len(part))
                    for column, data_type in cell_types.items()
                ]
                writer.write_table(pa.table([*cell_columns, *part.columns], schema=schema), ROW_GROUP_SIZE)


def build_filters(**values: object) -> Filters:
    """Return the filters that select the rows in which each named column equals its value."""
    return [(column, "==", value) for column, value in values.items()]


def _declare_table(
    name: str, *, by_cell: bool = False, optional: tuple[str, ...] = (), **columns: pa.DataType
) -> Table:
    return Table(name, pa.schema(columns), by_cell, optional)


CATALOG = _declare_table(
    "catalog",
    optional=("sample_rate",),
    source_id=ID,
    path=TEXT,
    label=TEXT,
    recording=TEXT,
    split=TEXT,
    part=TEXT,
    sha256=TEXT,
    bank=TEXT,
    offset=ID,
    frames=ID,
    span_starts=pa.list_(REAL),
    span_ends=pa.list_(REAL),
    start=REAL,
    end=REAL,
    decode_loss=TEXT,
    grouped_by=TEXT,
    sample_rate=INTEGER,
)
LEFT_OUT = _declare_table("left_out", path=TEXT, label=TEXT, reason=TEXT)
# Only an annotated source has these two.
RECORDINGS = _declare_table("recordings", source_id=ID, path=TEXT, sha256=TEXT, seconds=REAL, group=TEXT, part=TEXT)
ANNOTATIONS = _declare_table(
    "annotations",
    source_id=ID,
    path=TEXT,
    label=TEXT,
    start=REAL,
    end=REAL,
    low_hertz=REAL,
    high_hertz=REAL,
    band_low_hertz=REAL,
    band_high_hertz=REAL,
    snr=REAL,
)

SOUNDSCAPES = _declare_table(
    "soundscapes",
    optional=("time_expansion",),
    soundscape_id=ID,
    split=TEXT,
    seconds=REAL,
    background_id=ID,
    background_time=REAL,
    background_lufs=REAL,
    fade_in_seconds=REAL,
    fade_out_seconds=REAL,
    peak_normalization=BOOLEAN,
    quick_pitch_time=BOOLEAN,
    time_expansion=INTEGER,
)
EVENTS = _declare_table(
    "events",
    optional=("impulse_response_id", "distance_meters"),
    soundscape_id=ID,
    event=INTEGER,
    source_id=ID,
    label=TEXT,
    source_time=REAL,
    source_seconds=REAL,
    onset=REAL,
    semitones=REAL,
    stretch=REAL,
    snr=REAL,
    impulse_response_id=ID,
    distance_meters=REAL,
)
CLIPS = _declare_table(
    "clips",
    optional=("anchor_label", "timeline_seconds"),
    clip_id=ID,
    soundscape_id=ID,
    split=TEXT,
    start=REAL,
    seconds=REAL,
    polyphony=INTEGER,
    use=TEXT,
    # Of annotated recordings: the class of the annotation that the clip is centred on, if any.
    anchor_label=TEXT,
    # With the recordings end to end: the start of a query, or the end of a centred clip and its annotation.
    timeline_seconds=REAL,
)
CONTENTS = _declare_table("contents", clip_id=ID, label=TEXT, recording=TEXT, snr=REAL, labelled=BOOLEAN)
SHARDS = _declare_table("shards", first_id=ID, last_id=ID, clips=INTEGER, audio_digest=TEXT, labels_digest=TEXT)

SUPPORT = _declare_table(
    "support", protocol=TEXT, support=TEXT, episode=INTEGER, label=TEXT, rank=INTEGER, clip_id=ID, recording=TEXT
)
HALVES = _declare_table("halves", protocol=TEXT, episode=INTEGER, label=TEXT, recording=TEXT)

COUNTS = _declare_table(
    "counts",
    by_cell=True,
    classes=TEXT,
    episode=INTEGER,
    label=TEXT,
    stratum=TEXT,
    level=INTEGER,
    positives=INTEGER,
    negatives=REAL,
    scored_positives=INTEGER,
    scored_negatives=INTEGER,
    hits=INTEGER,
    false_alarms=INTEGER,
    average_precision=REAL,
    support_recordings=INTEGER,
    weighted_hits=REAL,
    weighted_false_alarms=REAL,
)
CONFUSION = _declare_table("confusion", by_cell=True, true_label=TEXT, predicted_label=TEXT, count=REAL, clips=ID)
ERRORS = _declare_table("errors", by_cell=True, episode=INTEGER, label=TEXT, error=TEXT, clip_id=ID, logit=REAL)
SUMMARY = _declare_table(
    "summary",
    by_cell=True,
    classes=TEXT,
    stratum=TEXT,
    level=INTEGER,
    metric=TEXT,
    mean=REAL,
    ci_low=REAL,
    ci_high=REAL,
    episode_ci_low=REAL,
    episode_ci_high=REAL,
    n_classes=INTEGER,
    n_positives=ID,
    support_recordings=REAL,
    max_support_recordings=INTEGER,
    chance_level=REAL,
)
CURVES = _declare_table("curves", by_cell=True, step=INTEGER, training_loss=REAL, validation_loss=REAL)
TUNING = _declare_table("tuning", by_cell=True, setting=TEXT, value=REAL, f_measure=REAL, chosen=BOOLEAN)

# The tables of a finished run, by name.
RUN_TABLES = {
    table.name: table
    for table in (
        *(SUMMARY, COUNTS, CONFUSION, ERRORS, SUPPORT, HALVES, CURVES, TUNING),
        *(CATALOG, LEFT_OUT, SOUNDSCAPES, EVENTS, CLIPS, CONTENTS),
    )
}
