from fsl.config.loading import load_experiment
from fsl.runs import publish_run
from fsl.runs.maintenance import prune_artifacts
from fsl.runs.series import compute_series_id
from tests.fsl.runs.builders import create_artifact, list_artifact_names

EXPERIMENT = load_experiment("demo")
SERIES = compute_series_id(EXPERIMENT)


def prune_nightly_runs(home, days, stored_series=SERIES):
    """Publish a run for each of `days`, in order, and return the days whose artifacts remain with `keep=2`."""
    for day in days:
        night = {"series": stored_series, "date": f"2027-01-0{day}", "scores": {}, "flags": []}
        publish_run(home, EXPERIMENT, home, {"night": night, "artifacts": [create_artifact(home, f"model/{day}")]})
    prune_artifacts(home, keep=2, remove=True, series=SERIES)
    return {int(name.removeprefix("model/")) for name in list_artifact_names(home)}


def test_retention_orders_runs_by_date(tmp_path):
    assert prune_nightly_runs(tmp_path, [7, 8, 9, 1, 2]) == {8, 9}


def test_repeated_date_counts_once(tmp_path):
    assert prune_nightly_runs(tmp_path, [7, 8, 9, 9]) == {8, 9}


def test_series_is_derived_from_experiment(tmp_path):
    assert prune_nightly_runs(tmp_path, [7, 8, 9], stored_series="digest of an earlier release") == {8, 9}
