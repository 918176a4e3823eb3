import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from psds_eval import PSDSEval

from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.runs import Run
from fsl.runs.export import select_plan
from fsl.runs.export_licenses import write_licenses
from fsl.runs.export_sed import merge_overlapping_events
from fsl.runs.sed_plan import SedOptions, draw_sed_plan
from tests.fsl.runs.builders import run_dataset_pipeline
from tests.helpers import make_tiny_overrides, write_audio

FILE_COUNTS = {"train": 40, "validation": 40, "test": 40}


@pytest.fixture(scope="module")
def export_directory(dataset_run, run_export):
    return run_export(dataset_run, "--only", "sed", "--duration", 25, "--count", "train=12", "--count", "test=3")


def read_tsv(export_directory, name):
    return pd.read_csv(export_directory / "metadata" / f"{name}.tsv", sep="\t")


def test_psds_eval_scores_annotations_as_perfect_detections(export_directory):
    annotations = read_tsv(export_directory, "train")
    evaluator = PSDSEval(ground_truth=annotations, metadata=read_tsv(export_directory, "train_durations"))
    assert evaluator.compute_macro_f_score(annotations)[0] == 1


@pytest.mark.parametrize(("split", "file_count"), [("train", 12), ("test", 3)])
def test_durations_match_audio_files(export_directory, split, file_count):
    actual = {path.name: soundfile.info(path).duration for path in (export_directory / "audio" / split).iterdir()}
    assert actual == dict(read_tsv(export_directory, f"{split}_durations").to_numpy())
    assert list(actual.values()) == [25] * file_count


def test_annotations_cover_the_loud_frames(export_directory):
    loud_count = 0
    for file_name, events in read_tsv(export_directory, "train").groupby("filename"):
        audio, _ = soundfile.read(export_directory / "audio/train" / file_name)
        # Differencing whitens the Brownian background, whose level is then steady.
        levels = np.diff(audio.reshape(500, -1)).std(axis=1)
        loud_starts = 0.05 * np.flatnonzero(levels > 2 * np.quantile(levels, 0.1))[:, None]
        loud_count += len(loud_starts)
        overlaps = (loud_starts + 0.05 > events.onset.to_numpy()) & (loud_starts < events.offset.to_numpy())
        assert overlaps.any(axis=1).all()
    assert loud_count > 100


def test_license_table_lists_every_used_source(export_directory):
    sources = pd.read_csv(export_directory / "licenses/sources.csv")
    assert set(sources.source) == set(read_tsv(export_directory, "events").source)


@pytest.fixture(scope="module")
def default_events(dataset_run):
    plan = draw_sed_plan(dataset_run, SedOptions(file_counts=FILE_COUNTS))
    return plan.events.merge(plan.soundscapes).merge(dataset_run.catalog[["source_id", "recording"]])


def test_every_class_is_in_every_split_by_default(default_events):
    assert default_events.groupby("split").label.nunique().to_dict() == dict.fromkeys(FILE_COUNTS, 8)


def test_splits_share_no_recording(default_events):
    assert set(default_events.groupby("recording").split.nunique()) == {1}


def test_label_option_selects_classes_by_split(dataset_run, run_export):
    base, novel = (dataset_run.record["classes"][role][0] for role in ("base", "novel-test"))
    options = ["--count", "train=8", "--count", "test=8", "--duration", 1, "--label", novel, "--label", f"test={base}"]
    events = read_tsv(run_export(dataset_run, "--only", "sed", *options), "events")
    assert events.groupby("split").event_label.agg(set).to_dict() == {"train": {novel}, "test": {base, novel}}


@pytest.mark.parametrize("seconds", [1, 3.5, 10, 47, 600])
def test_events_lie_within_their_file(dataset_run, seconds):
    events = draw_sed_plan(dataset_run, SedOptions(seconds, {"train": 50})).events
    offsets = events.onset + events.source_seconds * events.stretch
    assert 0 <= events.onset.min() < 0.1 * seconds
    assert 0.9 * seconds < offsets.max() <= seconds + 1e-9


def test_file_can_be_longer_than_the_generated_noise(dataset_run, run_export):
    directory = run_export(dataset_run, "--only", "sed", "--duration", 130, "--count", "test=1")
    assert soundfile.info(directory / "audio/test/test_000000.wav").duration == 130


