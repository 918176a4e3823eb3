"""Tables that users write (delimited text, JSON Lines or Parquet), with columns identified by their headings."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.number_parsing import infer_decimal_mark, parse_number
from fsl.files.text_decoding import read_text

# For each column name, its accepted headings after `normalize_heading`, in order of precedence.
Headings = Mapping[str, Sequence[str]]

SECONDS_SUFFIXES = ("", "s", "sec", "secs", "seconds", "time", "times", "timesec", "timeseconds")
COMMON_HEADINGS: Headings = {
    "path": (
        *("path", "filepath", "file", "filename", "fname", "relativepath", "slicefilename"),
        *("audiopath", "audiofilepath", "audiofile", "audiofilename", "soundfile", "audio"),
    ),
    "label": ("label", "class", "category", "labels", "classname", "eventlabel", "primarylabel", "species"),
    "start": tuple(word + suffix for word in ("start", "begin", "onset") for suffix in SECONDS_SUFFIXES),
    "end": tuple(word + suffix for word in ("end", "stop", "offset") for suffix in SECONDS_SUFFIXES),
}
NUMERIC_COLUMNS = ("start", "end", "duration", "file_offset", "low_hertz", "high_hertz", "score")
MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
DELIMITERS = ",\t;|"
HEADER_SEARCH_ROWS = 30
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


class UnknownFormatError(ShotcallerError):
    """The file is not in the requested format, as opposed to being in that format with an invalid row."""


class Row(NamedTuple):
    """A row's number (in a text file, its line number) and its cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class UserTable:
    """A table of stripped text cells. Every row is as long as `header`, and `columns` maps names to indices."""

    path: Path
    header: list[str]
    columns: dict[str, int]
    rows: list[Row]
    delimiter: str | None

    def get_text(self, row: Row, column: str) -> str:
        """Return a cell's text, or "" if the table has no such column."""
        return row.cells[self.columns[column]] if column in self.columns else ""

    def require_text(self, row: Row, column: str) -> str:
        """Return a cell's text. Raises ShotcallerError if it is empty."""
        if text := self.get_text(row, column):
            return text
        raise self._build_missing_cell_error(row, column)

    def get_number(self, row: Row, column: str) -> float | None:
        """Return the value in one of NUMERIC_COLUMNS, or None if it is missing."""
        text = self.get_text(row, column)
        if text.casefold() in MISSING_NUMBERS:
            return None
        try:
            return parse_number(text, self._decimal_mark)
        except ValueError as error:
            heading = self.header[self.columns[column]]
            raise ShotcallerError(f"{self.locate_row(row)}: {heading} {text[:40]!r} {error}.") from None

    def require_number(self, row: Row, column: str) -> float:
        """Return the value in one of NUMERIC_COLUMNS. Raises ShotcallerError if it is missing."""
        if (value := self.get_number(row, column)) is None:
            raise self._build_missing_cell_error(row, column)
        return value

    def require_interval(self, row: Row) -> tuple[float, float]:
        """Return (start, end) in seconds, from `start` and either `end` or `duration`."""
        start = self.require_number(row, "start")
        if "end" not in self.columns and "duration" in self.columns:
            end = start + self.require_number(row, "duration")
        else:
            end = self.require_number(row, "end")
        if end < start:
            raise ShotcallerError(f"{self.locate_row(row)}: end {end:g} is before start {start:g}.")
        return start, end

    def locate_row(self, row: Row) -> str:
        """Return the file and row number, for an error message."""
        return f"{self.path}, row {row.number}"

    def _build_missing_cell_error(self, row: Row, column: str) -> ShotcallerError:
        return ShotcallerError(f"{self.locate_row(row)} has no {column}. Fill it in, or delete the row.")

    @cached_property
    def _decimal_mark(self) -> str | None:
        texts = {self.get_text(row, name) for name in NUMERIC_COLUMNS if name in self.columns for row in self.rows}
        return infer_decimal_mark(texts, "," if self.delimiter == ";" else None)


def read_table(path: Path, headings: Headings, required: Collection[str], *, literal_quotes: bool = False) -> UserTable:
    """Read the table whose header has all `required` columns of `headings`.

    In delimited text, the header is the first such row under any of DELIMITERS. Rows above it, empty rows,
    `#` comments and repetitions of the header are skipped. With `literal_quotes`, a tab-delimited table has
    one row per line, and its quotes are text except as `unquote_cell` describes.

    Raises UnknownFormatError if there is no such header, and ShotcallerError for a malformed row.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UnknownFormatError(f"{path} is a workbook. Save its sheet as CSV.")
    candidates: Iterable[tuple[str | None, Iterator[Row]]]
    if path.suffix.lower() == ".parquet":
        candidates = [(None, _read_parquet_rows(path, headings))]
    elif re.match(r'\s*(\[\s*)?\{\s*"', text := read_text(path)):
        candidates = [(None, _parse_json_rows(path, text))]
    else:
        candidates = ((delimiter, _parse_text_rows(path, text, delimiter, literal_quotes)) for delimiter in DELIMITERS)
    first_cells: list[str] = []
    for delimiter, rows in candidates:
        for row in itertools.islice(rows, HEADER_SEARCH_ROWS if delimiter else 1):
            header = [cell.strip() for cell in row.cells]
            first_cells = first_cells or header
            columns = _find_columns(header, headings)
            if all(name in columns for name in required):
                _check_unique_headings(path, header, columns)
                table = UserTable(path, header, columns, [], delimiter)
                return replace(table, rows=list(_clean_rows(table, required, rows)))
    raise UnknownFormatError(
        f"{path} needs a header row with {format_truncated_list(map(repr, required))}, "
        f"but starts with {','.join(first_cells)[:80]!r}."
    )


def normalize_heading(heading: str) -> str:
    """Return `heading` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", heading.casefold())


