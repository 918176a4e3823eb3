import pytest

from fsl.tagging.model import TaughtModel
from fsl.tagging.teach import teach_annotations, teach_background
from tests.fsl.tagging.scenes import write_scene

SUPPORT_ONSETS = [(0.7 + 1.03 * index, ("rise", "=fall")[index % 2]) for index in range(10)]


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """`model`, taught from five calls of two classes in `support.wav`, with `background.wav` as its background."""
    directory, model = tmp_path_factory.mktemp("taught"), TaughtModel()
    teach_annotations(model, write_scene(directory / "support.wav", SUPPORT_ONSETS, seed=0))
    write_scene(directory / "background.wav", [(3.0, "rise"), (9.0, "untaught")], seed=1, seconds=20)
    teach_background(model, [directory / "background.wav"])
    model.save(directory / "model")
    return directory


@pytest.fixture
def model(model_directory):
    return TaughtModel.load(model_directory / "model")
