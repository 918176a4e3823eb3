"""The Python API's functions that teach classes, detect them, and score detections. The commands call these too."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fsl.core.devices import resolve_devices
from fsl.errors import ShotcallerError, format_suggestion
from fsl.files.annotation_record import Annotation
from fsl.files.annotations import read_annotations
from fsl.files.detections import DTYPES, read_detections
from fsl.files.discovery import list_audio_files
from fsl.paths import parse_local_path
from fsl.runs import find_run
from shotcaller.error_handling import convert_system_errors
from shotcaller.experiments import resolve_home

if TYPE_CHECKING:
    from fsl.tagging.model import TaughtModel
    from fsl.tagging.tag import FileResult

logger = logging.getLogger(__name__)

type Paths = str | Path | Iterable[str | Path]


def teach_class(
    model: str | Path,
    label: str | None = None,
    files: Paths = (),
    *,
    annotations: str | Path | None = None,
    background: Paths = (),
    negative: bool = False,
    remove: Sequence[str] = (),
    remove_examples: Sequence[str] = (),
    from_run: str | None = None,
    encoder: str | None = None,
    channel: int | None = None,
    device: str = "auto",
    home: str | Path | None = None,
    warn: Callable[[str], object] = logger.warning,
) -> TaughtModel:
    """Add examples to the model file at `model`, creating it if need be, and return the saved model.

    Args:
        model: The model's path.
        label: The class of `files`. With `annotations`, it selects one class, and names unlabelled annotations.
        files: Recordings or directories. Each recording is one example, unless `annotations` is given.
        annotations: An Audacity label file, a Raven selection table, a CSV, or a directory of those.
        background: Unlabelled recordings or directories, which may contain the classes too.
        negative: Whether the examples are certainly not their class.
        remove: Classes to remove first.
        remove_examples: Ids of examples to remove first.
        from_run: For a new model, the run whose base classes it gets.
        encoder: The run's encoder for those base classes. The default has the best base F-measure.
        channel: The audio channel, from 1. By default all channels are combined.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        home: The directory for runs and downloads.
        warn: Receives notices, such as on a file that was decoded only in part.

    Raises:
        ShotcallerError: If an input is invalid. The model file is then unchanged.
    """
    path, audio_paths, background_paths = parse_local_path(model), _parse_paths(files), _parse_paths(background)
    if annotations is None and bool(audio_paths) != bool(label):
        raise ShotcallerError("Teaching takes --label NAME and at least one file, or --spans ANNOTATIONS.")
    if not (path.exists() or from_run or audio_paths or annotations):
        raise ShotcallerError(f"The model {path} does not exist. Create it with --label NAME FILE..., or --spans.")
    with convert_system_errors():
        spans = _select_annotations(parse_local_path(annotations), audio_paths, label) if annotations else []
        # This imports torch, which takes seconds, so it follows the checks of the input.
        from fsl.tagging.teach import (
            TeachingOptions,
            describe_missing_backgrounds,
            teach,
            teach_annotations,
            teach_background,
        )

        options = TeachingOptions(negative, channel, warn)
        with _edit_model(path, resolve_home(home), from_run, encoder, resolve_devices(device)[0], warn) as taught:
            had_background = any(map(taught.has_background, taught.specs))
            previous_specs = {name: taught_class.spec for name, taught_class in taught.classes.items()}
            for name in remove:
                taught.remove_class(name)
            for example_id in remove_examples:
                taught.remove_example(example_id)
            if spans:
                teach_annotations(taught, spans, options)
            elif label:
                teach(taught, label, audio_paths, options)
            if background_paths:
                teach_background(taught, background_paths, options)
            elif had_background:
                for notice in describe_missing_backgrounds(taught, previous_specs):
                    warn(notice)
    return taught


def detect_events(
    model: str | Path,
    files: Paths,
    *,
    labels: Sequence[str] = (),
    base_classes: bool = False,
    threshold: float | None = None,
    channel: int | None = None,
    device: str = "auto",
    home: str | Path | None = None,
) -> pd.DataFrame:
    """Return the events in recordings or directories: the columns file, label, start and end in seconds, and score.

    Args:
        model: The model's path.
        files: Recordings or directories.
        labels: The classes to report. The default is all taught classes.
        base_classes: Whether to report the base classes of a model that was made from a run.
        threshold: The lowest score to report, from 0 to 1. By default each class's own from `review`, or 0.5.
        channel: The audio channel, from 1. By default all channels are combined.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        home: The directory for downloads.

    Raises:
        ShotcallerError: If no file can be decoded. Otherwise each failure is logged, and is in `attrs["errors"]`.
    """
    from fsl.tagging.batch import tag_batch
    from fsl.tagging.tag import TaggingOptions

    options = TaggingOptions((labels,) if isinstance(labels, str) else tuple(labels), base_classes, threshold, channel)
    with convert_system_errors():
        results = list(tag_batch(load_model(model, home, device), list_audio_files(_parse_paths(files)), options))
    errors = [f"{result.path} can't be used: {result.error}." for result in results if result.error]
    if errors and len(errors) == len(results):
        raise ShotcallerError(errors[0])
    for message in (*errors, *(notice for result in results for notice in result.notices)):
        logger.warning(message)
    table = build_event_table(results)
    table.attrs["errors"] = errors
    return table


def score_detections(
    annotations: str | Path,
    detections: str | Path | pd.DataFrame,
    files: Paths = (),
    *,
    model: str | Path | None = None,
    iou: float = 0.3,
    threshold: float | None = None,
) -> pd.DataFrame:
    """Return precision, recall, file F, event F, average precision, false alarms per hour and best threshold by class.

    Args:
        annotations: The ground truth, in any form that `teach_class` takes.
        detections: The result of `detect_events`, or a file from `tag --csv` or `tag --json`.
        files: The recordings or directories that were tagged. The false alarm rate needs them.
        model: The model's path. Only its classes are scored, and none on the files that it was taught from.
        iou: The intersection over union at which events match. 0 means any overlap.
        threshold: The lowest score that counts as a detection. By default each class's own in `model`, or 0.5.
    """
    from fsl.tagging.scoring import score_recordings

    with convert_system_errors():
        paths = list_audio_files(_parse_paths(files))
        table = detections if isinstance(detections, pd.DataFrame) else read_detections(parse_local_path(detections))
        truth = read_annotations(parse_local_path(annotations), paths or [Path(file) for file in table.file.unique()])
        taught = load_model(model) if model else None
        labels = taught.recording_ids if taught else None
        truth = _fill_labels(truth, sorted(labels or set(table.label)))
        return score_recordings(
            truth,
            table,
            paths,
            recording_ids=labels,
            min_iou=iou,
            threshold=0.5 if threshold is None else threshold,
            class_thresholds=taught.thresholds if taught and threshold is None else None,
        )


def load_model(path: str | Path, home: str | Path | None = None, device: str = "cpu") -> TaughtModel:
    """Open a model file of any release."""
    from fsl.tagging.model import TaughtModel

    return TaughtModel.load(parse_local_path(path), resolve_home(home), resolve_devices(device)[0])


def build_event_table(results: Iterable[FileResult]) -> pd.DataFrame:
    rows = [(str(result.path), *astuple(event)) for result in results for event in result.events]
    return pd.DataFrame(rows, columns=list(DTYPES)).astype(DTYPES)


def _parse_paths(values: Paths) -> list[Path]:
    return [parse_local_path(value) for value in ([values] if isinstance(values, str | Path) else values)]


def _select_annotations(source: Path, paths: Sequence[Path], label: str | None) -> list[Annotation]:
    """Return the annotations of `paths`, or of any file if there are none, that have `label` or no label."""
    audio_paths = list_audio_files(paths)
    annotations = read_annotations(source, audio_paths)
    if audio_paths:
        selected_paths = set(audio_paths)
        annotations = [annotation for annotation in annotations if annotation.path in selected_paths]
    if not annotations:
        raise ShotcallerError(f"{source} has no annotations{' of these files' * bool(audio_paths)}.")
    if not label:
        return annotations
    labels = {annotation.label for annotation in annotations} - {""}
    if label in labels:
        annotations = [annotation for annotation in annotations if annotation.label in (label, "")]
    elif len(labels) > 1:
        raise ShotcallerError(f"{source} has several labels, but no {label!r}. {format_suggestion(label, labels)}")
    return [replace(annotation, label=label) for annotation in annotations]


def _fill_labels(annotations: list[Annotation], labels: Sequence[str]) -> list[Annotation]:
    if all(annotation.label for annotation in annotations):
        return annotations
    if len(labels) != 1:
        raise ShotcallerError(f"Some annotations have no label, and {len(labels)} classes were tagged. Label them all.")
    return [replace(annotation, label=annotation.label or labels[0]) for annotation in annotations]


@contextlib.contextmanager
def _edit_model(
    path: Path, home: Path, run_name: str | None, encoder: str | None, device: str, warn: Callable[[str], object]
) -> Iterator[TaughtModel]:
    """Yield the model at `path` or a new one, and save it if the block succeeds."""
    from fsl.tagging.from_run import model_from_run
    from fsl.tagging.model import TaughtModel
    from fsl.tagging.model_file import lock_model_file

    path.parent.mkdir(parents=True, exist_ok=True)
    with lock_model_file(path):
        if path.exists():
            model = TaughtModel.load(path, home, device)
            _check_run_options(model, path, run_name, encoder, warn)
        elif run_name:
            model = replace(model_from_run(find_run(home, run_name), encoder), device=device)
        elif encoder:
            raise ShotcallerError("--encoder selects one of a run's encoders, so it needs --from-run.")
        else:
            model = TaughtModel(device=device)
        yield model
        model.save(path)


def _check_run_options(
    model: TaughtModel, path: Path, run_name: str | None, encoder: str | None, warn: Callable[[str], object]
) -> None:
    run_id = model.run_classifier.metadata["run"] if model.run_classifier else None
    origin = f"was made from the run {run_id}" if run_id else "was made with no run"
    if run_name and run_name != "latest" and Path(run_name).name not in (run_id or ""):
        raise ShotcallerError(f"{path} {origin}. Leave out --from-run.")
    if run_name == "latest" or encoder:
        warn(f"{path} exists and {origin}, so --from-run and --encoder are ignored.")
