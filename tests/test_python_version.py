"""The Python version is declared in three files, and library upgrades invalidate cached artifacts."""

import tomllib

import pytest

from fsl.store.artifacts import Store
from tasks.job import Job
from tests.helpers import REPOSITORY


def test_python_version_is_consistent_across_files():
    version = (REPOSITORY / ".python-version").read_text().strip()
    assert tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["requires-python"] == f">={version}"
    assert f"ARG PYTHON_VERSION={version}\n" in (REPOSITORY / "Dockerfile").read_text()


@pytest.mark.parametrize(("kind", "expect_new_key"), [("embeddings", True), ("sources", False), ("weights", False)])
def test_library_upgrade_changes_keys_of_computed_artifacts(tmp_path, monkeypatch, kind, expect_new_key):
    original_key = Job(Store(tmp_path), kind, "label", [1]).key
    monkeypatch.setattr("tasks.job.get_library_versions", lambda: {"torch": "99.0"})
    assert (Job(Store(tmp_path), kind, "label", [1]).key != original_key) == expect_new_key
