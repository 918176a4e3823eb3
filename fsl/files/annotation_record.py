"""The record that every annotation format is read into."""

from dataclasses import dataclass
from pathlib import Path

from fsl.files.user_tables import normalize_name


@dataclass(frozen=True)
class Annotation:
    """A labelled interval of an audio file.

    `start` and `end` are in seconds from the start of the file, and are equal for a point label. `label` is ""
    if there is none. `low_hertz` and `high_hertz` are the limits of its frequency band, where they are known.
    """

    path: Path | None
    start: float
    end: float
    label: str
    low_hertz: float | None = None
    high_hertz: float | None = None


def build_annotation(
    file_name: str,
    interval: tuple[float, float],
    label: str,
    band: tuple[float | None, float | None] = (None, None),
) -> Annotation:
    """Return an annotation from a table's values. Its `path` is `file_name`, unresolved, or None if that is "".

    Negative times are clipped to 0. A negative frequency (Audacity's -1) and an empty band are unknown.
    """
    start, end = (max(0.0, seconds) for seconds in interval)
    low, high = (None if hertz is None or hertz < 0 else hertz for hertz in band)
    if high is not None and high <= (low or 0):
        low = high = None
    return Annotation(Path(file_name) if file_name else None, start, end, normalize_name(label), low, high)
