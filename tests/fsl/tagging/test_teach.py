import shutil

import numpy as np
import pytest

from fsl.errors import ShotcallerError
from fsl.files.annotation_record import Annotation
from fsl.tagging.summary import describe_model, list_examples
from fsl.tagging.tag import TaggingOptions, tag
from fsl.tagging.teach import TeachingOptions, teach, teach_annotations
from shotcaller.tagging import teach_class
from tests.fsl.tagging.scenes import assert_events_match, write_scene
from tests.helpers import write_audio

pytestmark = pytest.mark.slow


def test_whole_file_example_is_located(model, tmp_path):
    write_scene(tmp_path / "a.wav", [(30.0, "rise")], seed=7, seconds=40)
    assert teach(model, "rise", [tmp_path / "a.wav"]) == 1
    example = model.classes["rise"].examples[-1]
    np.testing.assert_allclose([example.start, example.end], [30.0, 30.12], atol=0.05)


def test_point_label_selects_nearby_sound(model, tmp_path):
    write_scene(tmp_path / "a.wav", [(3.0, "rise")], seed=7)
    teach_annotations(model, [Annotation(tmp_path / "a.wav", 3.05, 3.05, "rise")])
    assert model.classes["rise"].examples[-1].seconds == pytest.approx(0.12, abs=0.06)


def test_repeated_example_counts_once(model, model_directory):
    example = model.classes["rise"].examples[0]
    assert (
        teach_annotations(model, [Annotation(model_directory / "support.wav", example.start, example.end, "rise")]) == 0
    )


def test_new_class_keeps_other_classes_detections(model, tmp_path):
    onsets = [(2.0, "rise"), (5.0, "=fall"), (8.0, "untaught")]
    write_scene(tmp_path / "a.wav", onsets, seed=8)
    teach_annotations(
        model, write_scene(tmp_path / "new.wav", [(1.0 + index, "untaught") for index in range(5)], seed=9)
    )
    assert_events_match(tag(model, tmp_path / "a.wav"), onsets)


def test_negatives_remove_false_alarms_of_similar_sound(model, tmp_path):
    onsets, options = [(1.0 + 2 * index, "rise") for index in range(5)], TaggingOptions(labels=("rise",))
    write_scene(tmp_path / "a.wav", onsets, seed=10, frequency_scale=1.15)
    assert tag(model, tmp_path / "a.wav", options)
    negatives = write_scene(tmp_path / "negatives.wav", onsets, seed=11, frequency_scale=1.15)
    teach_annotations(model, negatives, TeachingOptions(is_negative=True))
    assert tag(model, tmp_path / "a.wav", options) == []


def test_mislabelled_example_is_only_outlier(model, tmp_path):
    write_scene(tmp_path / "mistake.wav", [(3.0, "untaught")], seed=12)
    teach_annotations(model, [Annotation(tmp_path / "mistake.wav", 3.0, 3.12, "rise")])
    assert list_examples(model).query("outlier").file.tolist() == ["mistake.wav"]


def test_remove_example_keeps_the_others(model):
    removed, *remaining = model.classes["rise"].examples
    model.remove_example(removed.id)
    assert model.classes["rise"].examples == remaining


@pytest.mark.parametrize(
    ("label", "is_negative", "message"),
    [
        ("owl", False, "silent.wav can't be used: silent"),
        ("Rise", False, "differ only by case"),
        (" ", False, "needs a name"),
        ("owl", True, "has no class 'owl'"),
    ],
)
def test_invalid_input_leaves_model_unchanged(model, model_directory, tmp_path, label, is_negative, message):
    files = [model_directory / "support.wav", write_audio(tmp_path / "silent.wav", np.zeros(16_000))]
    with pytest.raises(ShotcallerError, match=message):
        teach(model, label, files, TeachingOptions(is_negative))
    assert {name: len(taught.examples) for name, taught in model.classes.items()} == {"rise": 5, "=fall": 5}


def test_annotation_past_end_of_file_is_rejected(model, model_directory):
    with pytest.raises(ShotcallerError, match=r"from 12\.1 to 12\.3 s"):
        teach_annotations(model, [Annotation(model_directory / "support.wav", 12.1, 12.3, "rise")])


def teach_long_tone(model_directory, directory, **options):
    """Add a class with a new feature spec to a copy of the model. Return the model and the warnings."""
    times, warnings = np.arange(6 * 16_000) / 16_000, []
    tone = 0.3 * np.sin(2 * np.pi * 500 * times) * (abs(times - 3) < 1)
    path = write_audio(directory / "tone.wav", tone + np.random.default_rng(0).normal(0, 0.003, len(times)))
    model_path = shutil.copy(model_directory / "model", directory)
    return teach_class(model_path, "tone", path, device="cpu", warn=warnings.append, **options), warnings


def test_class_without_stored_background_is_reported(model_directory, tmp_path):
    model, (warning,) = teach_long_tone(model_directory, tmp_path)
    assert "'tone'" in warning
    assert "--background" in warning
    assert [line.split()[1] for line in describe_model(model) if "--background" in line] == ["tone"]


def test_class_with_new_background_is_not_reported(model_directory, tmp_path):
    assert teach_long_tone(model_directory, tmp_path, background=model_directory / "background.wav")[1] == []
