import io
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from dashboard.audio_preview import read_plan, render_clip_previews
from flows.pipeline import Pipeline
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.evaluation.exclusions import find_exclusions
from fsl.runs import publish_run
from fsl.runs.export import export_plan, select_plan
from fsl.runs.provenance import get_provenance
from fsl.store import schemas
from tests.helpers import build_in_process, generate_tone, measure_peak_hertz, write_audio

pytestmark = pytest.mark.slow
RATE, RECORDING_SECONDS, CALL_SECONDS = 32_000, 4, 0.1
HERTZ = {"a": 700, "b": 1_500, "c": 2_500, "val": 4_000, "common": 11_000, "rare": 6_000}
SETTINGS = [
    "encoders=logmel",
    "methods=prototype,dfsl",
    "classes={novel_val=['val'], novel_test=['common', 'rare']}",
    "training={features=32, max_steps=100, validate_every=50, learning_rate=0.003}",
    "dfsl={max_steps=4, validate_every=2}",
    "support={sizes=[1, 4], conditions=['any', 'poly']}",
    "evaluation={episodes=3, validation_episodes=1}",
]


def write_recording(path, calls, seed, seconds=RECORDING_SECONDS):
    audio = 0.003 * np.random.default_rng(seed).standard_normal(seconds * RATE)
    for start, label in calls:
        tone = generate_tone(HERTZ[label], CALL_SECONDS, RATE, level=0.05)
        audio[round(start * RATE) :][: len(tone)] += tone * np.hanning(len(tone))
    write_audio(path, audio, RATE)
    return [(path.name, start, start + CALL_SECONDS, label) for start, label in calls]


def write_table(directory, rows):
    pd.DataFrame(rows, columns=["path", "start", "end", "label"]).to_csv(directory / "events.csv", index=False)
    return directory / "events.csv"


