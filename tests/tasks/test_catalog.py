"""The catalog stage on partly decoded files, channels, intervals and inferred recordings."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import soundfile

from flows.pipeline import Pipeline
from fsl.audio.reader import AudioReader
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.mixing.render import iterate_soundscapes, open_renderer, render_clips
from fsl.runs import publish_run
from fsl.runs.export import export_plan, select_plan
from fsl.store import schemas
from tests.helpers import (
    build_in_process,
    build_test_catalog,
    encode_audio,
    generate_tone,
    measure_peak_hertz,
    write_audio,
    write_tones,
)

pytestmark = pytest.mark.slow

SAMPLE_RATE = 16_000
SMALL_MIX = "mix.soundscapes={base_train=6, base_val=2, base_test=2, novel_val=2, novel_test=2}"
UNPROCESSED = ["mix.max_semitones=0", "mix.max_stretch=0", "mix.max_classes=1", "support.conditions=mono"]


def build_dataset(tmp_path, root, *overrides):
    """Return a run of `--dataset-only`, and the messages that it showed."""
    experiment, messages = (
        load_experiment("folder", [f"source.root={root}", "mix.recipe=paper", SMALL_MIX, *overrides]),
        [],
    )
    pipeline = Pipeline(experiment, tmp_path / "home", "cpu", build_in_process, warn=messages.append)
    return publish_run(tmp_path / "home", experiment, *pipeline.run(dataset_only=True)), "\n".join(messages)


def get_frequency(label):
    return 400 + 300 * int(label.removeprefix("class"))


@pytest.fixture
def manifest(tmp_path):
    """Four M4A files a class. Each has the class's tone at 1-2 s and 3-3.5 s, and a louder one elsewhere."""
    rows = ["path,start,end,label,recording"]
    for label in [f"class{index}" for index in range(4)]:
        for file_index in range(4):
            audio, path = generate_tone(5_000 + file_index, seconds=4, level=0.6), f"{label}-{file_index}.m4a"
            for start, end in ((1, 2), (3, 3.5)):
                audio[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] = generate_tone(
                    get_frequency(label), end - start
                )
                rows.append(f"{path},{start},{end},{label},{path}")
            encode_audio(tmp_path / "sounds" / path, audio, "aac")
    (tmp_path / "sounds/events.csv").write_text("\n".join(rows) + "\n")
    return tmp_path / "sounds/events.csv"


def append_row(manifest, row):
    manifest.write_text(f"{manifest.read_text()}{row}\n")


def test_partly_decoded_file_remains_in_catalog(tmp_path):
    root = write_tones(tmp_path / "sounds")
    path = write_audio(root / "class0/cut.flac", generate_tone(3_000, seconds=4))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    run, messages = build_dataset(tmp_path, root)
    assert run.read_table(schemas.CATALOG).dropna(subset="decode_loss").path.tolist() == ["class0/cut.flac"]
    assert "class0/cut.flac (truncated" in messages


def test_undecodable_file_is_reported(tmp_path):
    root = write_tones(tmp_path / "sounds")
    (root / "class0/recorder.wac").write_bytes(b"WAac" + bytes(100))
    _, messages = build_dataset(tmp_path, root)
    assert "not a supported audio format: class0/recorder.wac" in messages


@pytest.mark.parametrize("renderer", ["fast", "scaper"])
def test_renderer_reads_selected_channel(request, tmp_path, renderer):
    if renderer == "scaper":
        request.getfixturevalue("scaper")
    root = write_tones(tmp_path / "sounds")
    for path in root.glob("*/*.wav"):
        write_audio(path, np.stack([generate_tone(5_000, level=0.9), soundfile.read(path)[0]], axis=1))
    run, _ = build_dataset(tmp_path, root, "source.channel=2", *UNPROCESSED, "mix.snr_db=[30]")
    clips = render_clips(open_renderer(run.make_renderer_spec(renderer)), select_plan(run, limit=1), SAMPLE_RATE)
    assert all(190 < measure_peak_hertz(clip, SAMPLE_RATE) < 530 for clip in clips)


