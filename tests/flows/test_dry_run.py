"""The problems in a source that a dry run reports."""

import pytest

from flows.dry_run import forecast_run, format_forecast
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.machine import Machine
from tests.helpers import write_tones


@pytest.fixture
def source_root(tmp_path):
    root = write_tones(tmp_path / "sounds")
    rows = [f"{path.relative_to(root)},{path.parent.name},x" for path in root.glob("*/*.wav")]
    (root / "manifest.csv").write_text("\n".join(["path,label,observer", *rows]))
    return root


def describe_dry_run(source_root):
    experiment = load_experiment("folder", [f"source.root={source_root}"])
    return format_forecast(forecast_run(experiment, Machine(source_root.parent / "home", 1, "cpu"), dataset_only=True))


def test_dry_run_reports_missing_path(source_root):
    (source_root / "class1/2.wav").unlink()
    assert "missing, or can't be opened: class1/2.wav" in describe_dry_run(source_root)


def test_dry_run_fails_when_no_path_exists(source_root):
    for path in source_root.glob("*/*.wav"):
        path.unlink()
    with pytest.raises(ShotcallerError, match=r"None of the 16 .* exists"):
        describe_dry_run(source_root)


def test_dry_run_shows_listing_notices(source_root):
    assert "observer" in describe_dry_run(source_root)
