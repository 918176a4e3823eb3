"""Converting a class's frame scores to events. A relative score of 1 is the class's default threshold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

MIN_RELATIVE_SCORE = 0.25
# An event extends to where its score falls to this fraction of the peak, or to the valley before the next peak.
EDGE_RATIO, SEQUENCE_EDGE_RATIO = 0.7, 0.5
# Two peaks are separate events if the valley between them is below this fraction of the lower peak.
VALLEY_RATIO = 0.8
# Both are fractions of the typical duration.
LEVEL_SMOOTHING, SPLIT_HALF_WIDTH = 0.1, 0.7
MIN_MODULATION_DB = 1.0
SUPPRESSION = 0.5
MAX_TRACK_FRAMES = 2**15
QUIET_FRAMES = 33


@dataclass(frozen=True)
class EventShape:
    """What a class's examples say about its events, in seconds."""

    min_separation: float = 0.0
    # Above 0, a sequence of sounds with shorter pauses is one event.
    max_pause: float = 0.0
    typical_duration: float = 0.0
    # Above 0, a longer event is split at the peaks of its level.
    max_duration: float = 0.0


def find_events(tracks: NDArray[np.float32], frame_seconds: float, shape: EventShape) -> NDArray[np.float64]:
    """Return rows of start, end and relative score, shape (events, 3), in order of time.

    `tracks` is one class's output of a `Detector`, shape (frames, 1 + steps), and frame i is centered on
    `i * frame_seconds`. No threshold changes the boundaries, so the events at a higher threshold are a subset
    of those at a lower one.
    """
    track = np.pad(tracks[:, 0].clip(min=0).astype(np.float64), 1)
    valley_ratio, edge_ratio = VALLEY_RATIO, EDGE_RATIO
    if shape.max_pause:
        pause_frames = round(shape.max_pause / frame_seconds)
        track = ndimage.grey_closing(np.pad(track, pause_frames), pause_frames | 1)[pause_frames:][: len(track)]
        valley_ratio = edge_ratio = SEQUENCE_EDGE_RATIO
    distance = max(1, round(shape.min_separation / frame_seconds))
    peaks = _merge_peaks(track, signal.find_peaks(track, MIN_RELATIVE_SCORE, distance=distance)[0], valley_ratio)
    if not len(peaks):
        return np.empty((0, 3))
    heights = track[peaks]
    valleys = [left + int(track[left:right].argmin()) for left, right in pairwise(peaks)]
    bounds = np.array([0, *valleys, len(track) - 1])
    # A sequence continues through its quieter sounds, however confident its peak is.
    depths = heights - np.minimum(edge_ratio * heights, 1 if shape.max_pause else np.inf)
    _, _, starts, ends = signal.peak_widths(track, peaks, 1, (depths, bounds[:-1], bounds[1:]))
    events = np.column_stack([(starts - 1) * frame_seconds, (ends - 1) * frame_seconds, heights])
    return _split_long_events(events, tracks, frame_seconds, shape) if shape.max_duration else events


def _split_long_events(
    events: NDArray[np.float64], tracks: NDArray[np.float32], frame_seconds: float, shape: EventShape
) -> NDArray[np.float64]:
    """The score stays high through a rapid series of calls, but the level in their bands peaks at each call."""
    step_seconds = frame_seconds / (tracks.shape[1] - 1)
    duration_steps = shape.typical_duration / step_seconds
    levels = ndimage.gaussian_filter1d(tracks[:, 1:].ravel(), max(0.3, LEVEL_SMOOTHING * duration_steps))
    peak_times = signal.find_peaks(levels, distance=max(1.0, duration_steps))[0] * step_seconds
    peak_scores = np.interp(peak_times / frame_seconds, np.arange(len(tracks)), tracks[:, 0]).clip(min=1e-6)
    is_long = events[:, 1] - events[:, 0] > shape.max_duration
    half_width, parts = SPLIT_HALF_WIDTH * shape.typical_duration, [events[~is_long]]
    for start, end, score in events[is_long].tolist():
        inside = slice(*np.searchsorted(peak_times, [start, end]))
        times, scores = peak_times[inside], peak_scores[inside]
        # A sound with no modulation is one long event.
        if (
            not len(times)
            or np.ptp(levels[max(0, round(start / step_seconds)) : round(end / step_seconds) + 1]) < MIN_MODULATION_DB
        ):
            parts.append(np.array([[start, end, score]]))
            continue
        limits = np.concatenate([[start], (times[1:] + times[:-1]) / 2, [end]])
        starts, ends = np.maximum(limits[:-1], times - half_width), np.minimum(limits[1:], times + half_width)
        parts.append(np.column_stack([starts, ends, score * scores / scores.max()]))
    rows = np.concatenate(parts)
    return rows[rows[:, 0].argsort(kind="stable")]


