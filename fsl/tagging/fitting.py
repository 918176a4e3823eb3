"""Fitting a model's classes: each against the other classes, its own negatives, and the background."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsl.tagging.calibration import fit_class
from fsl.tagging.detector import KernelClassifier
from fsl.tagging.events import EventShape
from fsl.tagging.example_features import embed_excerpt, select_evenly
from fsl.tagging.examples import Example, ExampleFeatures, FeatureSpec, are_annotated
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.projection import Projection, replace_context
from fsl.tagging.references import ReferenceFeatures
from fsl.tagging.ridge import Positives, Rows

MAX_POSITIVE_ROWS, MAX_CONTEXT_ROWS, MAX_NEGATIVE_ROWS = 128, 64, 240
MAX_OTHER_CLASS_EXAMPLES, MAX_OTHER_CLASS_ROWS, MAX_ALL_OTHER_ROWS = 8, 40, 720
GROUP_PENALTY = 0.01
CONTEXT_VARIANT_PENALTY_RATIO = 30
NEGATIVE_PENALTY, OTHER_CLASS_PENALTY = 0.06, 1.0
# By the background's frame count. Unannotated audio can hold skipped events, so ample background replaces it.
BACKGROUND_FRAME_COUNTS, CONTEXT_PENALTIES = (5_000, 50_000), (0.5, 5.0)
MIN_RECORDING_GROUPS = 3
# An event longer than this multiple of the long examples is a run of several.
MAX_DURATION_RATIO = 2.5
SEPARATION_RATIO = 0.8
MAX_PAUSE_SECONDS = 1.5


@dataclass
class TaughtClass:
    spec: FeatureSpec
    examples: list[Example]

    @property
    def positives(self) -> list[Example]:
        return [example for example in self.examples if not example.is_negative]

    @property
    def band_hertz(self) -> tuple[float, float]:
        low_hertz, high_hertz = np.median(
            [(example.low_hertz, example.high_hertz) for example in self.positives], axis=0
        )
        return float(low_hertz), float(high_hertz)


@dataclass(frozen=True)
class FitResult:
    classifier: KernelClassifier
    # By label and example id: the example's relative score when it, or its recording, is left out.
    leave_one_out_scores: dict[str, dict[str, float]]


def fit_classifier(
    encoder: SpectrogramEncoder, classes: Mapping[str, TaughtClass], spec: FeatureSpec, references: ReferenceFeatures
) -> FitResult:
    """Fit those of `classes` that use `spec`. The examples of all `classes` serve as negatives."""
    projection, shared = references.projection, references.shared_negatives
    labels = [label for label, taught in classes.items() if taught.spec == spec]
    example_points = {
        label: _project_as_negatives(encoder, taught, spec, projection)
        for label, taught in classes.items()
        if labels != [label]
    }
    points, weights, scores = [], [], {}
    for label in labels:
        taught = classes[label]
        positives, owners = _build_positives(taught.positives, projection)
        positives = _add_context_variants(positives, shared.points)
        other_points = [
            rows
            for name in example_points
            if name != label
            for rows in _exclude_overlapping(example_points[name], taught)
        ]
        negatives = _build_negatives(taught, references, torch.cat([shared.points[:0], *other_points]))
        fit, threshold = fit_class(
            shared,
            positives,
            negatives,
            counterexample_count=len(taught.examples) - len(taught.positives),
            is_sustained=spec.resolution.is_sustained,
        )
        points.append(torch.cat([fit.points, shared.landmarks]))
        weights.append(torch.cat([fit.weights, fit.landmark_weights]) / threshold)
        scores[label] = (
            _find_peak_scores(owners, fit.leave_one_out_scores / threshold) if len(taught.positives) > 1 else {}
        )
    shapes = [_derive_event_shape(classes[label].positives) for label in labels]
    band_weights = torch.stack([_derive_band_weights(classes[label].positives) for label in labels])
    return FitResult(
        KernelClassifier(spec, labels, shapes, projection, *merge_regressions(points, weights), band_weights), scores
    )


def merge_regressions(points: Sequence[Tensor], weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the distinct points, and weights of shape (points, labels). Classes share most of their points."""
    all_points = torch.cat(list(points))
    row_type = f"V{all_points.shape[1] * all_points.element_size()}"
    _, first_rows, positions = np.unique(
        all_points.numpy().view(row_type).ravel(), return_index=True, return_inverse=True
    )
    merged = torch.zeros(len(weights), len(first_rows))
    for index, class_positions in enumerate(torch.from_numpy(positions).split([len(rows) for rows in points])):
        merged[index].index_add_(0, class_positions, weights[index])
    return all_points[first_rows], merged.T.contiguous()


def _get_features(example: Example) -> ExampleFeatures:
    assert example.features, "an example is embedded before it joins a class"
    return example.features


