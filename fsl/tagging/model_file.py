"""The model file: safetensors with a JSON header. Every stored name is spelled out here, so no rename changes it."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from filelock import BaseFileLock, FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fsl.errors import ShotcallerError
from fsl.files.atomic import write_file_atomically
from fsl.machine import default_home
from fsl.tagging.detector import KernelClassifier
from fsl.tagging.events import EventShape
from fsl.tagging.examples import Example, ExampleFeatures, FeatureSpec
from fsl.tagging.fitting import FitResult, TaughtClass
from fsl.tagging.projection import Projection
from fsl.tagging.references import ReferenceFeatures, SyntheticEmbeddings
from fsl.tagging.review.records import Candidate, ReviewRecord, Verdict
from fsl.tagging.run_classifier import RunClassifier, RunMetadata
from fsl.tagging.spectrogram import Resolution

FORMAT = 3
HEADER_KEY = "shotcaller"
RUN_TENSOR_PREFIXES = ("base.", "encoder.", "space.", "cohort")


@dataclass
class ModelState:
    """All that a model file stores."""

    classes: dict[str, TaughtClass] = field(default_factory=dict)
    references: dict[FeatureSpec, ReferenceFeatures] = field(default_factory=dict)
    fits: dict[FeatureSpec, FitResult] = field(default_factory=dict)
    # The spectrogram encoder's weights are not stored, so they are identified.
    encoder_sha256: str | None = None
    run_classifier: RunClassifier | None = None
    # By label, for the classes whose threshold the user has set.
    thresholds: dict[str, float] = field(default_factory=dict)
    # Oldest first.
    review_records: list[ReviewRecord] = field(default_factory=list)


class ExampleHeader(TypedDict):
    recording_id: str
    file_name: str
    interval: list[float]
    sample_rate: int
    band_hertz: list[float]
    is_annotated: bool
    is_negative: bool


class ClassHeader(TypedDict):
    label: str
    # The sample rate, hop length, whether the class is sustained, and the pooling width.
    spec: list[int]
    examples: list[ExampleHeader]


class ClassifierHeader(TypedDict):
    spec: list[int]
    labels: list[str]
    # For each label, the minimum separation, maximum pause, typical duration and maximum duration.
    shapes: list[list[float]]
    leave_one_out_scores: dict[str, dict[str, float]]


class ReviewHeader(TypedDict):
    label: str
    recording_id: str
    interval: list[float]
    score: float
    verdict: str
    example_id: str | None


class Header(TypedDict):
    """Format 3 adds the optional keys, so a file of format 1 or 2 is read as a model with a run classifier alone."""

    format: int
    sha256: str
    about: RunMetadata | None
    # Each prototype class's label and example ids.
    taught: list[tuple[str, list[str]]]
    encoder_sha256: NotRequired[str | None]
    classes: NotRequired[list[ClassHeader]]
    classifiers: NotRequired[list[ClassifierHeader]]
    # The specs that have reference features but no classifier.
    unfitted_specs: NotRequired[list[list[int]]]
    thresholds: NotRequired[dict[str, float]]
    reviews: NotRequired[list[ReviewHeader]]


def lock_model_file(path: Path) -> BaseFileLock:
    """Return the lock that a writer holds from reading `path` until replacing it, so that no edit is lost."""
    return FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"))


def write_model_file(state: ModelState, path: Path) -> None:
    """Write `state` so that an interruption leaves the previous file intact. Missing fits are left to the reader."""
    run = state.run_classifier
    prototypes = run.prototypes if run else {}
    tensors = dict(run.tensors) if run else {}
    tensors |= {
        f"taught.{index}": torch.stack(list(examples.values())) for index, examples in enumerate(prototypes.values())
    }
    classes: list[ClassHeader] = [
        {
            "label": label,
            "spec": _encode_spec(taught.spec),
            "examples": [
                _encode_example(example, f"class.{index}.{number}", tensors)
                for number, example in enumerate(taught.examples)
            ],
        }
        for index, (label, taught) in enumerate(state.classes.items())
    ]
    classifiers = [
        _encode_classifier(fit, state.references[spec], f"classifier.{index}", tensors)
        for index, (spec, fit) in enumerate(sorted(state.fits.items()))
    ]
    unfitted_specs = sorted(state.references.keys() - state.fits.keys())
    for index, spec in enumerate(unfitted_specs):
        tensors |= encode_references(state.references[spec], f"unfitted.{index}")
    tensors = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    header: Header = {
        "format": FORMAT,
        "sha256": "",
        "about": run.metadata if run else None,
        "taught": [(label, list(examples)) for label, examples in prototypes.items()],
        "encoder_sha256": state.encoder_sha256,
        "classes": classes,
        "classifiers": classifiers,
        "unfitted_specs": list(map(_encode_spec, unfitted_specs)),
        "thresholds": state.thresholds,
        "reviews": list(map(_encode_review, state.review_records)),
    }
    header["sha256"] = _compute_checksum(header, tensors)
    with write_file_atomically(path, fsync=True) as file:
        file.write(save(tensors, {HEADER_KEY: json.dumps(header)}))


@contextlib.contextmanager
def _open_model_file(path: Path) -> Iterator[tuple[safe_open, Header]]:
    if not path.exists():
        raise ShotcallerError(
            f"The model {path} does not exist. Create it: shotcaller teach {path} --label NAME FILE..."
        )
    try:
        with safe_open(path, "pt") as file:
            header: Header = json.loads(file.metadata()[HEADER_KEY])
            if header["format"] > FORMAT:
                raise ShotcallerError(
                    f"{path} has format {header['format']}, from a newer Shotcaller. Upgrade to open it."
                )
            yield file, header
    except SafetensorError, OSError, ValueError, LookupError, TypeError:
        raise ShotcallerError(f"{path} is damaged, or is not a Shotcaller model.") from None


def read_model_checksum(path: Path) -> str:
    """Return the checksum in the header of `path`, which changes with every edit. No tensor is read."""
    with _open_model_file(path) as (_, header):
        return header["sha256"]


def read_model_file(path: Path, home: Path | None) -> ModelState:
    with _open_model_file(path) as (file, header):
        tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if _compute_checksum(header, tensors) != header["sha256"]:
            raise ValueError("checksum mismatch")
    state = ModelState(
        encoder_sha256=header.get("encoder_sha256"),
        thresholds=header.get("thresholds", {}),
        review_records=list(map(_decode_review, header.get("reviews", []))),
    )
    if header["about"]:
        run_tensors = {name: value for name, value in tensors.items() if name.startswith(RUN_TENSOR_PREFIXES)}
        prototypes = {
            label: dict(zip(ids, tensors[f"taught.{index}"], strict=True))
            for index, (label, ids) in enumerate(header["taught"])
        }
        state.run_classifier = RunClassifier(header["about"], run_tensors, home or default_home(), prototypes)
    for index, entry in enumerate(header.get("classes", [])):
        examples = [
            _decode_example(example, f"class.{index}.{number}", tensors)
            for number, example in enumerate(entry["examples"])
        ]
        state.classes[entry["label"]] = TaughtClass(_decode_spec(entry["spec"]), examples)
    for index, classifier in enumerate(header.get("classifiers", [])):
        spec = _decode_spec(classifier["spec"])
        state.fits[spec], state.references[spec] = _decode_classifier(classifier, f"classifier.{index}", tensors)
    for index, values in enumerate(header.get("unfitted_specs", [])):
        state.references[_decode_spec(values)] = decode_references(tensors, f"unfitted.{index}")
    return state


def _compute_checksum(header: Header, tensors: Mapping[str, Tensor]) -> str:
    # Formats 1 and 2 cover the tensors alone.
    checksum = hashlib.sha256(json.dumps({**header, "sha256": ""}).encode() if header["format"] >= 3 else b"")
    for name in sorted(tensors):
        checksum.update(tensors[name].numpy().tobytes())
    return checksum.hexdigest()


def _encode_spec(spec: FeatureSpec) -> list[int]:
    return [spec.resolution.sample_rate, spec.resolution.hop_length, spec.resolution.is_sustained, spec.pool_frames]


def _decode_spec(values: list[int]) -> FeatureSpec:
    sample_rate, hop_length, is_sustained, pool_frames = values
    return FeatureSpec(Resolution(sample_rate, hop_length, bool(is_sustained)), pool_frames)


def _encode_example(example: Example, prefix: str, tensors: dict[str, Tensor]) -> ExampleHeader:
    assert example.features
    tensors[f"{prefix}.audio"] = torch.from_numpy(example.audio)
    tensors[f"{prefix}.noise_floor"] = torch.from_numpy(example.noise_floor)
    tensors[f"{prefix}.event"], tensors[f"{prefix}.context"] = example.features.event, example.features.context
    tensors[f"{prefix}.band_levels"] = example.features.band_levels
    return {
        "recording_id": example.recording_id,
        "file_name": example.file_name,
        "interval": [example.start, example.end],
        "sample_rate": example.sample_rate,
        "band_hertz": [example.low_hertz, example.high_hertz],
        "is_annotated": example.is_annotated,
        "is_negative": example.is_negative,
    }


def _decode_example(header: ExampleHeader, prefix: str, tensors: Mapping[str, Tensor]) -> Example:
    return Example(
        recording_id=header["recording_id"],
        file_name=header["file_name"],
        start=header["interval"][0],
        end=header["interval"][1],
        sample_rate=header["sample_rate"],
        audio=tensors[f"{prefix}.audio"].numpy(),
        noise_floor=tensors[f"{prefix}.noise_floor"].numpy(),
        low_hertz=header["band_hertz"][0],
        high_hertz=header["band_hertz"][1],
        is_annotated=header["is_annotated"],
        is_negative=header["is_negative"],
        features=ExampleFeatures(*(tensors[f"{prefix}.{name}"] for name in ("event", "context", "band_levels"))),
    )


def _encode_review(record: ReviewRecord) -> ReviewHeader:
    candidate = record.candidate
    return {
        "label": candidate.label,
        "recording_id": candidate.recording_id,
        "interval": [candidate.start, candidate.end],
        "score": candidate.score,
        "verdict": record.verdict.value,
        "example_id": record.example_id,
    }


def _decode_review(header: ReviewHeader) -> ReviewRecord:
    start, end = header["interval"]
    candidate = Candidate(header["label"], header["recording_id"], start, end, header["score"])
    return ReviewRecord(candidate, Verdict(header["verdict"]), header["example_id"])


def encode_references(references: ReferenceFeatures, prefix: str) -> dict[str, Tensor]:
    """Return the tensors of `references`, with names that start with `prefix`."""
    parts = {
        **references.synthetic._asdict(),
        "background": references.background,
        "frame_count": torch.tensor([references.frame_count]),
        "mean": references.projection.mean,
        "matrix": references.projection.matrix.half(),
    }
    return {f"{prefix}.{name}": value for name, value in parts.items()}


def decode_references(tensors: Mapping[str, Tensor], prefix: str) -> ReferenceFeatures:
    """Invert `encode_references`."""
    synthetic = SyntheticEmbeddings(*(tensors[f"{prefix}.{name}"] for name in SyntheticEmbeddings._fields))
    background = tensors[f"{prefix}.background"]
    projection = Projection(tensors[f"{prefix}.mean"], tensors[f"{prefix}.matrix"].float())
    return ReferenceFeatures(synthetic, projection, background, int(tensors[f"{prefix}.frame_count"]))


def _encode_classifier(
    fit: FitResult, references: ReferenceFeatures, prefix: str, tensors: dict[str, Tensor]
) -> ClassifierHeader:
    classifier = fit.classifier
    parts = {"band_weights": classifier.band_weights, "points": classifier.points, "weights": classifier.weights}
    tensors.update({f"{prefix}.{name}": value for name, value in parts.items()} | encode_references(references, prefix))
    return {
        "spec": _encode_spec(classifier.spec),
        "labels": classifier.labels,
        "shapes": [
            [shape.min_separation, shape.max_pause, shape.typical_duration, shape.max_duration]
            for shape in classifier.shapes
        ],
        "leave_one_out_scores": fit.leave_one_out_scores,
    }


def _decode_classifier(
    header: ClassifierHeader, prefix: str, tensors: Mapping[str, Tensor]
) -> tuple[FitResult, ReferenceFeatures]:
    references = decode_references(tensors, prefix)
    classifier = KernelClassifier(
        spec=_decode_spec(header["spec"]),
        labels=header["labels"],
        shapes=[EventShape(*values) for values in header["shapes"]],
        projection=references.projection,
        points=tensors[f"{prefix}.points"],
        weights=tensors[f"{prefix}.weights"],
        band_weights=tensors[f"{prefix}.band_weights"],
    )
    return FitResult(classifier, header["leave_one_out_scores"]), references
