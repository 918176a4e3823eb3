"""Checking a user's labels, and building the listing from the rows that pass."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.user_tables import normalize_name
from fsl.sources.listing import Interval, Listing, build_excluded_table, build_file_table

LABEL_SEPARATOR = re.compile(r"\s*[,;|]\s*")


class SourceRow(NamedTuple):
    """A labelled file or interval. `recording` and `part` are None unless the source gives them."""

    path: str
    label: str
    recording: str | None = None
    part: str | None = None
    interval: Interval = (None, None)


def build_listing(
    root: Path,
    rows: Sequence[SourceRow],
    *,
    excluded: Iterable[tuple[str, str, str]] = (),
    notices: Iterable[str] = (),
) -> Listing:
    """Return the listing of `rows`, with multi-label rows and empty intervals added to `excluded`.

    `excluded` has (path, label, reason) rows. Raises ShotcallerError if names differ only by letter case.
    """
    if undecodable := [ascii(row.path) for row in rows if _escape_undecodable(row.path) != row.path]:
        raise ShotcallerError(
            f"Rename these files, whose names are not valid UTF-8: {format_truncated_list(undecodable)}."
        )
    labels = {row.label for row in rows}
    class_keys = {_split_label(label) for label in labels}
    multi_labels = {label for label in labels if _is_multi_label(label, class_keys)}
    _check_letter_case(root, "labels", labels - multi_labels)
    _check_letter_case(root, "recordings", {row.recording for row in rows if row.recording})
    excluded, notices, retained_rows = list(excluded), list(notices), []
    for row in rows:
        start, end = row.interval
        if row.label in multi_labels:
            excluded.append((row.path, row.label, "multi-label: its label lists several classes"))
        elif start is not None and start == end:
            excluded.append((row.path, row.label, f"empty interval at {start:g} s"))
        else:
            retained_rows.append(row)
    if multi_labels:
        notices.append(
            f"{sum(row.label in multi_labels for row in rows):,} multi-label row(s) are excluded: "
            f"{format_truncated_list(map(repr, sorted(multi_labels)))}. "
            f"To use them with mix.unmixed, write one row per label."
        )
    if not retained_rows:
        raise ShotcallerError(f"{root} has no usable rows. For example, {excluded[-1][0]}: {excluded[-1][2]}.")
    if partial := sorted(label for label in labels - multi_labels if _has_class_part(label, class_keys)):
        notices.append(
            f"Each of these is read as one class, as not all its parts are classes: "
            f"{format_truncated_list(map(repr, partial))}."
        )
    files = [(row.path, row.label, row.recording or normalize_name(row.path), row.part) for row in retained_rows]
    return Listing(
        root,
        build_file_table(files, [row.interval for row in retained_rows]),
        excluded=build_excluded_table((_escape_undecodable(p), _escape_undecodable(c), r) for p, c, r in excluded),
        notices=tuple(map(_escape_undecodable, notices)),
        has_recording_ids=any(row.recording for row in retained_rows),
    )


def parse_label(text: str) -> str:
    """Return a label cell normalized. A list of one label, as JSON or Python writes it, is that label."""
    items = _parse_list(text)
    return normalize_name("".join(items) if items is not None and len(items) <= 1 else text)


def _parse_list(text: str) -> list[str] | None:
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        value = ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        return None
    return [str(item) for item in value] if isinstance(value, list) else None


def _split_label(label: str) -> tuple[str, ...]:
    return tuple(LABEL_SEPARATOR.split(label.casefold()))


def _is_multi_label(label: str, class_keys: Collection[tuple[str, ...]]) -> bool:
    """Return whether `label` is a list, or a sequence of other classes, whose names may contain separators."""
    parts = _split_label(label)
    boundaries = [0]
    for end in range(1, len(parts) + 1):
        if any(end - start < len(parts) and parts[start:end] in class_keys for start in boundaries):
            boundaries.append(end)
    return boundaries[-1] == len(parts) or _parse_list(label) is not None


def _has_class_part(label: str, class_keys: Collection[tuple[str, ...]]) -> bool:
    parts = _split_label(label)
    return len(parts) > 1 and any((part,) in class_keys for part in parts)


def _check_letter_case(root: Path, kind: str, names: Iterable[str]) -> None:
    spellings = defaultdict(set)
    for name in sorted(names):
        spellings[name.casefold()].add(name)
    for variants in spellings.values():
        if len(variants) > 1:
            raise ShotcallerError(
                f"{root} has the {kind} {format_truncated_list(map(repr, sorted(variants)))}, "
                f"which differ only by case. "
                "Use one spelling if they are the same, or rename one."
            )


def _escape_undecodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
