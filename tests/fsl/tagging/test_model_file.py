"""The model file. The archives were written by 0.1.0 and 0.2.0, from runs on synthetic sounds."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.esc50_tagging import SAMPLE_RATE, generate_pink_noise
from fsl.audio.reader import resample_audio
from fsl.errors import ShotcallerError
from fsl.tagging.from_run import model_from_run
from fsl.tagging.model import TaughtModel
from fsl.tagging.tag import TaggingOptions, tag
from fsl.tagging.teach import teach
from tests.helpers import TEST_DATA, make_tiny_overrides, run_pipeline_in_process, write_audio

pytestmark = pytest.mark.slow
ONSETS = [(10, "trill"), (25, "=hum"), (40, "trill")]


def generate_stored_class_sound(label, take):
    time = np.arange(int(SAMPLE_RATE * (1.2 + 0.1 * take))) / SAMPLE_RATE
    if label == "trill":
        return 0.05 * np.sin(2 * np.pi * (5_600 + 20 * take) * time + 40 * np.sin(2 * np.pi * 9 * time))
    return 0.05 * np.sign(np.sin(2 * np.pi * (70 + take) * time))


@pytest.fixture
def scene_path(tmp_path):
    audio = generate_pink_noise(50 * SAMPLE_RATE)
    for onset, label in ONSETS:
        sound = generate_stored_class_sound(label, 3)
        audio[onset * SAMPLE_RATE :][: len(sound)] += sound
    return write_audio(tmp_path / "scene.wav", audio, subtype="FLOAT")


@pytest.fixture(params=["format-1.tar.xz", "release-0.2.0-model.tar.xz"])
def released_model_path(request, tmp_path):
    shutil.unpack_archive(TEST_DATA / request.param, tmp_path, filter="data")
    return tmp_path / "taught.model"


def test_released_model_detects_its_classes(released_model_path, scene_path):
    events = tag(TaughtModel.load(released_model_path), scene_path)
    assert [event.label for event in events] == [label for _, label in ONSETS]
    np.testing.assert_allclose(
        [(event.start, event.end) for event in events], [(onset, onset + 1.5) for onset, _ in ONSETS], atol=0.8
    )


def test_migration_preserves_every_tensor(released_model_path, tmp_path):
    TaughtModel.load(released_model_path).save(tmp_path / "migrated")
    torch.testing.assert_close(load_file(tmp_path / "migrated"), load_file(released_model_path), rtol=0, atol=0)


def test_released_class_accepts_more_examples(released_model_path, tmp_path):
    model = TaughtModel.load(released_model_path)
    assert teach(model, "trill", [write_audio(tmp_path / "more.wav", generate_stored_class_sound("trill", 4))]) == 1
    model.save(released_model_path)
    assert len(TaughtModel.load(released_model_path).run_classifier.prototypes["trill"]) == 4


def test_base_classes_are_tagged_on_request(tmp_path, scene_path):
    shutil.unpack_archive(TEST_DATA / "release-0.2.0-model.tar.xz", tmp_path, filter="data")
    events = tag(TaughtModel.load(tmp_path / "taught.model"), scene_path, TaggingOptions(include_base_classes=True))
    # The scores that 0.2.0 gave for this scene.
    assert [event.score for event in events if event.label == "synthetic_hiss_5"] == pytest.approx(
        [0.9555, 0.958], abs=0.01
    )


def test_model_from_run_detects_taught_class(finished_run, scene_path, tmp_path):
    model = model_from_run(finished_run)
    teach(
        model,
        "trill",
        [write_audio(tmp_path / f"{take}.wav", generate_stored_class_sound("trill", take)) for take in range(3)],
    )
    model.save(tmp_path / "model")
    loaded = TaughtModel.load(tmp_path / "model")
    assert loaded.base_labels == list(finished_run.record["classes"]["base"])
    assert [round(event.start, -1) for event in tag(loaded, scene_path)] == [10, 40]


def test_base_classes_use_clip_duration_of_run(sounds, tmp_path):
    run = run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, "methods=base", "mix.clip_seconds=0.5"))
    model_from_run(run).save(tmp_path / "model")
    audio = np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE).astype(np.float32)
    classifier = TaughtModel.load(tmp_path / "model").run_classifier
    (scores,) = classifier.score_frames([resample_audio(audio, SAMPLE_RATE, classifier.sample_rate)], None)
    assert (classifier.frame_seconds, len(scores)) == (0.25, 13)


def test_model_stores_audio_of_examples_alone(model_directory):
    tensors = load_file(model_directory / "model")
    assert sum(len(value) for name, value in tensors.items() if name.endswith(".audio")) == 10 * 0.12 * SAMPLE_RATE


def test_model_stores_no_directory_name(model_directory):
    assert str(model_directory).encode() not in (model_directory / "model").read_bytes()


def test_reloaded_model_gives_same_events(model, model_directory, tmp_path):
    model.fits.clear()
    expected = tag(model, model_directory / "background.wav")
    model.save(tmp_path / "model")
    assert expected
    assert tag(TaughtModel.load(tmp_path / "model"), model_directory / "background.wav") == expected


def test_interrupted_save_keeps_previous_file(model, model_directory, tmp_path, monkeypatch):
    path = shutil.copy(model_directory / "model", tmp_path / "model")
    model.remove_class("rise")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], (model_directory / "model").read_bytes())


@pytest.mark.parametrize("target", [b'"rise', b"tail"])
def test_damaged_model_is_rejected(model_directory, tmp_path, target):
    content = (model_directory / "model").read_bytes()
    (tmp_path / "model").write_bytes(content[:-4] + target if target == b"tail" else content.replace(target, b'"rose'))
    with pytest.raises(ShotcallerError, match="damaged"):
        TaughtModel.load(tmp_path / "model")
