"""Teaching a verdict to a model, and reverting it."""

import math
import statistics
from dataclasses import replace

from fsl.audio.reader import resample_audio
from fsl.errors import ShotcallerError
from fsl.tagging.example_features import embed_examples
from fsl.tagging.examples import Example, ExampleFeatures, FeatureSpec, are_annotated
from fsl.tagging.excerpts import MAX_EXAMPLE_SECONDS, Excerpt, create_example
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.fitting import TaughtClass
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.recordings import Recording
from fsl.tagging.review.records import Candidate, ReviewRecord, Verdict

NOISE_FLOOR_CONTEXT_SECONDS = 1.0


def add_verdict(model: TaughtModel, recording: Recording, candidate: Candidate, verdict: Verdict) -> None:
    """Record `verdict`, replacing any earlier one. True adds an example to the class, and false a negative.

    The class keeps its feature spec, so the recordings' embeddings remain valid.
    """
    remove_verdict(model, candidate)
    taught, example_id = get_taught_class(model, candidate.label), None
    if verdict != Verdict.UNSURE:
        interval = _select_interval(model, candidate)
        example = _create_example(recording, interval, taught, is_negative=verdict == Verdict.FALSE)
        if any(other.id == example.id for other in taught.examples):
            raise ShotcallerError(f"{candidate.label!r} was already taught this interval, as the example {example.id}.")
        example.features, example_id = _embed_example(model.encoder, recording, example, taught.spec), example.id
        model.set_class(candidate.label, replace(taught, examples=[*taught.examples, example]))
    model.review_records.append(ReviewRecord(candidate, verdict, example_id))


def remove_verdict(model: TaughtModel, candidate: Candidate) -> None:
    """Remove the candidate's record, if there is one, and the example or negative that it added."""
    record = next((record for record in model.review_records if record.candidate.key == candidate.key), None)
    if record is None:
        return
    if record.example_id is None:
        model.review_records.remove(record)
        return
    taught = model.classes[candidate.label]
    remaining = replace(taught, examples=[example for example in taught.examples if example.id != record.example_id])
    if not remaining.positives:
        raise ShotcallerError(f"This is the only example of {candidate.label!r}. Teach another before removing it.")
    model.set_class(candidate.label, remaining)


def get_taught_class(model: TaughtModel, label: str) -> TaughtClass:
    """Return the class `label`, which another process may have removed."""
    if label not in model.classes:
        raise ShotcallerError(f"The model no longer has the class {label!r}.")
    return model.classes[label]


def _select_interval(model: TaughtModel, candidate: Candidate) -> tuple[float, float]:
    """Return the candidate's center, as long as a typical annotation. Its edges often include adjacent sounds."""
    reviewed_ids = {record.example_id for record in model.review_records if record.candidate.label == candidate.label}
    positives = model.classes[candidate.label].positives
    durations = [example.seconds for example in positives if example.is_annotated and example.id not in reviewed_ids]
    max_seconds = statistics.median(durations) if durations else MAX_EXAMPLE_SECONDS
    margin = max(0.0, candidate.end - candidate.start - max_seconds) / 2
    return candidate.start + margin, candidate.end - margin


def _create_example(
    recording: Recording, interval: tuple[float, float], taught: TaughtClass, *, is_negative: bool
) -> Example:
    start, end = interval
    audio, offset = recording.read_audio(start - NOISE_FLOOR_CONTEXT_SECONDS, end + NOISE_FLOOR_CONTEXT_SECONDS)
    return create_example(
        Excerpt(audio, offset, start, end),
        recording.sample_rate,
        recording.path.name,
        recording.sha256,
        # The candidates of a class that was taught from whole files are sequences too, and must stay so.
        is_annotated=is_negative or are_annotated(taught.positives),
        is_negative=is_negative,
    )


def _embed_example(
    encoder: SpectrogramEncoder, recording: Recording, example: Example, spec: FeatureSpec
) -> ExampleFeatures:
    """Embed the example in the segments that `tag` would, reading only those and their neighbors."""
    resolution = spec.resolution
    segment_seconds = resolution.segment_frames * resolution.frame_seconds
    # The last segment of a recording can be 1.5 times as long, so it may start before the example's own.
    first_segment = math.floor(example.start / segment_seconds) - 2
    audio, offset = recording.read_audio(first_segment * segment_seconds, example.end + 2 * segment_seconds)
    shifted = replace(example, start=example.start - offset, end=example.end - offset)
    blocks = [resample_audio(audio, recording.sample_rate, resolution.sample_rate)]
    features = embed_examples(encoder, blocks, resolution, [([shifted], spec.pool_frames)])[shifted]
    # Unlike an annotation, a verdict says nothing about the audio around it.
    return replace(features, context=features.context[:0])