def _build_positives(examples: Sequence[Example], projection: Projection) -> tuple[Positives, list[Example]]:
    """Return the positive rows, and the example of each row that is not an augmentation. Those come first."""
    rows = [(example, index) for example in examples for index in range(_get_features(example).event.shape[1])]
    rows = [rows[index] for index in select_evenly(len(rows), MAX_POSITIVE_ROWS)]
    # Examples of one recording resemble each other, so leaving out only one of them would overestimate.
    by_recording = len({example.recording_id for example in examples}) >= MIN_RECORDING_GROUPS
    group_keys = [example.recording_id if by_recording else example.id for example, _ in rows]
    _, row_groups, group_sizes = np.unique(group_keys, return_inverse=True, return_counts=True)
    variants = [_get_features(example).event[:, index] for example, index in rows]
    embeddings = torch.cat([torch.stack([values[0] for values in variants]), *(values[1:] for values in variants)])
    groups = np.concatenate([row_groups, np.repeat(row_groups, [len(values) - 1 for values in variants])])
    # A recording with many annotations counts more than one with few, but less than in proportion.
    weights = torch.tensor(group_sizes[groups] ** -0.5, dtype=torch.float32)
    shares = weights * (torch.arange(len(groups)) < len(rows))
    penalties = GROUP_PENALTY * weights.sum() / (weights * max(len(group_sizes), MIN_RECORDING_GROUPS))
    positives = Positives(
        Rows.from_points(projection.project_rows(embeddings), penalties),
        torch.from_numpy(groups),
        shares / shares.sum(),
    )
    return positives, [example for example, _ in rows]


def _add_context_variants(positives: Positives, donor_points: Tensor) -> Positives:
    """Repeat each row in the context of other audio, so that a class does not depend on its examples' surroundings."""
    rows = positives.rows
    donors = donor_points[-1 - torch.arange(len(rows.points)) % len(donor_points)]
    variants = Rows.from_points(replace_context(rows.points, donors), CONTEXT_VARIANT_PENALTY_RATIO * rows.penalties)
    shares = torch.cat([positives.shares, torch.zeros_like(positives.shares)])
    return Positives(Rows.from_parts(rows, variants), positives.groups.repeat(2), shares)


def _build_negatives(taught: TaughtClass, references: ReferenceFeatures, other_points: Tensor) -> Rows:
    projection = references.projection
    context_penalty = float(np.interp(references.frame_count, BACKGROUND_FRAME_COUNTS, CONTEXT_PENALTIES))
    context = torch.cat([_get_features(example).context for example in taught.examples])
    counterexamples = torch.cat(
        [
            context[:0],
            *(_get_features(example).event.flatten(0, 1) for example in taught.examples if example.is_negative),
        ]
    )
    return Rows.from_parts(
        Rows.from_points(
            projection.project_rows(_limit_rows(context, MAX_CONTEXT_ROWS)), context_penalty, is_uncertain=True
        ),
        Rows.from_points(projection.project_rows(_limit_rows(counterexamples, MAX_NEGATIVE_ROWS)), NEGATIVE_PENALTY),
        Rows.from_points(_limit_rows(other_points, MAX_ALL_OTHER_ROWS), OTHER_CLASS_PENALTY, is_uncertain=True),
    )


def _project_as_negatives(
    encoder: SpectrogramEncoder, taught: TaughtClass, spec: FeatureSpec, projection: Projection
) -> dict[Example, Tensor]:
    """Return points for a sample of a class's examples. A class of a far different time scale needs none."""
    if not 1 / 4.5 < taught.spec.resolution.frame_seconds / spec.resolution.frame_seconds < 4.5:
        return {}
    positives = taught.positives
    examples = [positives[index] for index in select_evenly(len(positives), MAX_OTHER_CLASS_EXAMPLES)]
    points = {}
    for example in examples:
        event = (_get_features(example) if taught.spec == spec else embed_excerpt(encoder, example, spec)).event
        rows = event[:, select_evenly(event.shape[1], MAX_OTHER_CLASS_ROWS // len(examples))]
        points[example] = projection.project_rows(rows.flatten(0, 1))
    return points


def _exclude_overlapping(points: Mapping[Example, Tensor], taught: TaughtClass) -> list[Tensor]:
    """An example of another class is no negative where it overlaps one of this class."""
    return [
        rows
        for other, rows in points.items()
        if not any(
            other.recording_id == own.recording_id and other.start < own.end and own.start < other.end
            for own in taught.positives
        )
    ]


def _limit_rows(rows: Tensor, limit: int) -> Tensor:
    return rows[select_evenly(len(rows), limit)]


def _find_peak_scores(owners: Sequence[Example], row_scores: Tensor) -> dict[str, float]:
    peaks: dict[str, float] = {}
    for example, score in zip(owners, row_scores.tolist(), strict=False):
        peaks[example.id] = max(peaks.get(example.id, 0.0), score)
    return peaks


def _derive_event_shape(examples: Sequence[Example]) -> EventShape:
    durations = [example.seconds for example in examples]
    median_seconds = float(np.median(durations))
    min_separation = SEPARATION_RATIO * float(np.quantile(durations, 0.25))
    if not are_annotated(examples):
        # Such an example is a whole sequence of sounds, pauses included.
        return EventShape(min_separation, max_pause=min(MAX_PAUSE_SECONDS, 2 * median_seconds))
    return EventShape(min_separation, 0.0, median_seconds, MAX_DURATION_RATIO * float(np.quantile(durations, 0.8)))


def _derive_band_weights(examples: Sequence[Example]) -> Tensor:
    """Return weights that sum to 1 and favor the bands in which the examples stand out, shape (bands,)."""
    levels = torch.stack([_get_features(example).band_levels for example in examples]).mean(dim=0)
    weights = (levels - levels.quantile(0.25)).clamp(min=1e-6).square()
    return weights / weights.sum()
