"""Building and removing artifacts."""

import pytest

from fsl.store.artifacts import Store, matches_manifest


def write_output(directory):
    (directory / "output").write_text("complete")


def fail_after_partial_write(directory):
    (directory / "output").write_text("partial")
    raise OSError("disk full")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_failed_build_publishes_nothing(store):
    directory = store.get_artifact_directory("kind", "key")
    with pytest.raises(OSError, match="disk full"):
        store.build_artifact(directory, fail_after_partial_write)
    assert list(directory.parent.iterdir()) == []


def test_existing_artifact_is_not_rebuilt(store):
    directory = store.get_artifact_directory("kind", "key")
    store.build_artifact(directory, write_output)
    store.build_artifact(directory, fail_after_partial_write)
    assert matches_manifest(directory, verify_all_checksums=True)


def test_removing_scratch_directory_preserves_artifact(store):
    directory = store.get_artifact_directory("kind", "key")
    store.build_artifact(directory, write_output)
    store.get_scratch_directory(directory).mkdir(parents=True)
    store.remove_artifact(store.get_scratch_directory(directory))
    assert list(store.list_directories()) == [("kind/key", directory)]
