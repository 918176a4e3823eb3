"""Audacity label files: one line per label, with its start, end and text separated by tabs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation, build_annotation
from fsl.files.number_parsing import parse_number
from fsl.files.text_decoding import read_text
from fsl.files.user_tables import UnknownFormatError, normalize_name, unquote_cell

# The first cell of a line that gives the frequency band of the label above it.
FREQUENCY_MARKER = "\\"
UNDEFINED_FREQUENCY = -1.0
LABEL_LINE_START = re.compile(r'^[ "]*[+-]?[.,]?\d[\d.,:eE+-]*"?[ \t]+"?[+-]?[.,]?\d[\d.,:eE+-]*"?(\s|$)', re.MULTILINE)


def read_audacity_labels(path: Path) -> list[Annotation]:
    """Return the labels in `path`, with no audio path. Raises UnknownFormatError if no line starts with two numbers."""
    text = read_text(path)
    if text.strip() and not LABEL_LINE_START.search(text):
        raise UnknownFormatError(
            f"{path} is not an Audacity label file, a Raven selection table or a CSV with the columns "
            f"path, start, end and label. It starts with {text.strip().splitlines()[0][:60]!r}."
        )
    annotations: list[Annotation] = []
    for number, line in enumerate(text.split("\n"), start=1):
        # A line with cells that starts with "#" has a spreadsheet's error value, and is not a comment.
        if not line.strip() or (line.startswith("#") and "\t" not in line.strip()):
            continue
        try:
            first, second, third = _split_line(line)
            if first == FREQUENCY_MARKER and annotations:
                band = build_annotation("", (0, 0), "", (_parse_value(second), _parse_value(third)))
                annotations[-1] = replace(annotations[-1], low_hertz=band.low_hertz, high_hertz=band.high_hertz)
            else:
                annotations.append(build_annotation("", _parse_interval(first, second), third))
        except ValueError:
            raise ShotcallerError(
                f"{path}, line {number} is not START, END and a label, in seconds with START <= END: {line[:60]!r}"
            ) from None
    return annotations


def format_audacity_labels(annotations: Iterable[Annotation]) -> str:
    """Return the text of a label file for `annotations`, which belong to one audio file."""
    lines = []
    for annotation in annotations:
        lines.append(f"{annotation.start:.6f}\t{annotation.end:.6f}\t{normalize_name(annotation.label)}\n")
        band = (annotation.low_hertz, annotation.high_hertz)
        if band != (None, None):
            low, high = (UNDEFINED_FREQUENCY if hertz is None else hertz for hertz in band)
            lines.append(f"{FREQUENCY_MARKER}\t{low:.6f}\t{high:.6f}\n")
    return "".join(lines)


def _split_line(line: str) -> list[str]:
    cells = line.strip().split("\t" if "\t" in line.strip() else None, maxsplit=2)
    # Audacity never quotes, so a quoted time shows that another program quoted every cell.
    is_quoted = cells[0].startswith('"')
    return [unquote_cell(cell, always=is_quoted).strip() for cell in cells] + [""] * (3 - len(cells))


def _parse_interval(first: str, second: str) -> tuple[float, float]:
    start, end = _parse_value(first), _parse_value(second)
    if end < start:
        raise ValueError(f"end {end} is before start {start}")
    return start, end


def _parse_value(text: str) -> float:
    # Audacity writes the locale's decimal mark, and no thousands separator.
    return parse_number(text, "," if "," in text else ".")
