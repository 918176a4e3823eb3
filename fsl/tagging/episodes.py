"""Teaching one class from many support sets, as `teach` does from each, reading each recording's examples once."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import pandas as pd
import torch

from fsl.audio.reader import AudioReader
from fsl.core.progress import report_progress
from fsl.files.annotation_record import Annotation
from fsl.tagging.detector import KernelClassifier
from fsl.tagging.events import EventShape
from fsl.tagging.example_features import embed_examples
from fsl.tagging.examples import Example, FeatureSpec, derive_feature_spec
from fsl.tagging.excerpts import create_example, read_excerpts
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.fitting import TaughtClass, fit_classifier
from fsl.tagging.merged_classifiers import MergedModels, merge_classifiers
from fsl.tagging.model import TaughtModel
from fsl.tagging.projection import Projection
from fsl.tagging.references import ReferenceFeatures, SyntheticEmbeddings
from fsl.tagging.spectrogram import Resolution

MAX_CACHED_RECORDINGS = 128
STORED_TYPES = (
    MergedModels,
    KernelClassifier,
    ReferenceFeatures,
    SyntheticEmbeddings,
    Projection,
    EventShape,
    FeatureSpec,
    Resolution,
)

# Each support recording's path, and how many of its first annotations are examples.
type SupportSet = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class ClassTeacher:
    """Teaches the class whose `annotations` these are.

    Attributes:
        annotations: Has `path`, `sha256`, `label`, `start`, `end`, `low_hertz` and `high_hertz`, in order of time.
        open_recording: Opens the recording of a `path`.
    """

    annotations: pd.DataFrame
    open_recording: Callable[[str], AbstractContextManager[AudioReader]]

    def derive_specs(self, support_sets: Sequence[SupportSet]) -> list[FeatureSpec | None]:
        """Return the feature spec that `teach` selects for each of `support_sets`, or None if it is all silence."""

        @cache
        def read_without_audio(path: str, count: int) -> list[Example]:
            return [replace(example, audio=example.audio[:0].copy()) for example in self._read_examples(path, count)]

        example_sets = ([item for entry in support for item in read_without_audio(*entry)] for support in support_sets)
        return [derive_feature_spec(examples) if examples else None for examples in example_sets]

    def teach_models(
        self,
        support_sets: Mapping[str, SupportSet],
        spec: FeatureSpec,
        encoder: SpectrogramEncoder,
        references: ReferenceFeatures,
    ) -> MergedModels:
        """Teach a model from each of `support_sets`, whose key becomes its label. All of them have `spec`."""

        @lru_cache(MAX_CACHED_RECORDINGS)
        def embed_recording(path: str, count: int) -> list[Example]:
            examples = self._read_examples(path, count)
            with self.open_recording(path) as reader:
                blocks = reader.read_blocks(spec.resolution.sample_rate)
                features = embed_examples(encoder, blocks, spec.resolution, [(examples, spec.pool_frames)])
            return [replace(example, features=features[example]) for example in examples]

        # A class with few recordings has few distinct support sets.
        @cache
        def fit_support(support: SupportSet) -> tuple[KernelClassifier, float]:
            taught = TaughtClass(spec, [example for entry in support for example in embed_recording(*entry)])
            return fit_classifier(encoder, {"": taught}, spec, references).classifier, taught.band_hertz[0]

        classifiers, low_hertz = list[KernelClassifier](), {}
        for label, support in support_sets.items():
            report_progress(f"episode {len(classifiers) + 1} of {len(support_sets)}")
            classifier, low_hertz[label] = fit_support(support)
            classifiers.append(replace(classifier, labels=[label]))
        return MergedModels([merge_classifiers(classifiers)], low_hertz)

    def _read_examples(self, path: str, count: int) -> list[Example]:
        """Return the examples of the first `count` annotations of `path`, without duplicates or digital silence."""
        rows = self.annotations[self.annotations.path == path].head(count)
        columns = rows[["start", "end", "label", "low_hertz", "high_hertz"]]
        annotations = [
            Annotation(None, *values) for values in columns.astype(object).where(columns.notna(), None).to_numpy()
        ]
        with self.open_recording(path) as reader:
            source = (reader.sample_rate, Path(path).name, rows.sha256.iloc[0])
            examples = {
                index: create_example(excerpt, *source, is_annotated=True, is_negative=False)
                for index, excerpt in read_excerpts(reader, annotations)
            }
        return list({examples[index].id: examples[index] for index in sorted(examples)}.values())


def build_references(
    encoder: SpectrogramEncoder, specs: Sequence[FeatureSpec], paths: Sequence[Path], channel: int | None
) -> dict[FeatureSpec, ReferenceFeatures]:
    """Return what `teach --background` fits a class of each of `specs` against, for the recordings at `paths`."""
    model = TaughtModel(classes={str(spec): TaughtClass(spec, []) for spec in specs}, _encoder=encoder)
    # The catalog has reported each file that can't be decoded.
    model.set_background(paths, specs, channel, lambda message: None)
    return model.references


def format_resolution(resolution: Resolution) -> str:
    """Return `resolution` as JSON, for a process that does not import torch."""
    return json.dumps(asdict(resolution))


def parse_resolution(text: str) -> Resolution:
    """Invert `format_resolution`."""
    return Resolution(**json.loads(text))


def load_object[Stored: (MergedModels, ReferenceFeatures)](path: Path, expected_type: type[Stored]) -> Stored:
    """Load what `torch.save` wrote to `path`, without executing any code from the file."""
    with torch.serialization.safe_globals(list(STORED_TYPES)):
        stored = torch.load(path, weights_only=True)
    assert isinstance(stored, expected_type)
    return stored
