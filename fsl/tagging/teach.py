"""Adding examples to a model. A model changes only once every example has been read."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader, describe_partial_decoding
from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation
from fsl.files.discovery import list_audio_files
from fsl.files.hashing import hash_file
from fsl.files.user_tables import normalize_name
from fsl.tagging.example_features import embed_examples, embed_excerpt
from fsl.tagging.examples import Example, ExampleFeatures, FeatureSpec, derive_feature_spec
from fsl.tagging.excerpts import create_example, find_loudest_excerpt, read_excerpts
from fsl.tagging.fitting import TaughtClass
from fsl.tagging.model import TaughtModel
from fsl.tagging.spectrogram import Resolution

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 10_000
# A class keeps its feature spec until its examples call for one that differs by more than this factor.
SPEC_TOLERANCE = 3.5


@dataclass(frozen=True)
class TeachingOptions:
    # Whether the examples are certainly not their class.
    is_negative: bool = False
    # The audio channel, from 1. None combines all channels.
    channel: int | None = None
    warn: Callable[[str], object] = logger.warning


@dataclass(frozen=True)
class _Candidate:
    label: str
    path: Path
    example: Example


def teach(model: TaughtModel, label: str, files: Iterable[Path], options: TeachingOptions | None = None) -> int:
    """Take the sound that stands out in each file as an example of `label`, and return how many were new.

    A directory in `files` stands for all audio files below it.
    """
    options = options or TeachingOptions()
    label, candidates = _validate_label(model, label, options), []
    paths = list_audio_files(map(Path, files))
    _check_example_count(len(paths))
    for path in paths:
        with _open_recording(path, options) as reader:
            if (excerpt := find_loudest_excerpt(reader)) is None:
                raise BadAudioError("silent")
            example = create_example(
                excerpt,
                reader.sample_rate,
                path.name,
                hash_file(path),
                is_annotated=False,
                is_negative=options.is_negative,
            )
        candidates.append(_Candidate(label, path, example))
    return _add_examples(model, candidates, options)


def teach_annotations(
    model: TaughtModel, annotations: Sequence[Annotation], options: TeachingOptions | None = None
) -> int:
    """Take each annotation as an example of its label, and return how many were new."""
    options, candidates = options or TeachingOptions(), []
    _check_example_count(len(annotations))
    labels = {
        label: _validate_label(model, label, options) for label in {annotation.label for annotation in annotations}
    }
    _check_spelling(labels.values())
    by_path: dict[Path, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        by_path[Path(annotation.path or "")].append(annotation)
    for path, file_annotations in by_path.items():
        with _open_recording(path, options) as reader:
            sha256, examples = hash_file(path), {}
            for index, excerpt in read_excerpts(reader, file_annotations):
                examples[index] = create_example(
                    excerpt, reader.sample_rate, path.name, sha256, is_annotated=True, is_negative=options.is_negative
                )
            for index, annotation in enumerate(file_annotations):
                if index not in examples:
                    raise BadAudioError(f"no sound from {annotation.start:g} to {annotation.end:g} s")
                candidates.append(_Candidate(labels[annotation.label], path, examples[index]))
    return _add_examples(model, candidates, options)


def teach_background(model: TaughtModel, files: Iterable[Path], options: TeachingOptions | None = None) -> None:
    """Replace the background of every class with unlabelled recordings, which may contain the classes too."""
    options, paths = options or TeachingOptions(), list_audio_files(map(Path, files))
    if missing_paths := [path for path in paths if not path.exists()]:
        raise ShotcallerError(f"The background {missing_paths[0]} does not exist.")
    if not model.classes:
        raise ShotcallerError("--background needs a class taught with 0.3.0 or later. Pass --label or --spans too.")
    model.set_background(paths, model.specs, options.channel, options.warn)
    if not all(map(model.has_background, model.specs)):
        raise ShotcallerError(f"None of the {len(paths)} background file(s) can be decoded.")


def describe_missing_backgrounds(model: TaughtModel, previous_specs: Mapping[str, FeatureSpec]) -> list[str]:
    """Return a notice for each class that has no background, and is new or changed since `previous_specs`."""
    return [
        f"The stored background does not apply to {label!r}, whose examples need another time or frequency resolution. "
        "Its scores will depend on which files are tagged together. To fix that, run teach with --background again."
        for label, taught in model.classes.items()
        if taught.spec != previous_specs.get(label) and not model.has_background(taught.spec)
    ]


@contextlib.contextmanager
def _open_recording(path: Path, options: TeachingOptions) -> Iterator[AudioReader]:
    try:
        yield (reader := AudioReader(path, options.channel))
    except BadAudioError as error:
        raise ShotcallerError(f"{path} can't be used: {error}.") from None
    if reader.loss:
        options.warn(describe_partial_decoding(path, reader.loss))


def _check_example_count(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise ShotcallerError(f"{count:,} examples exceed the limit of {MAX_EXAMPLES:,}. Teach from a subset of them.")


def _validate_label(model: TaughtModel, text: str, options: TeachingOptions) -> str:
    label = normalize_name(text)
    if not label:
        raise ShotcallerError("A class needs a name. Pass --label, or label every annotation.")
    if label in model.base_labels:
        raise ShotcallerError(f"{label!r} is a base class of this model. Choose another name.")
    _check_spelling([*model.taught_labels, label])
    if options.is_negative and label in model.prototype_labels:
        raise ShotcallerError(
            f"{label!r} was taught before 0.3.0, and takes no negatives. Remove it, and teach it again."
        )
    if options.is_negative and label not in model.classes:
        raise ShotcallerError(f"The model has no class {label!r}. Teach its examples before its negatives.")
    return label


def _check_spelling(labels: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise ShotcallerError(
                f"The labels {first!r} and {label!r} differ only by case. Use one spelling, or rename one."
            )


def _add_examples(model: TaughtModel, candidates: Sequence[_Candidate], options: TeachingOptions) -> int:
    prototype_candidates = [candidate for candidate in candidates if candidate.label in model.prototype_labels]
    new_by_label: dict[str, dict[str, _Candidate]] = defaultdict(dict)
    known = {
        (label, example.id, example.is_negative)
        for label, taught in model.classes.items()
        for example in taught.examples
    }
    for candidate in candidates:
        if (
            candidate.label not in model.prototype_labels
            and (candidate.label, candidate.example.id, options.is_negative) not in known
        ):
            new_by_label[candidate.label][candidate.example.id] = candidate
    classes = {label: _merge_class(model, label, new) for label, new in new_by_label.items()}
    features = _embed_candidates(
        model, classes, [candidate for new in new_by_label.values() for candidate in new.values()], options
    )
    for label, taught in classes.items():
        if label in model.classes and model.classes[label].spec != taught.spec:
            features |= {
                example: embed_excerpt(model.encoder, example, taught.spec)
                for example in taught.examples
                if example not in features
            }
    added_count = _add_prototypes(model, prototype_candidates, options)
    for example, example_features in features.items():
        example.features = example_features
    for label, taught in classes.items():
        model.set_class(label, taught)
    return added_count + sum(map(len, new_by_label.values()))


def _merge_class(model: TaughtModel, label: str, candidates: dict[str, _Candidate]) -> TaughtClass:
    """Return the class with `candidates` added. A candidate replaces an example of the same interval."""
    previous = model.classes.get(label)
    examples = [example for example in (previous.examples if previous else ()) if example.id not in candidates]
    examples += [candidate.example for candidate in candidates.values()]
    if not (positives := [example for example in examples if not example.is_negative]):
        raise ShotcallerError(f"These negatives are the only examples of {label!r}. Remove the class with --remove.")
    spec = derive_feature_spec(positives)
    # Changing the spec discards the class's context and background, which are stored as embeddings alone.
    return TaughtClass(previous.spec if previous and _is_similar_spec(previous.spec, spec) else spec, examples)


def _is_similar_spec(first: FeatureSpec, second: FeatureSpec) -> bool:
    pooled_seconds = [spec.pool_frames * spec.resolution.frame_seconds for spec in (first, second)]
    return (
        max(pooled_seconds) <= SPEC_TOLERANCE * min(pooled_seconds)
        and second.resolution.sample_rate <= 1.5 * first.resolution.sample_rate
    )


def _embed_candidates(
    model: TaughtModel, classes: dict[str, TaughtClass], candidates: Sequence[_Candidate], options: TeachingOptions
) -> dict[Example, ExampleFeatures]:
    groups: dict[tuple[Path, Resolution], dict[str, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for candidate in candidates:
        groups[candidate.path, classes[candidate.label].spec.resolution][candidate.label].append(candidate.example)
    features: dict[Example, ExampleFeatures] = {}
    for (path, resolution), by_label in groups.items():
        blocks = AudioReader(path, options.channel).read_blocks(resolution.sample_rate)
        file_classes = [(examples, classes[label].spec.pool_frames) for label, examples in by_label.items()]
        features |= embed_examples(model.encoder, blocks, resolution, file_classes)
    return features


def _add_prototypes(model: TaughtModel, candidates: Sequence[_Candidate], options: TeachingOptions) -> int:
    """Extend classes that formats 1 and 2 stored, with the ids that those gave their examples."""
    if not (classifier := model.run_classifier):
        return 0
    prototypes = {}
    for candidate in candidates:
        example = candidate.example
        example_id = example.recording_id + f" {example.start:g}-{example.end:g}" * example.is_annotated
        if example_id not in classifier.prototypes[candidate.label]:
            blocks = AudioReader(candidate.path, options.channel).read_blocks(classifier.sample_rate)
            if (prototype := classifier.compute_prototype(blocks, example.start, example.end)) is None:
                raise ShotcallerError(f"{candidate.path} has no sound above its background at {example.start:g} s.")
            prototypes[candidate.label, example_id] = prototype
    for (label, example_id), prototype in prototypes.items():
        classifier.prototypes[label][example_id] = prototype
    return len(prototypes)