def _merge_peaks(track: NDArray[np.float64], peaks: NDArray[np.intp], valley_ratio: float) -> NDArray[np.intp]:
    """Of consecutive peaks with a shallow valley between them, keep the highest."""
    # The loop is several times faster on Python's floats than on NumPy's scalars.
    heights, minima = track[peaks].tolist(), np.minimum.reduceat(track, peaks)[:-1].tolist() if len(peaks) else []
    kept, valley = [0][: len(peaks)], np.inf
    for index, minimum in enumerate(minima, start=1):
        valley = min(valley, minimum)
        if valley < valley_ratio * min(heights[kept[-1]], heights[index]):
            kept.append(index)
        elif heights[index] > heights[kept[-1]]:
            kept[-1] = index
        else:
            continue
        valley = np.inf
    return peaks[kept]


def convert_to_score(relative_scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map relative scores monotonically to [0, 1), with 1 mapped to 0.5."""
    return relative_scores**2 / (1 + relative_scores**2)


def split_tracks(blocks: Iterable[NDArray[np.float32]]) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Regroup a detector's output into parts of bounded length, each with its first frame's index."""
    pending: list[NDArray[np.float32]] = []
    first_frame = frame_count = 0
    for block in blocks:
        pending.append(block)
        frame_count += len(block)
        if frame_count > MAX_TRACK_FRAMES:
            scores = np.concatenate(pending)
            # Cutting where all classes score lowest splits no event, unless one fills the track's second half.
            levels = ndimage.maximum_filter1d(scores[..., 0].max(axis=1), QUIET_FRAMES)
            boundary = frame_count // 2 + int(levels[frame_count // 2 :].argmin())
            yield first_frame, scores[:boundary]
            pending, first_frame, frame_count = [scores[boundary:]], first_frame + boundary, frame_count - boundary
    if frame_count:
        yield first_frame, np.concatenate(pending)


def collect_candidates(
    blocks: Iterable[NDArray[np.float32]], frame_seconds: float, shapes: Mapping[str, EventShape]
) -> dict[str, NDArray[np.float64]]:
    """Apply `find_events` to a detector's output for one recording, whose labels are the keys of `shapes`."""
    parts = {label: [np.empty((0, 3))] for label in shapes}
    for first_frame, tracks in split_tracks(blocks):
        offset = first_frame * frame_seconds
        has_peaks = tracks[..., 0].max(axis=0) >= MIN_RELATIVE_SCORE
        for index, (label, shape) in compress(enumerate(shapes.items()), has_peaks):
            parts[label].append(find_events(tracks[:, index], frame_seconds, shape) + np.array([offset, offset, 0]))
    return {label: np.concatenate(rows) for label, rows in parts.items()}


def suppress_weaker_classes(events: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray[np.float64]]:
    """Lower each event's score by part of the lead of the best event of another class that spans its midpoint."""
    suppressed = {}
    for label, rows in events.items():
        midpoints, best = rows[:, :2].mean(axis=1), rows[:, 2].copy()
        for other_rows in (values for name, values in events.items() if name != label and len(values)):
            # One class's events don't overlap, so only the last to start can span a midpoint.
            others = other_rows[(np.searchsorted(other_rows[:, 0], midpoints) - 1).clip(min=0)]
            best = np.where(
                (others[:, 0] <= midpoints) & (midpoints <= others[:, 1]), np.maximum(best, others[:, 2]), best
            )
        scores = (rows[:, 2] - SUPPRESSION * (best - rows[:, 2])).clip(min=0)
        suppressed[label] = np.column_stack([rows[:, :2], scores])
    return suppressed
