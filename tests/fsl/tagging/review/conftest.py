import shutil

import pytest

from fsl.tagging.review.session import ReviewSession
from tests.fsl.tagging.scenes import write_scene

# The first is long enough for several segments.
SCENES = {
    "long.wav": (40, [(1.0 + 3.1 * index, ("rise", "=fall", "untaught")[index % 3]) for index in range(12)]),
    "short.wav": (6, [(1.0, "rise"), (4.0, "rise")]),
}


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for seed, (name, (seconds, onsets)) in enumerate(SCENES.items(), start=10):
        write_scene(directory / name, onsets, seed, seconds=seconds)
    return [directory / name for name in SCENES]


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("review-home")


@pytest.fixture
def open_session(model_directory, paths, home, tmp_path):
    """A function that opens another session on one copy of the model."""
    model_path = shutil.copyfile(model_directory / "model", tmp_path / "model")
    return lambda paths=paths: ReviewSession(model_path, paths, home)


@pytest.fixture
def session(open_session):
    return open_session()