def test_each_interval_is_a_source(tmp_path, manifest):
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={manifest}"])
    assert catalog.source_id.nunique() == len(catalog) == 32
    assert (catalog.frames == (catalog.end - catalog.start) * SAMPLE_RATE).all()
    assert catalog.groupby("path").split.nunique().max() == 1


def test_file_is_decoded_once_for_all_intervals(tmp_path, manifest, monkeypatch):
    read_blocks, calls = AudioReader.read_blocks, Counter()

    def count_calls(reader, sample_rate):
        calls["read_blocks"] += 1
        return read_blocks(reader, sample_rate)

    monkeypatch.setattr(AudioReader, "read_blocks", count_calls)
    build_test_catalog(tmp_path / "home", [f"source.root={manifest}"])
    assert calls["read_blocks"] == 16


@pytest.mark.parametrize("renderer", ["fast", "scaper"])
def test_renderer_renders_only_the_interval(request, tmp_path, manifest, renderer):
    if renderer == "scaper":
        request.getfixturevalue("scaper")
    run, _ = build_dataset(tmp_path, manifest, *UNPROCESSED, "mix.snr_db=[30]")
    for soundscape, events in iterate_soundscapes(select_plan(run, limit=1)):
        audio = open_renderer(run.make_renderer_spec(renderer)).render_soundscape(soundscape, events)
        assert measure_peak_hertz(audio, SAMPLE_RATE) == pytest.approx(get_frequency(events[0].label), abs=2)


def test_unmixed_clip_is_the_interval(tmp_path, manifest):
    run, _ = build_dataset(tmp_path, manifest, "mix={unmixed=true, unmixed_seconds=2}", "support.conditions=any")
    plan = select_plan(run)
    clips = render_clips(open_renderer(run.make_renderer_spec()), plan, SAMPLE_RATE)
    for clip, event in zip(clips, plan.events.itertuples(), strict=True):
        assert measure_peak_hertz(clip, SAMPLE_RATE) == pytest.approx(get_frequency(event.label), abs=2)
        assert not clip[SAMPLE_RATE:].any()


def test_pruned_bank_gives_the_same_interval(tmp_path, manifest):
    run, _ = build_dataset(tmp_path, manifest)
    sources, source_ids = run.make_renderer_spec().open_sources(), run.read_table(schemas.CATALOG).source_id[:4]
    expected = [sources.read_excerpt(source_id, 0.1, 5) for source_id in source_ids]
    shutil.rmtree(tmp_path / "home/store/bank")
    for source_id, samples in zip(source_ids, expected, strict=True):
        np.testing.assert_array_equal(sources.read_excerpt(source_id, 0.1, 5), samples)


def test_exported_source_contains_only_manifest_interval(tmp_path, manifest):
    run, _ = build_dataset(tmp_path, manifest)
    plan = select_plan(run)
    export_plan(run, plan, tmp_path / "out", kinds=["jams"])
    paths = list(tmp_path.glob("out/foreground/*/*"))
    assert len(paths) == plan.events.source_id.nunique()
    for path in paths:
        audio, sample_rate = soundfile.read(path)
        assert len(audio) / sample_rate in (0.5, 1)
        assert measure_peak_hertz(audio, sample_rate) == pytest.approx(get_frequency(path.parent.name), abs=2)


def test_overlapping_intervals_share_samples(tmp_path, manifest):
    append_row(manifest, "class0-0.m4a,1.5,2.5,class0,class0-0.m4a")
    run, _ = build_dataset(tmp_path, manifest)
    source_ids = run.read_table(schemas.CATALOG).query("path == 'class0-0.m4a'").set_index("start").source_id
    sources = run.make_renderer_spec().open_sources()
    np.testing.assert_array_equal(
        sources.read_excerpt(source_ids[1], 0.5, 0.5), sources.read_excerpt(source_ids[1.5], 0, 0.5)
    )


def test_interval_after_end_of_file_is_excluded(tmp_path, manifest):
    append_row(manifest, "class0-0.m4a,7,8,class0,class0-0.m4a")
    _, left_out = build_test_catalog(tmp_path / "home", [f"source.root={manifest}"])
    assert left_out.reason.tolist() == ["starts after the end of the audio, in the interval 7 to 8 s"]


