"""Detection on synthetic scenes. `benchmarks detection` and `benchmarks tagging` measure it on real recordings."""

import numpy as np
import pytest
from scipy import signal

from fsl.audio.reader import resample_audio
from fsl.tagging.batch import tag_batch
from fsl.tagging.model import TaughtModel
from fsl.tagging.synthetic import generate_background, generate_colored_noise
from fsl.tagging.tag import Tagger, TaggingOptions, tag
from fsl.tagging.teach import teach, teach_annotations
from tests.fsl.tagging.scenes import SAMPLE_RATE, assert_events_match, generate_scene, write_scene
from tests.helpers import write_audio

pytestmark = pytest.mark.slow
ONSETS = [(0.0, "rise"), (2.31, "=fall"), (6.52, "rise"), (11.88, "=fall")]


@pytest.mark.parametrize(
    ("gain", "sample_rate"), [(1, SAMPLE_RATE), (8, SAMPLE_RATE), (0.01, SAMPLE_RATE), (1, 44_100)]
)
def test_detection_is_invariant_to_recording_format(model, tmp_path, gain, sample_rate):
    audio = resample_audio(generate_scene(ONSETS, seed=2) * gain, SAMPLE_RATE, sample_rate)
    assert_events_match(tag(model, write_audio(tmp_path / "a.wav", audio, sample_rate, subtype="FLOAT")), ONSETS)


def test_adjacent_calls_are_separate_events(model, tmp_path):
    onsets = [(4 + 0.17 * index, "rise") for index in range(8)]
    write_scene(tmp_path / "a.wav", onsets, seed=3)
    assert_events_match(tag(model, tmp_path / "a.wav"), onsets)


def test_call_across_segment_boundary_is_detected_once(model, tmp_path):
    resolution = model.specs[0].resolution
    boundary = resolution.segment_frames * resolution.frame_seconds
    onsets = [(boundary - 0.06, "rise"), (2 * boundary - 0.06, "=fall"), (44.0, "rise")]
    write_scene(tmp_path / "a.wav", onsets, seed=4, seconds=45)
    assert_events_match(tag(model, tmp_path / "a.wav"), onsets)


def test_untaught_call_gives_no_event(model, tmp_path):
    write_scene(tmp_path / "a.wav", [(2.0, "untaught"), (5.0, "untaught")], seed=5)
    assert tag(model, tmp_path / "a.wav") == []


@pytest.mark.parametrize("seconds", [0.002, 1, 7])
def test_steady_backgrounds_give_no_events(model, tmp_path, seconds):
    rng, length = np.random.default_rng(seconds > 1), round(seconds * SAMPLE_RATE)
    parts = [0.1 * generate_colored_noise(rng, length, exponent) for exponent in (0, 1, 2)]
    parts += [np.zeros(length), 0.2 * np.sin(2 * np.pi * 50 * np.arange(length) / SAMPLE_RATE), np.full(length, 0.1)]
    recordings = [*parts, *(np.concatenate([parts[index] for index in rng.permutation(6)]) for _ in range(3))]
    events = [tag(model, write_audio(tmp_path / "a.wav", audio)) for audio in recordings]
    assert events == [[]] * len(recordings)


def test_abrupt_noise_changes_give_no_events_of_sustained_class(tmp_path):
    rng, model, time = np.random.default_rng(0), TaughtModel(), np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE

    def generate_hiss():
        noise = signal.sosfilt(
            signal.butter(2, (600, 4_000), "bandpass", fs=SAMPLE_RATE, output="sos"), rng.normal(size=len(time))
        )
        return 0.1 * noise * (1.5 + np.sin(2 * np.pi * rng.uniform(1, 2) * time))

    teach(model, "hiss", [write_audio(tmp_path / f"{index}.wav", generate_hiss()) for index in range(5)])
    assert model.specs[0].resolution.is_sustained
    parts = [
        generate_background(rng, rng.integers(SAMPLE_RATE, 8 * SAMPLE_RATE), SAMPLE_RATE) * 10 ** rng.uniform(-3, -1)
        for _ in range(60)
    ]
    (event,) = tag(model, write_audio(tmp_path / "a.wav", np.concatenate([generate_hiss(), *parts])))
    assert event.start < 1.5 < event.end


def test_higher_threshold_gives_subset_of_events(model, tmp_path):
    write_scene(tmp_path / "a.wav", ONSETS, seed=2)
    events = tag(model, tmp_path / "a.wav", TaggingOptions(threshold=0))
    cutoff = sorted(event.score for event in events)[-2]
    assert tag(model, tmp_path / "a.wav", TaggingOptions(threshold=cutoff)) == [
        event for event in events if event.score >= cutoff
    ]


def test_scores_do_not_saturate(model, model_directory):
    scores = [event.score for event in tag(model, model_directory / "support.wav")]
    assert len(set(scores)) >= 8
    assert max(scores) < 0.99


def test_low_sample_rate_is_reported(model, tmp_path):
    path = write_audio(tmp_path / "a.wav", resample_audio(generate_scene(ONSETS, seed=2), SAMPLE_RATE, 8_000), 8_000)
    (result,) = Tagger(model, [path], TaggingOptions()).tag_files([path])
    assert [event.label for event in result.events] == ["rise", "rise"]
    assert any("8000 Hz, too low for '=fall'" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("call_seconds", "sample_rate", "frequency_scale"),
    [(0.005, 384_000, 1.0), (1.5, 2_000, 0.06), (10.0, 8_000, 0.6)],
    ids=["ultrasound", "infrasound", "long"],
)
def test_resolution_follows_examples(tmp_path, call_seconds, sample_rate, frequency_scale):
    scene = {
        "call_seconds": call_seconds,
        "sample_rate": sample_rate,
        "frequency_scale": frequency_scale,
        "seconds": 30 * call_seconds,
    }
    support = [((2 + 5.3 * index) * call_seconds, "rise") for index in range(5)]
    onsets = [(4.1 * call_seconds, "rise"), (20.6 * call_seconds, "rise")]
    model = TaughtModel()
    teach_annotations(model, write_scene(tmp_path / "support.wav", support, seed=0, **scene))
    write_scene(tmp_path / "a.wav", [*onsets, (12 * call_seconds, "untaught")], seed=1, **scene)
    assert_events_match(tag(model, tmp_path / "a.wav"), onsets, call_seconds)


def test_steady_taught_sound_is_detected_when_it_fills_file(tmp_path):
    def write_motor(name, seconds, hertz):
        time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
        harmonics = sum(np.sin(2 * np.pi * hertz * number * time) / number for number in range(1, 9))
        return write_audio(tmp_path / name, 0.05 * harmonics + generate_scene([], seed=hertz, seconds=seconds))

    model = TaughtModel()
    teach(model, "motor", [write_motor(f"{hertz}.wav", 4, hertz) for hertz in (420, 430, 440)])
    events = tag(model, write_motor("long.wav", 120, 435))
    assert sum(event.end - event.start for event in events) > 0.9 * 120


def test_interrupted_batch_resumes_without_decoding_finished_files(model, tmp_path):
    paths = [tmp_path / f"{seed}.wav" for seed in range(3)]
    for seed, path in enumerate(paths):
        write_scene(path, [(1.0, "rise")], seed, seconds=3)
    expected = list(tag_batch(model, paths, TaggingOptions()))
    interrupted = tag_batch(model, paths, TaggingOptions(), tmp_path / "journal")
    next(interrupted)
    interrupted.close()
    paths[0].unlink()
    assert all(result.events for result in expected)
    assert list(tag_batch(model, paths, TaggingOptions(), tmp_path / "journal")) == expected
