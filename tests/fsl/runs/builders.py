"""Builders of records and artifacts, for tests that need no pipeline."""

import json
import tarfile

from flows.pipeline import Pipeline
from fsl.runs import publish_run
from fsl.store.artifacts import Store
from tests.helpers import TEST_DATA, build_in_process


def read_stored_record():
    """Return the record of the run that release 0.1.0 wrote."""
    with tarfile.open(TEST_DATA / "format-1.tar.xz") as archive:
        record_name = next(name for name in archive.getnames() if name.endswith("record.json"))
        return json.load(archive.extractfile(record_name))


def create_artifact(home, name):
    """Create the artifact `name`, which has the form `kind/key`, and return `name`."""
    store = Store(home)
    store.build_artifact(
        store.get_artifact_directory(*name.split("/")), lambda directory: (directory / "data").write_text(name)
    )
    return name


def list_artifact_names(home):
    return {name for name, _ in Store(home).list_directories()}


def run_dataset_pipeline(home, experiment):
    return publish_run(home, experiment, *Pipeline(experiment, home, "cpu", build_in_process).run(dataset_only=True))
