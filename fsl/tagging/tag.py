"""Finding a model's classes in recordings of any length."""

import logging
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from threading import Event as Flag

import numpy as np
from numpy.typing import NDArray

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader, describe_partial_decoding
from fsl.errors import ShotcallerError, format_suggestion
from fsl.tagging.background import ADAPTATION_FRAME_BUDGET
from fsl.tagging.detector import Detector, SpectrogramDetector
from fsl.tagging.events import collect_candidates, convert_to_score, suppress_weaker_classes
from fsl.tagging.model import TaughtModel
from fsl.tagging.parallel import WorkerPool

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Event:
    """A detection, with times in seconds and a score in [0, 1] that is not a probability."""

    label: str
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class FileResult:
    path: Path
    events: list[Event] = field(default_factory=list)
    sample_rate: int = 0
    # Audio that was not decoded, and classes that the sample rate is too low for.
    notices: list[str] = field(default_factory=list)
    # Why the file could not be decoded at all.
    error: str | None = None


@dataclass(frozen=True)
class TaggingOptions:
    # By default the taught classes, or the base classes of a model that has no others.
    labels: tuple[str, ...] = ()
    include_base_classes: bool = False
    # None uses each class's own threshold.
    threshold: float | None = None
    # The audio channel, from 1. None combines all channels.
    channel: int | None = None


def tag(model: TaughtModel, path: Path, options: TaggingOptions | None = None) -> list[Event]:
    """Return the events in one recording, in order of start. Raises `BadAudioError` if it can't be decoded."""
    (result,) = Tagger(model, [Path(path)], options or TaggingOptions()).tag_files([Path(path)])
    if result.error:
        raise BadAudioError(result.error)
    for notice in result.notices:
        logger.warning(notice)
    return result.events


def select_labels(model: TaughtModel, options: TaggingOptions) -> list[str]:
    """Return the labels that `options` asks for."""
    known_labels = [*model.base_labels, *model.taught_labels]
    if unknown_labels := [label for label in options.labels if label not in known_labels]:
        raise ShotcallerError(
            f"The model has no class {unknown_labels[0]!r}. {format_suggestion(unknown_labels[0], known_labels)}"
        )
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise ShotcallerError(f"threshold={options.threshold} must be between 0 and 1.")
    if not known_labels:
        raise ShotcallerError("The model has no classes. Teach one first.")
    labels = list(options.labels or model.taught_labels or model.base_labels)
    return list(dict.fromkeys(labels + model.base_labels * options.include_base_classes))


class Tagger:
    """Tags recordings with `model`. Classes with no stored background are first fitted to a sample of `paths`."""

    def __init__(self, model: TaughtModel, paths: Sequence[Path], options: TaggingOptions) -> None:
        self._options, self._labels = options, select_labels(model, options)
        self._bands = {label: taught.band_hertz for label, taught in model.classes.items()}
        self._thresholds = {
            label: model.get_threshold(label) if options.threshold is None else options.threshold
            for label in self._labels
        }
        self._detectors: list[Detector] = []
        if model.run_classifier and set(self._labels) & set(model.run_classifier.labels):
            self._detectors.append(model.run_classifier)
        # Classes compete, so all of them are scored whichever are asked for.
        if set(self._labels) & set(model.classes):
            self._detectors += _build_detectors(model, paths, options.channel)

    def tag_files(
        self, paths: Iterable[Path], report_seconds: Callable[[float], object] = lambda seconds: None
    ) -> Generator[FileResult]:
        """Yield a result for each of `paths`, in order. `report_seconds` is called from threads as audio is read."""
        cancelled = Flag()
        # These threads decode, and the pool computes, so both one long file and many short ones use every core.
        with WorkerPool() as pool, ThreadPoolExecutor(pool.worker_count + 1) as readers:

            def report_progress(seconds: float) -> None:
                if cancelled.is_set():
                    raise InterruptedError
                report_seconds(seconds / len(self._detectors))

            try:
                yield from readers.map(
                    lambda path: self._tag_file(path, pool, report_progress), paths, buffersize=4 * pool.worker_count
                )
            finally:
                cancelled.set()

    def _tag_file(self, path: Path, pool: WorkerPool, report_seconds: Callable[[float], object]) -> FileResult:
        try:
            candidates: dict[str, NDArray[np.float64]] = {}
            for detector in self._detectors:
                reader = AudioReader(path, self._options.channel)
                candidates |= find_candidates(detector, reader, pool, report_seconds)
        except BadAudioError as error:
            return FileResult(path, error=str(error))
        notices = [describe_partial_decoding(path, reader.loss)] if reader.loss else []
        notices += list_sample_rate_notices(
            path, reader.sample_rate, {label: band for label, band in self._bands.items() if label in self._labels}
        )
        candidates = resolve_competition(candidates, self._bands, reader.sample_rate)
        events = list_events(candidates, self._labels, min(self._thresholds.values()))
        events = [event for event in events if event.score >= self._thresholds[event.label]]
        return FileResult(path, events, reader.sample_rate, notices)