@pytest.fixture(scope="module")
def field_run(sounds, tmp_path_factory):
    """A dataset-only run with distractors, reverberation and three recorded backgrounds."""
    directory, rng = tmp_path_factory.mktemp("field"), np.random.default_rng(0)
    for index in range(3):
        write_audio(directory / f"backgrounds/{index}.wav", 0.05 * rng.standard_normal(80_000))
    overrides = make_tiny_overrides(sounds, "mix.recipe=field", f"mix.backgrounds={directory / 'backgrounds'}")
    return run_dataset_pipeline(directory / "home", load_experiment("folder", overrides))


@pytest.mark.slow
def test_splits_share_no_recorded_background(field_run):
    soundscapes = draw_sed_plan(field_run, SedOptions(file_counts=FILE_COUNTS)).soundscapes
    assert soundscapes.groupby("background_id").split.nunique().tolist() == [1, 1, 1]


@pytest.mark.slow
def test_distractors_are_not_annotated(field_run, run_export):
    events = draw_sed_plan(field_run, SedOptions(30, {"train": 4})).events
    class_events = events[events.source_id > 0]
    directory = run_export(field_run, "--only", "sed", "--duration", 30, "--count", "train=4")
    assert 0 < len(class_events) < len(events)
    assert read_tsv(directory, "events").event_label.tolist() == class_events.label.tolist()


def test_overlapping_events_of_one_class_are_merged():
    rows = [("a", 0, 5, "dog"), ("a", 1, 2, "dog"), ("a", 4, 6, "dog"), ("a", 7, 8, "dog"), ("a", 1, 2, "cat")]
    events = pd.DataFrame([*rows, ("b", 1, 2, "dog")], columns=["filename", "onset", "offset", "event_label"])
    expected = [["a", 0, 6, "dog"], ["a", 1, 2, "cat"], ["a", 7, 8, "dog"], ["b", 1, 2, "dog"]]
    assert merge_overlapping_events(events).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--duration 0", "from 1 to 600 seconds, not 0"),
        ("--duration nan", "from 1 to 600 seconds, not nan"),
        ("--count 5", "takes SPLIT=N"),
        ("--count train=1000000 --duration 60", "can have 166,666 files"),
        ("--label unicorn", "no class 'unicorn'"),
        ("--limit 3", "Use --count"),
    ],
)
def test_invalid_option_error_names_the_cause(dataset_run, run_export, options, message):
    with pytest.raises(ShotcallerError, match=message):
        run_export(dataset_run, "--only", "sed", *options.split())


@pytest.mark.parametrize("kind", ["esc50", "fsd50k"])
def test_license_table_has_published_credit_of_each_file(dataset_run, tmp_path, kind):
    plan, catalog = select_plan(dataset_run, limit=1), dataset_run.catalog
    catalog["path"] = [f"audio/{index}{'-0' * (kind == 'esc50')}.wav" for index in catalog.index]
    (tmp_path / "FSD50K.metadata").mkdir()
    (tmp_path / "LICENSE").write_text("".join(f"- [{index}.ogg]: by user{index} [CC-BY]\n" for index in catalog.index))
    clips = {index: {"title": "x", "license": "CC-BY", "uploader": f"user{index}"} for index in catalog.index}
    (tmp_path / "FSD50K.metadata/dev_clips_info_FSD50K.json").write_text(json.dumps(clips))
    run = Run(tmp_path, tmp_path)
    catalog.to_parquet(tmp_path / "catalog.parquet")
    record = json.loads((dataset_run.path / "record.json").read_text())
    record["config"]["source"]["kind"] = kind
    (tmp_path / "record.json").write_text(json.dumps(record))
    write_licenses(run, plan, tmp_path, tmp_path)
    sources = pd.read_csv(tmp_path / "licenses/sources.csv")
    assert set(sources.license) == {"CC-BY"}
    assert sources.attribution.str.extract(r"by user(\d+)$").equals(sources.source.str.extract(r"audio/(\d+)"))
    assert (tmp_path / "licenses/original/LICENSE").read_bytes() == (tmp_path / "LICENSE").read_bytes()
