"""A taught model: its classes' examples, the background that they are fitted against, and the fitted classifiers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fsl.errors import ShotcallerError, format_suggestion
from fsl.tagging.background import TEACHING_FRAME_BUDGET, EmbeddingSampler
from fsl.tagging.examples import FeatureSpec
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.fitting import FitResult, TaughtClass, fit_classifier
from fsl.tagging.model_file import ModelState, read_model_file, write_model_file
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.references import ReferenceFeatures, SyntheticEmbeddings
from fsl.tagging.review.records import Verdict

DEFAULT_THRESHOLD = 0.5


@dataclass
class TaughtModel(ModelState):
    """A new model is empty. `device` is where its spectrogram encoder runs, and is not stored."""

    device: str = "cpu"
    _encoder: SpectrogramEncoder | None = field(default=None, repr=False)

    @classmethod
    def load(cls, path: Path, home: Path | None = None, device: str = "cpu") -> Self:
        """Open a model file of any format. `home` holds the downloaded weights of a run's encoder."""
        return cls(**vars(read_model_file(path, home)), device=device)

    def save(self, path: Path) -> None:
        """Fit the classes, and replace `path` atomically."""
        self.fit_classes()
        write_model_file(self, path)

    def copy(self) -> Self:
        """Return a model whose classes can be edited and refitted without changing this one. Tensors are shared."""
        return replace(
            self,
            classes=dict(self.classes),
            references=dict(self.references),
            fits=dict(self.fits),
            thresholds=dict(self.thresholds),
            review_records=list(self.review_records),
        )

    def get_threshold(self, label: str) -> float:
        """Return the lowest score at which `label` is reported by default."""
        return self.thresholds.get(label, DEFAULT_THRESHOLD)

    @property
    def base_labels(self) -> list[str]:
        return self.run_classifier.metadata["base_classes"] if self.run_classifier else []

    @property
    def prototype_labels(self) -> list[str]:
        """The classes that formats 1 and 2 stored, which stay on the run's encoder."""
        return list(self.run_classifier.prototypes) if self.run_classifier else []

    @property
    def taught_labels(self) -> list[str]:
        return [*self.prototype_labels, *self.classes]

    @property
    def cautions(self) -> list[str]:
        return self.run_classifier.metadata["cautions"] if self.run_classifier else []

    @property
    def recording_ids(self) -> dict[str, set[str]]:
        """For each taught class, prefixes of the SHA-256 of the files that it was taught from."""
        prototypes = self.run_classifier.prototypes if self.run_classifier else {}
        ids = {label: {example_id.split()[0] for example_id in examples} for label, examples in prototypes.items()}
        return ids | {
            label: {example.recording_id for example in taught.examples} for label, taught in self.classes.items()
        }

    @property
    def specs(self) -> list[FeatureSpec]:
        return sorted({taught.spec for taught in self.classes.values()})

    @property
    def encoder(self) -> SpectrogramEncoder:
        if self._encoder is None:
            self._encoder = SpectrogramEncoder(self.device, self.encoder_sha256)
            self.encoder_sha256 = self._encoder.weights_sha256
        return self._encoder

    def set_class(self, label: str, taught: TaughtClass | None) -> None:
        """Replace a class, or remove it if `taught` is None. It is a negative for the others, so all are refitted."""
        if taught:
            self.classes[label] = taught
        else:
            del self.classes[label]
            self.thresholds.pop(label, None)
        self.fits.clear()
        # A review record is valid only while the class has the example that it added, with the same polarity.
        valid_keys = {(None, False), *((item.id, item.is_negative) for item in taught.examples)} if taught else set()
        self.review_records = [
            record
            for record in self.review_records
            if record.candidate.label != label or (record.example_id, record.verdict == Verdict.FALSE) in valid_keys
        ]

    def remove_class(self, label: str) -> None:
        if self.run_classifier and label in self.prototype_labels:
            del self.run_classifier.prototypes[label]
        elif label in self.classes:
            self.set_class(label, None)
        else:
            hint = format_suggestion(label, self.taught_labels) if self.taught_labels else "The model has none."
            raise ShotcallerError(f"{label!r} is not a taught class. {hint}")

    def remove_example(self, example_id: str) -> None:
        """Remove an example from every class that has it. A class is removed with its last positive example."""
        labels = [
            label
            for label, taught in self.classes.items()
            if any(example.id == example_id for example in taught.examples)
        ]
        prototypes = self.run_classifier.prototypes if self.run_classifier else {}
        prototype_labels = [label for label, examples in prototypes.items() if example_id in examples]
        if not labels and not prototype_labels:
            raise ShotcallerError(f"The model has no example {example_id!r}. List the ids with --list.")
        for label in labels:
            remaining = replace(
                self.classes[label],
                examples=[example for example in self.classes[label].examples if example.id != example_id],
            )
            self.set_class(label, remaining if remaining.positives else None)
        for label in prototype_labels:
            del prototypes[label][example_id]
            if not prototypes[label]:
                del prototypes[label]

    def fit_classes(self, specs: Iterable[FeatureSpec] | None = None) -> list[FitResult]:
        """Return the fits of `specs`, by default all, computing those that are missing."""
        selected_specs = self.specs if specs is None else list(specs)
        self.references = {spec: self.references[spec] for spec in self.specs if spec in self.references}
        self._add_synthetic_references()
        for spec in selected_specs:
            if spec not in self.fits:
                self.fits[spec] = fit_classifier(self.encoder, self.classes, spec, self.references[spec])
        return [self.fits[spec] for spec in selected_specs]

    def set_background(
        self,
        paths: Sequence[Path],
        specs: Collection[FeatureSpec],
        channel: int | None,
        warn: Callable[[str], object],
        frame_budget: int = TEACHING_FRAME_BUDGET,
    ) -> None:
        """Replace the background of `specs` with a sample of the recordings at `paths`."""
        self._add_synthetic_references()
        with WorkerPool() as pool:
            for sampler, group in self._create_samplers(specs, pool):
                sample = sampler.sample_recordings(paths, frame_budget, channel, warn)
                for spec in group if sample.rows else ():
                    background = sample.get_embeddings(spec.pool_frames)
                    self.references[spec] = ReferenceFeatures.from_embeddings(
                        self.references[spec].synthetic, background, sample.frame_count
                    )
                    self.fits.pop(spec, None)

    def has_background(self, spec: FeatureSpec) -> bool:
        return spec in self.references and len(self.references[spec].background) > 0

    def _add_synthetic_references(self) -> None:
        with WorkerPool() as pool:
            for sampler, group in self._create_samplers(set(self.specs) - self.references.keys(), pool):
                samples = sampler.sample_synthetic_audio()
                for spec in group:
                    self.references[spec] = ReferenceFeatures.from_embeddings(
                        SyntheticEmbeddings(*(sample.get_embeddings(spec.pool_frames) for sample in samples))
                    )

    def _create_samplers(
        self, specs: Collection[FeatureSpec], pool: WorkerPool
    ) -> list[tuple[EmbeddingSampler, list[FeatureSpec]]]:
        """Return one sampler for each resolution, with the specs that share it."""
        resolutions = sorted({spec.resolution for spec in specs})
        groups = [[spec for spec in specs if spec.resolution == resolution] for resolution in resolutions]
        return [
            (EmbeddingSampler(self.encoder, pool, group[0].resolution, [spec.pool_frames for spec in group]), group)
            for group in groups
        ]
