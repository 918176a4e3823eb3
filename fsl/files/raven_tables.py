"""Raven selection tables."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.annotation_record import Annotation, build_annotation
from fsl.files.user_tables import Headings, Row, UserTable, normalize_heading, normalize_name, read_table

HEADINGS: Headings = {
    "selection": ("selection",),
    "view": ("view",),
    "start": ("begintimes", "begintime"),
    "end": ("endtimes", "endtime"),
    "duration": ("deltatimes", "deltatime"),
    "low_hertz": ("lowfreqhz", "lowfreq", "lowfrequencyhz"),
    "high_hertz": ("highfreqhz", "highfreq", "highfrequencyhz"),
    "begin_path": ("beginpath",),
    "begin_file": ("beginfile", "soundfiles", "soundfile", "path", "filepath", "file", "filename"),
    "file_offset": ("fileoffsets", "fileoffset"),
}
# In order of precedence. Raven's default, "Annotation", holds remarks in tables that have a more specific column.
LABEL_HEADINGS = (
    *("label", "labels", "class", "species", "commonname", "speciescode", "scientificname", "category"),
    *("annotation", "annotations", "calltype", "soundtype", "tag", "tags", "tag1", "type", "call"),
)
# Raven's own measurements (most have a unit in parentheses), and columns that describe an annotation.
NON_LABEL_HEADING = re.compile(
    r".*\(.*\)|(begin|beg|end|delta)\b.*|channel|notes?|comments?|remarks?|score|confidence|quality"
    r"|analyst|annotator|observer|site|location|.*\bdate\b.*",
    re.IGNORECASE,
)
OFFSET_TOLERANCE_SECONDS = 0.01
WRITTEN_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin Path", "File Offset (s)", "Annotation", "Score"),
)


def read_raven_table(path: Path) -> list[Annotation]:
    """Return each selection once, with times relative to its audio file, and that file's path unresolved.

    Raises UnknownFormatError if the file has no header with "Begin Time (s)".
    """
    table = read_table(path, HEADINGS, ["start"], literal_quotes=True)
    _check_file_offsets(table)
    label_index = _find_label_index(table)
    views: dict[tuple[str, str, tuple[float, float]], list[Row]] = defaultdict(list)
    for row in table.rows:
        views[table.get_text(row, "selection"), _get_file_name(table, row), table.require_interval(row)].append(row)
    annotations = []
    for (_, file_name, (start, end)), rows in views.items():
        # Only a spectrogram view has a frequency axis.
        row = min(rows, key=lambda row: table.get_text(row, "view").casefold().startswith("waveform"))
        offset = table.get_number(row, "file_offset")
        if offset is not None and offset != start:
            start, end = offset, offset + end - start
        band = (table.get_number(row, "low_hertz"), table.get_number(row, "high_hertz"))
        labels = [] if label_index is None else [row.cells[label_index] for row in rows if row.cells[label_index]]
        annotations += [
            build_annotation(file_name, (start, end), label, band) for label in dict.fromkeys(labels or [""])
        ]
    return annotations


def format_raven_table(
    annotations: Sequence[Annotation], scores: Iterable[float] | None = None, *, nyquist_hertz: float = 0.0
) -> str:
    """Return the text of a selection table.

    `scores` has one value per annotation; None omits the Score column. Raven requires a frequency band, so an
    unknown one is written as 0 to `nyquist_hertz`. Times are relative to each annotation's own file.
    """
    rows = [
        [
            *(str(number), "Spectrogram 1", "1", f"{annotation.start:.6f}", f"{annotation.end:.6f}"),
            *(f"{annotation.low_hertz or 0:.3f}", f"{annotation.high_hertz or nyquist_hertz:.3f}"),
            " ".join(re.split(r"[\t\r\n]", str(annotation.path.absolute()))) if annotation.path else "",
            *(f"{annotation.start:.6f}", normalize_name(annotation.label)),
        ]
        for number, annotation in enumerate(annotations, start=1)
    ]
    if scores is not None:
        rows = [[*row, f"{score:.6g}"] for row, score in zip(rows, scores, strict=True)]
    header = WRITTEN_HEADER[:-1] if scores is None else WRITTEN_HEADER
    return "".join("\t".join(cells) + "\n" for cells in [header, *rows])


def _get_file_name(table: UserTable, row: Row) -> str:
    return table.get_text(row, "begin_path") or table.get_text(row, "begin_file")


def _check_file_offsets(table: UserTable) -> None:
    """Reject a table whose times may run through a sequence of files, with no way to convert them."""
    starts: dict[str, list[float]] = defaultdict(list)
    unnamed_file_starts = []
    for row in table.rows:
        start, offset = table.require_number(row, "start"), table.get_number(row, "file_offset")
        if offset is None:
            starts[_get_file_name(table, row)].append(start)
        elif not _get_file_name(table, row):
            unnamed_file_starts.append(start - offset)
    ranges = sorted((min(times), max(times)) for times in starts.values())
    # Ranges that overlap can only be relative to each file, as in tables that were concatenated.
    is_sequence = len(ranges) > 1 and all(left[1] < right[0] for left, right in itertools.pairwise(ranges))
    spread = max(unnamed_file_starts, default=0) - min(unnamed_file_starts, default=0)
    if is_sequence or spread > OFFSET_TOLERANCE_SECONDS:
        missing_heading = "File Offset (s)" if is_sequence else "Begin File"
        raise ShotcallerError(
            f"{table.path} spans several audio files, but has no '{missing_heading}' column. "
            "Add that measurement in Raven, and save the table again."
        )


def _find_label_index(table: UserTable) -> int | None:
    filled = [index for index in range(len(table.header)) if any(row.cells[index] for row in table.rows)]
    by_heading = {normalize_heading(table.header[index]): index for index in filled}
    if known := [by_heading[heading] for heading in LABEL_HEADINGS if heading in by_heading]:
        return known[0]
    candidates = [
        index
        for index in filled
        if index not in table.columns.values()
        and normalize_heading(table.header[index]) not in itertools.chain(*HEADINGS.values())
        and not NON_LABEL_HEADING.fullmatch(table.header[index])
        and any(character.isalpha() for row in table.rows for character in row.cells[index])
    ]
    if len(candidates) > 1:
        raise ShotcallerError(
            f"{table.path} has several possible label columns: "
            f"{format_truncated_list(repr(table.header[i]) for i in candidates)}. "
            "Rename the one with the classes to 'Label'."
        )
    return candidates[0] if candidates else None