def list_sample_rate_notices(path: Path, sample_rate: int, bands: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return a notice for each class whose band in Hz extends above the Nyquist frequency of `path`."""
    return [
        f"{path} has a sample rate of {sample_rate} Hz, too low for {label!r} ({low:.0f} to {high:.0f} Hz), so "
        + ("it was not searched for." if low >= sample_rate / 2 else "some of its events may be missed.")
        for label, (low, high) in bands.items()
        if high > sample_rate / 2
    ]


def adapt_model(model: TaughtModel, paths: Sequence[Path], channel: int | None) -> TaughtModel:
    """Return a copy of `model` in which each class that has no background has a sample of `paths` as one."""
    model.fit_classes([])
    adapted = model.copy()
    # Tagging reports each unreadable file, so sampling need not.
    adapted.set_background(
        paths,
        [spec for spec in model.specs if not model.has_background(spec)],
        channel,
        lambda message: None,
        ADAPTATION_FRAME_BUDGET,
    )
    return adapted


def _build_detectors(model: TaughtModel, paths: Sequence[Path], channel: int | None) -> list[SpectrogramDetector]:
    encoder, adapted = model.encoder, adapt_model(model, paths, channel)
    classifiers = [fit.classifier for fit in adapted.fit_classes()]
    model.fits |= {spec: fit for spec, fit in adapted.fits.items() if model.has_background(spec)}
    return [
        SpectrogramDetector(encoder, list(group))
        for _, group in groupby(classifiers, lambda classifier: classifier.spec.resolution)
    ]


def find_candidates(
    detector: Detector, reader: AudioReader, pool: WorkerPool, report_seconds: Callable[[float], object]
) -> dict[str, NDArray[np.float64]]:
    """Return rows of start, end and relative score for each of the detector's labels."""
    seconds = 0.0

    def read_blocks() -> Iterator[NDArray[np.float32]]:
        nonlocal seconds
        for block in reader.read_blocks(detector.sample_rate):
            seconds += len(block) / detector.sample_rate
            report_seconds(len(block) / detector.sample_rate)
            yield block

    shapes = dict(zip(detector.labels, detector.shapes, strict=True))
    candidates = collect_candidates(detector.score_frames(read_blocks(), pool), detector.frame_seconds, shapes)
    return {label: rows.clip(0, [seconds, seconds, np.inf]) for label, rows in candidates.items()}


def resolve_competition(
    candidates: Mapping[str, NDArray[np.float64]], bands: Mapping[str, tuple[float, float]], sample_rate: int
) -> dict[str, NDArray[np.float64]]:
    """Return one recording's `candidates` after the classes in `bands` have suppressed each other.

    A class whose band in Hz is above the Nyquist frequency of `sample_rate` is omitted.
    """
    independent = {label: rows for label, rows in candidates.items() if label not in bands}
    return independent | suppress_weaker_classes(
        {label: rows for label, rows in candidates.items() if label in bands and bands[label][0] < sample_rate / 2}
    )


def convert_to_event_rows(candidates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map rows of start, end and relative score to the rounded start, end and score of the events among them."""
    rows = np.column_stack([candidates[:, :2].round(5), convert_to_score(candidates[:, 2]).round(4)])
    event_rows: NDArray[np.float64] = rows[rows[:, 1] > rows[:, 0]]
    return event_rows


def list_events(candidates: dict[str, NDArray[np.float64]], labels: Collection[str], threshold: float) -> list[Event]:
    events = []
    for label in filter(candidates.__contains__, labels):
        rows = convert_to_event_rows(candidates[label])
        events += [Event(label, *row) for row in rows[rows[:, 2] >= threshold].tolist()]
    return sorted(events, key=lambda event: (event.start, event.label))