def normalize_name(name: str) -> str:
    """Return a label or an id in NFC, with each run of whitespace or NUL padding replaced by one space."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", " ").split())


def unquote_cell(cell: str, *, always: bool) -> str:
    """Remove CSV quoting from a cell of a format that has none, but that a spreadsheet may have saved.

    Only a completely quoted cell is changed, and unless `always` is set, only if it contains a doubled quote.
    """
    quoted = QUOTED_CELL.fullmatch(cell.strip())
    return quoted[1].replace('""', '"') if quoted and (always or '""' in quoted[1]) else cell


def _find_columns(header: list[str], headings: Headings) -> dict[str, int]:
    normalized = [normalize_heading(heading) for heading in header]
    matches = {
        name: [normalized.index(alias) for alias in aliases if alias in normalized]
        for name, aliases in headings.items()
    }
    return {name: indices[0] for name, indices in matches.items() if indices}


def _check_unique_headings(path: Path, header: list[str], columns: dict[str, int]) -> None:
    normalized = [normalize_heading(heading) for heading in header]
    for index in columns.values():
        if normalized.count(normalized[index]) > 1:
            raise ShotcallerError(f"{path} has two '{header[index]}' columns. Keep one.")


def _clean_rows(table: UserTable, required: Collection[str], rows: Iterable[Row]) -> Iterator[Row]:
    path, header, columns = table.path, table.header, table.columns
    last_required_index = max(columns[name] for name in required)
    for number, raw_cells in rows:
        # An unclosed quote makes one cell of all the lines below it.
        if table.delimiter and any(cell.count("\n") > 1 and cell.endswith("\n") for cell in raw_cells):
            raise ShotcallerError(f"{path}, row {number} has a quote that is not closed.")
        cells = [cell.strip() for cell in raw_cells] + [""] * (len(header) - len(raw_cells))
        filled = [index for index in columns.values() if cells[index]]
        # A file name may start with "#" too, but then its row has the required cells.
        is_comment = cells[0].startswith("#") and (len(raw_cells) <= last_required_index or not any(cells[1:]))
        if not filled or is_comment or cells[: len(header)] == header:
            continue
        if any(cells[len(header) :]):
            raise ShotcallerError(f"{path}, row {number} has more cells than the header. Quote cells that hold commas.")
        yield Row(number, cells[: len(header)])


def _parse_text_rows(path: Path, text: str, delimiter: str, literal_quotes: bool) -> Iterator[Row]:
    if literal_quotes and delimiter == "\t":
        # R quotes all text, including the header, and Excel quotes the cells that contain a comma.
        is_quoted = text.lstrip().startswith('"')
        for number, line in enumerate(text.split("\n"), start=1):
            yield Row(number, [unquote_cell(cell, always=is_quoted or "," in cell) for cell in line.split("\t")])
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ShotcallerError(f"{path}, row {number} can't be read as CSV or TSV: {error}.") from None


def _parse_json_rows(path: Path, text: str) -> Iterator[Row]:
    decoder, whitespace = json.JSONDecoder(), re.compile(r"\s*")
    records, position = [], len(text) - len(text.lstrip())
    try:
        while position < len(text):
            value, position = decoder.raw_decode(text, position)
            records += value if isinstance(value, list) else [value]
            position += len(match[0]) if (match := whitespace.match(text, position)) else 0
    except json.JSONDecodeError as error:
        raise ShotcallerError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}.") from None
    if not all(isinstance(record, dict) for record in records):
        raise ShotcallerError(f"{path} must have one JSON object per line.")
    header = list(dict.fromkeys(key for record in records for key in record))
    yield Row(0, header)
    for number, record in enumerate(records, start=1):
        yield Row(number, [_format_cell(record.get(key)) for key in header])


def _read_parquet_rows(path: Path, headings: Headings) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(path)
        header = file.schema_arrow.names
        yield Row(0, header)
        # Other columns may be large, such as embeddings.
        names = [header[index] for index in _find_columns(header, headings).values()]
        records = file.read(columns=names).to_pylist()
    except pa.ArrowException as error:
        raise ShotcallerError(f"{path} can't be read as a Parquet table: {error}") from None
    for number, record in enumerate(records, start=1):
        yield Row(number, [_format_cell(record.get(name)) for name in header])


def _format_cell(value: object) -> str:
    """Return a JSON or Parquet value as pandas would write it to CSV, but an integral float as an integer."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)
