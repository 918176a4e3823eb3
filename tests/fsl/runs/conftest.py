import pytest

from shotcaller.cli.main import app
from tests.fsl.runs.builders import run_dataset_pipeline


@pytest.fixture(scope="session")
def run_export(tmp_path_factory):
    """A function that runs `shotcaller export` in this process, and returns the output directory."""

    def export_run(run, *options):
        directory = tmp_path_factory.mktemp("export") / "output"
        arguments = ["export", run.path, directory, "--home", run.home, "--workers", 1, *options]
        app(list(map(str, arguments)), standalone_mode=False)
        return directory

    return export_run


@pytest.fixture(scope="session")
def dataset_run(finished_run, tmp_path_factory):
    """A dataset-only run of the experiment of `finished_run`."""
    return run_dataset_pipeline(tmp_path_factory.mktemp("home"), finished_run.experiment)
