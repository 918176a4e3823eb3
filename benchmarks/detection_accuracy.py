"""Accuracy on NIPS4B and on the finch's syllables, at the default threshold."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.field_recordings import AnnotatedData, Support
from fsl.audio.reader import AudioReader
from fsl.core.seeding import create_generator
from fsl.files.annotation_record import Annotation
from fsl.files.detections import DTYPES
from fsl.tagging.detector import SpectrogramDetector
from fsl.tagging.examples import FeatureSpec
from fsl.tagging.merged_classifiers import merge_classifiers
from fsl.tagging.model import TaughtModel
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.references import ReferenceFeatures
from fsl.tagging.tag import Tagger, TaggingOptions, find_candidates, list_events
from fsl.tagging.teach import TeachingOptions, teach_annotations
from shotcaller.tagging import build_event_table

LOW_THRESHOLD = 0.1
FEEDBACK_ROUNDS, LABELS_PER_ROUND = 2, 10


class SingleClassModels:
    """Teaches one model for each class. What they would each compute identically is computed once."""

    def __init__(self, data: AnnotatedData) -> None:
        self._data, self._references = data, dict[FeatureSpec, ReferenceFeatures]()
        self._template = TaughtModel()
        self._encoder = self._template.encoder

    def teach_models(self, support: Support) -> dict[str, TaughtModel]:
        models = {label: replace(self._template, classes={}, references={}, fits={}) for label in support}
        with WorkerPool() as pool:
            list(pool.map_ordered(lambda label: teach_annotations(models[label], support[label]), support))
        return models

    def detect_events(self, models: Mapping[str, TaughtModel], paths: Sequence[Path]) -> pd.DataFrame:
        """Equal to tagging with each model in turn, with the data's audio as its background."""
        classes = {label: model.classes[label] for label, model in models.items()}
        combined = replace(self._template, classes=classes, references=self._references, fits={})
        combined.set_background(
            self._data.paths, [spec for spec in combined.specs if not combined.has_background(spec)], None, print
        )
        for model in models.values():
            model.references = dict(self._references)
        with WorkerPool() as pool, ThreadPoolExecutor(pool.worker_count + 1) as readers:
            classifiers = sorted(
                pool.map_ordered(lambda model: model.fit_classes()[0].classifier, models.values()),
                key=lambda classifier: classifier.spec,
            )
            classifiers = [
                merge_classifiers(list(group)) for _, group in groupby(classifiers, lambda classifier: classifier.spec)
            ]
            detectors = [
                SpectrogramDetector(self._encoder, list(group))
                for _, group in groupby(classifiers, lambda classifier: classifier.spec.resolution)
            ]

            def tag_file(path: Path) -> list[tuple[object, ...]]:
                candidates: dict[str, NDArray[np.float64]] = {}
                for detector in detectors:
                    candidates |= find_candidates(detector, AudioReader(path), pool, lambda seconds: None)
                return [(str(path), *astuple(event)) for event in list_events(candidates, list(models), LOW_THRESHOLD)]

            return pd.DataFrame([row for rows in readers.map(tag_file, paths) for row in rows], columns=list(DTYPES))


def summarize_scores(scores: pd.DataFrame) -> dict[str, float]:
    return {
        "file_f": round(float(scores.file_f_measure.mean()), 3),
        "event_f": round(float(scores.event_f_measure.mean()), 3),
        "median_false_alarms_per_minute": round(
            float(scores.groupby("label").false_alarms_per_hour.mean().median() / 60), 2
        ),
    }


def detect_with_one_model(data: AnnotatedData, support: Support) -> pd.DataFrame:
    """Teach all classes to one model, which adapts to the recordings that it tags."""
    model = TaughtModel()
    teach_annotations(model, [event for events in support.values() for event in events])
    return build_event_table(Tagger(model, data.paths, TaggingOptions(threshold=LOW_THRESHOLD)).tag_files(data.paths))


def score_best_threshold(data: AnnotatedData, detections: pd.DataFrame, support: Support) -> dict[str, float]:
    """Return each metric at the one threshold that is best for it on these very classes, which favors the baseline."""
    detections = detections.sort_values("score").groupby("label").tail(3_000)
    results = [
        summarize_scores(data.score_detections(detections, support, float(threshold)))
        for threshold in np.arange(0.35, 0.9, 0.025)
    ]
    return {metric: max(result[metric] for result in results) for metric in ("file_f", "event_f")}


def simulate_feedback(
    data: AnnotatedData, tagger: SingleClassModels, labels: Sequence[str], draw: int
) -> dict[str, float]:
    """Teach from one annotation per file, label the best detections in half of the others, and score the rest."""
    rng = create_generator(draw, "feedback")
    support: dict[str, list[Annotation]] = {}
    for label in labels:
        events = data.draw_support(label, draw)
        support[label] = list({events[index].path: events[index] for index in rng.permutation(len(events))}.values())
    shuffled_paths = [data.paths[index] for index in rng.permutation(len(data.paths))]
    review_paths, test_paths = shuffled_paths[::2], shuffled_paths[1::2]
    models = tagger.teach_models(support)

    def measure_file_f() -> float:
        detections = tagger.detect_events(models, test_paths)
        return summarize_scores(data.score_detections(detections, support, files=list(map(str, test_paths))))["file_f"]

    before = measure_file_f()
    reviewed = {label: list(events) for label, events in support.items()}
    for _ in range(FEEDBACK_ROUNDS):
        detections = tagger.detect_events(models, review_paths).sort_values("score", ascending=False)
        for label in labels:
            support_files = {str(event.path) for event in support[label]}
            candidates = (
                Annotation(Path(row.file), row.start, row.end, label)
                for row in detections[(detections.label == label) & ~detections.file.isin(support_files)].itertuples()
            )
            selected = [event for event in candidates if not _overlaps_any(event, reviewed[label])][:LABELS_PER_ROUND]
            reviewed[label] += selected
            truth = [event for event in data.annotations if event.label == label]
            for is_true in (True, False):
                events = [event for event in selected if _overlaps_any(event, truth) == is_true]
                teach_annotations(models[label], events, TeachingOptions(is_negative=not is_true))
    return {"file_f_before": before, "file_f_after": measure_file_f()}


def _overlaps_any(event: Annotation, others: Sequence[Annotation]) -> bool:
    return any(other.start < event.end and event.start < other.end and other.path == event.path for other in others)
