"""Series of file names within one class that share a prefix and differ in a final counter."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

# With this many series in a class, prefixes name recordings even if they are plain words.
MIN_WORD_SERIES_COUNT = 5

_COUNTER = re.compile(r"(?P<prefix>.*?)\(?(?P<counter>\d+)\)?", re.DOTALL)
_INTERVAL = re.compile(r"(?P<prefix>.+?[ _-])(?P<start>\d+(?:\.\d+)?)s?[_-](?P<end>\d+(?:\.\d+)?)s?")
_SEGMENT_MARKER = re.compile(r"(?<![a-z])(?:part|pt|seg|segment|chunk|slice|split|cut)[ _.-]*$")
_DATE_OR_TIME = re.compile(r"(?<!\d)(?:19|20)\d\d(?:[_.-]\d\d[_.-]\d\d|\d{4}[_t-](?:\d{4}|\d{6}))$")
_SEPARATORS = " _.-"
_MAX_COUNTER = 9999


@dataclass(frozen=True)
class NameSeries:
    """At least two files with one prefix."""

    indices: list[int]  # into `paths`, in counter order
    is_restarted: bool  # the class has other series too, and the prefix is not just its label
    has_recording_id: bool  # the prefix has the form of a recording's identifier, as `site3` in `site3_000`


def find_name_series(paths: Sequence[str], label: str) -> list[NameSeries]:
    """Return the series among `paths`, which are the POSIX paths of the class `label`."""
    files = [PurePosixPath(path) for path in paths]
    stems = [_normalize_name(file.stem) for file in files]
    entries_by_prefix: dict[str, list[tuple[float, int]]] = defaultdict(list)
    intervals = _parse_intervals(stems)
    for index, (prefix, counter) in (_parse_counters(stems) | intervals).items():
        entries_by_prefix[prefix].append((counter, index))
    label = _normalize_name(label)
    prefix_count = len({prefix.strip(_SEPARATORS) for prefix in entries_by_prefix})
    word_series_count = sum(len(entries) > 1 for entries in entries_by_prefix.values())
    series = []
    for prefix, entries in entries_by_prefix.items():
        name = _SEGMENT_MARKER.sub("", prefix).replace(label, "").strip(_SEPARATORS)
        has_id = bool(re.search(r"\d", name) or _SEGMENT_MARKER.search(prefix))
        has_id |= word_series_count >= MIN_WORD_SERIES_COUNT or entries[0][1] in intervals
        for part in _split_by_directory(sorted(entries), files):
            is_counter = part[-1][0] <= _MAX_COUNTER and not _DATE_OR_TIME.search(stems[part[0][1]])
            is_restarted = prefix_count > 1 and bool(name) and is_counter
            if len(part) > 1:
                series.append(NameSeries([index for _, index in part], is_restarted, is_restarted and has_id))
    return series


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parse_counters(stems: list[str]) -> dict[int, tuple[str, float]]:
    """Return (prefix, counter) by index, for the stems that end in a number."""
    matches = {index: match for index, stem in enumerate(stems) if (match := _COUNTER.fullmatch(stem))}
    return {index: (match["prefix"], float(match["counter"])) for index, match in matches.items()}


def _parse_intervals(stems: list[str]) -> dict[int, tuple[str, float]]:
    """Return (prefix, start) by index if most stems end in START_END with one duration, and otherwise nothing."""
    matches = {index: match for index, stem in enumerate(stems) if (match := _INTERVAL.fullmatch(stem))}
    durations = Counter(round(float(match["end"]) - float(match["start"]), 3) for match in matches.values())
    if not any(duration > 0 and count > max(len(stems) / 2, 2) for duration, count in durations.items()):
        return {}
    return {index: (match["prefix"], float(match["start"])) for index, match in matches.items()}


def _split_by_directory(entries: list[tuple[float, int]], files: list[PurePosixPath]) -> list[list[tuple[float, int]]]:
    """Split a series by directory if a counter occurs in two directories, since each then has its own numbering."""
    if len({(counter, files[index].parent) for counter, index in entries}) == len({counter for counter, _ in entries}):
        return [entries]
    parts = defaultdict(list)
    for counter, index in entries:
        parts[files[index].parent].append((counter, index))
    return list(parts.values())
