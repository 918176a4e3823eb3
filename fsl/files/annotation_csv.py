"""Annotation tables with the columns path, start, end and label."""

from pathlib import Path

from fsl.files.annotation_record import Annotation, build_annotation
from fsl.files.csv_export import unescape_formula
from fsl.files.user_tables import COMMON_HEADINGS, Headings, Row, UserTable, read_table

HEADINGS: Headings = {
    **COMMON_HEADINGS,
    "label": (*COMMON_HEADINGS["label"], "annotation"),
    "duration": ("duration", "durations"),
    "low_hertz": ("lowhertz", "lowhz", "lowfreq", "lowfreqhz", "lowfrequency"),
    "high_hertz": ("highhertz", "highhz", "highfreq", "highfreqhz", "highfrequency"),
}


def read_annotation_csv(path: Path) -> list[Annotation]:
    """Return the rows of `path`, with audio paths unresolved, or None if it has no path column.

    Raises UnknownFormatError if the file has no header with start and label.
    """
    table = read_table(path, HEADINGS, ["start", "label"])
    return [_parse_row(table, row) for row in table.rows]


def _parse_row(table: UserTable, row: Row) -> Annotation:
    file_name = table.require_text(row, "path") if "path" in table.columns else ""
    # A row with neither a label nor a file suffix is not an annotation, but for example a total.
    get_label = table.require_text if file_name and not Path(file_name).suffix else table.get_text
    return build_annotation(
        unescape_formula(file_name),
        table.require_interval(row),
        unescape_formula(get_label(row, "label")),
        (table.get_number(row, "low_hertz"), table.get_number(row, "high_hertz")),
    )