def test_interval_past_end_of_file_is_reported(tmp_path, manifest):
    append_row(manifest, "class0-0.m4a,3.5,8,class0,class0-0.m4a")
    assert "the interval ends at 8.00 s" in build_dataset(tmp_path, manifest)[1]


def test_interval_with_two_labels_is_excluded_from_mixtures(tmp_path, manifest):
    append_row(manifest, "class0-0.m4a,1,2,class1,class0-0.m4a")
    run, messages = build_dataset(tmp_path, manifest)
    assert len(run.read_table(schemas.CATALOG)) == 31
    assert "Left out 1 interval(s), has several labels" in messages


def write_duplicates(root, recording_count):
    """Write each recording of four classes as WAV, and as a quieter FLAC with an unrelated name."""
    generator = np.random.default_rng(0)
    for label in range(4):
        for file_index in range(recording_count):
            audio = np.convolve(generator.normal(0, 0.01, SAMPLE_RATE), generator.normal(size=30))
            write_audio(root / f"class{label}/{file_index}.wav", audio)
            write_audio(root / f"class{label}/export {file_index + 50}.flac", audio / 2)
    return root


def test_duplicates_remain_in_catalog_as_one_recording(tmp_path):
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={write_duplicates(tmp_path / 'sounds', 4)}"])
    assert catalog.groupby(["recording", "split"]).size().tolist() == [2] * 16
    assert catalog.grouped_by.str.contains("duplicate").all()


def test_duplicates_with_intervals_are_one_recording(tmp_path):
    root = write_duplicates(tmp_path / "sounds", 4)
    rows = [(path, path.parent.name, 0.2, 0.5) for path in root.glob("*/*")]
    pd.DataFrame(rows, columns=["path", "label", "start", "end"]).to_csv(root / "manifest.csv", index=False)
    assert build_test_catalog(tmp_path / "home", [f"source.root={root}"])[0].recording.nunique() == 16


def test_groups_are_reported(tmp_path):
    run, messages = build_dataset(tmp_path, write_duplicates(tmp_path / "sounds", 4))
    assert "Grouped 32 files into 16 recording(s)" in messages
    assert run.record["sources"]["grouping"]["group_count"] == 16


def test_duplicate_in_class_of_another_split_is_left_out(tmp_path):
    root = write_duplicates(tmp_path / "sounds", 4)
    (root / "class0/export 50.flac").rename(root / "class3/misfiled.flac")
    catalog, left_out = build_test_catalog(tmp_path / "home", [f"source.root={root}", "classes.base=class0,class1"])
    assert len(catalog) == 31
    assert left_out.path.item() in ("class0/0.wav", "class3/misfiled.flac")
    assert left_out.reason.item() == "a class of another split has a duplicate of its recording"


def test_grouping_can_be_disabled(tmp_path):
    root = write_duplicates(tmp_path / "sounds", 4)
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={root}", "source.group_recordings=false"])
    assert catalog.recording.nunique() == 32


def test_recording_column_overrides_inference(tmp_path):
    root = write_duplicates(tmp_path / "sounds", 4)
    rows = [(path, path.parent.name, f"r{index}") for index, path in enumerate(root.glob("*/*"))]
    pd.DataFrame(rows, columns=["path", "label", "recording"]).to_csv(root / "manifest.csv", index=False)
    assert build_test_catalog(tmp_path / "home", [f"source.root={root}"])[0].recording.nunique() == 32


@pytest.mark.parametrize(("recording_count", "names_setting"), [(2, True), (1, False)])
def test_error_names_setting_only_if_grouping_is_the_cause(tmp_path, recording_count, names_setting):
    root = write_duplicates(tmp_path / "sounds", recording_count)
    with pytest.raises(ShotcallerError, match="Too few recordings") as raised:
        build_test_catalog(tmp_path / "home", [f"source.root={root}", "evaluation.protocols=paper"])
    assert ("source.group_recordings=false" in str(raised.value)) == names_setting