def run_annotated(home, table, *overrides, dataset_only=False):
    experiment, messages = load_experiment("annotated", [f"source.root={table}", *overrides]), []
    pipeline = Pipeline(experiment, home, "cpu", build_in_process, warn=messages.append)
    return publish_run(home, experiment, *pipeline.run(dataset_only=dataset_only)), "\n".join(messages)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Every class but `rare` is in all 12 annotated recordings. Two more recordings have no row."""
    directory, rows = tmp_path_factory.mktemp("recordings"), []
    for index in range(12):
        labels = np.random.default_rng(index).permutation(
            ["a", "b", "c", "val", "common", "common", *["rare"] * (index < 4)]
        )
        rows += write_recording(
            directory / f"site{index}.wav", [(0.3 + 0.5 * slot, label) for slot, label in enumerate(labels)], index
        )
    for name in ("wind", "rain"):
        write_recording(directory / f"{name}.wav", [], seed=100 + ord(name[0]))
    return write_table(directory, rows)


@pytest.fixture(scope="module")
def result(table, tmp_path_factory):
    return run_annotated(tmp_path_factory.mktemp("home"), table, *SETTINGS)


@pytest.fixture(scope="module")
def run(result):
    return result[0]


def read_novel_counts(run, **cell):
    return run.read_table(
        schemas.COUNTS, filters=schemas.build_filters(method="prototype", classes="novel", stratum="all", **cell)
    )


def test_class_above_encoder_band_is_detected(run):
    counts = read_novel_counts(run, n_support=4, support="any", label="common")
    assert counts.average_precision.mean() > 0.9


def test_clip_format_is_derived(result):
    assert "Clips last 0.25 s at 32,000 Hz" in result[1]


def test_unannotated_files_are_counted(result):
    assert "2 audio file(s) have no annotation" in result[1]


def test_unannotated_files_are_queries(run):
    clips = run.clips.merge(run.events[["soundscape_id", "source_id"]]).merge(run.catalog[["source_id", "path"]])
    negatives = clips[clips.path.isin(["wind.wav", "rain.wav"])]
    assert negatives.groupby(["split", "polyphony"]).seconds.sum().to_dict() == {
        ("base-test", 0): 2 * RECORDING_SECONDS
    }


def test_no_clip_of_support_recordings_is_scored(run):
    queries = run.clips.query("split in ['base-test', 'novel-test'] and use != 'support'")
    recordings = queries.merge(run.contents[["clip_id", "recording"]].drop_duplicates()).recording
    for row in read_novel_counts(run, n_support=4, support="any", label="common").itertuples():
        half, support = (
            table.query(f"episode == {row.episode} and label == 'common'") for table in (run.halves, run.support)
        )
        assert set(support.recording) <= set(half.recording)
        assert row.scored_positives + row.scored_negatives == (~recordings.isin(half.recording)).sum()


def test_training_shares_no_recording_with_other_splits(run):
    clips = run.clips.merge(run.contents)
    is_training = clips.split == "base-train"
    assert not set(clips.recording[is_training]) & set(clips.recording[~is_training])


def test_rare_class_is_excluded_only_from_larger_cell(run):
    summary = run.summary.query("classes == 'novel' and stratum == 'all' and support == 'any'")
    assert summary.groupby("n_support").n_classes.agg(set).to_dict() == {1: {2}, 4: {1}}


def test_excluded_class_is_reported_by_name(result):
    assert "Excluded for too few 'any' annotations, from n = 4: rare" in result[1]


def test_cell_with_no_eligible_class_has_no_novel_score(run):
    exclusions = find_exclusions(run.support, ["common", "rare"], run.experiment)
    assert len(exclusions.query("support == 'poly' and scored_episodes == 0")) == 4
    assert run.summary.query("support == 'poly' and classes == 'novel'").empty


def test_provenance_has_prevalence_of_counts(run):
    counts = read_novel_counts(run, n_support=1, support="any")
    provenance = get_provenance(run)
    expected = (counts.positives / (counts.positives + counts.negatives)).mean()
    assert (provenance.kind, provenance.prevalence) == ("recordings", pytest.approx(expected))


def test_provenance_of_mixtures_has_prevalence_of_counts(finished_run):
    counts = read_novel_counts(finished_run, protocol="disjoint")
    provenance = get_provenance(finished_run)
    expected = (counts.positives / (counts.positives + counts.negatives)).mean()
    assert (provenance.kind, provenance.prevalence) == ("mixtures", pytest.approx(expected))


@pytest.mark.parametrize("is_pruned", [False, True])
def test_clip_renders_again_at_expanded_pitch(run, tmp_path, is_pruned):
    if is_pruned:
        run = type(run)(shutil.copytree(run.path, tmp_path / "runs" / run.id), tmp_path)
    clip = run.clips.query("anchor_label == 'common'").iloc[0]
    preview = render_clip_previews(run, read_plan(run, schemas.build_filters(soundscape_id=clip.soundscape_id)))[
        clip.clip_id
    ]
    hertz = measure_peak_hertz(*soundfile.read(io.BytesIO(preview.wav)))
    assert hertz * preview.time_expansion == pytest.approx(HERTZ["common"], rel=0.01)


@pytest.fixture(scope="module")
def first_n_run(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("first-n")
    labels = ["a", "b", "c", "a", "b", "val", "common"] * 8
    rows = write_recording(
        tmp_path / "night.wav", [(0.3 + 0.5 * slot, label) for slot, label in enumerate(labels)], 0, seconds=29
    )
    overrides = [
        "evaluation.protocols=first-n",
        "classes.novel_test=common",
        "support={sizes=[3], conditions=['any']}",
        "methods=prototype",
    ]
    return run_annotated(tmp_path / "home", write_table(tmp_path, rows), *SETTINGS, *overrides)[0]


def test_first_n_counts_negatives_of_whole_recording(first_n_run):
    counts = read_novel_counts(first_n_run)
    # The support ends at 10.5 s. The 18.5 s after it have 5 clips of `common`, and 5 of `val` that are not scored.
    assert counts.negatives.tolist() == pytest.approx([18.5 / 0.25 - 10], rel=0.2)


def test_first_n_provenance_has_prevalence_of_whole_recording(first_n_run):
    assert get_provenance(first_n_run).prevalence == pytest.approx(8 / (29 / 0.25 - 8), rel=0.2)


def test_first_n_scores_the_rest_of_one_recording(first_n_run):
    run = first_n_run
    support_times = (
        run.support.merge(run.clips[["clip_id", "soundscape_id"]]).merge(run.events, on="soundscape_id").source_time
    )
    assert support_times.tolist() == pytest.approx([3.225, 6.725, 10.225])
    assert read_novel_counts(run).scored_positives.tolist() == [5]


def test_export_writes_clips_at_source_rate(run, tmp_path):
    export_plan(run, select_plan(run, splits=["base-test"], limit=3), tmp_path / "out")
    infos = [soundfile.info(path) for path in tmp_path.glob("out/**/*.wav")]
    assert [(info.samplerate, info.duration) for info in infos] == [(RATE, 0.25)] * 3


def test_single_class_is_test_class(table, tmp_path):
    rows = pd.read_csv(table).query("label == 'rare'")
    rows = rows.assign(path=[table.parent / path for path in rows.path])
    run, messages = run_annotated(tmp_path / "home", write_table(tmp_path, rows), dataset_only=True)
    assert run.record["classes"] == {"base": [], "novel-val": [], "novel-test": ["rare"]}
    assert "these methods are skipped: prototype, " in messages


def test_no_method_is_reported_as_skipped_if_only_tagger_is_requested(table, tmp_path):
    rows = pd.read_csv(table).query("label == 'rare'")
    rows = rows.assign(path=[table.parent / path for path in rows.path])
    _, messages = run_annotated(tmp_path / "home", write_table(tmp_path, rows), "methods=tagger", dataset_only=True)
    assert "skipped" not in messages


def test_audacity_directory_takes_its_name_as_label(tmp_path):
    for index in range(2):
        write_recording(tmp_path / "audio" / f"{index}.wav", [(1, "a")], index)
        (tmp_path / "owls").mkdir(exist_ok=True)
        (tmp_path / "owls" / f"{index}.txt").write_text("1.0\t1.1\t\n")
    run, _ = run_annotated(
        tmp_path / "home", tmp_path / "owls", f"source.audio={tmp_path / 'audio'}", dataset_only=True
    )
    assert run.record["classes"]["novel-test"] == ["owls"]


def test_unusable_rows_are_left_out(tmp_path):
    rows = [row for index in range(2) for row in write_recording(tmp_path / f"{index}.wav", [(1, "a")], index)]
    (tmp_path / "damaged.wav").write_bytes(b"not audio")
    shutil.copy(tmp_path / "0.wav", tmp_path / "copy.wav")
    rows += [("absent.wav", 0, 1, "a"), ("damaged.wav", 0, 1, "a"), ("1.wav", 99, 100, "a")]
    run, _ = run_annotated(tmp_path / "home", write_table(tmp_path, rows), dataset_only=True)
    assert sorted(run.left_out.path) == ["1.wav", "absent.wav", "copy.wav", "damaged.wav"]


def test_single_recording_error_suggests_first_n(tmp_path):
    rows = write_recording(tmp_path / "night.wav", [(1, "a"), (2, "a")], 0)
    with pytest.raises(ShotcallerError, match="protocols=first-n"):
        run_annotated(tmp_path / "home", write_table(tmp_path, rows), dataset_only=True)


@pytest.mark.parametrize(
    ("preset", "override", "message"),
    [
        ("annotated", "evaluation.protocols=paper", "can't be used on annotated"),
        ("annotated", "mix.reverb_share=0.5", "are not mixed"),
        ("folder", "evaluation.protocols=first-n", "needs annotated recordings"),
    ],
)
def test_incompatible_setting_is_rejected(preset, override, message):
    with pytest.raises(ShotcallerError, match=message):
        load_experiment(preset, ["source.root=events.csv", override])
