import json

import pytest

from dashboard.history import format_run_names, list_all_runs, list_nightly_scores
from fsl.runs import Run
from fsl.store.attempts import track_attempt


@pytest.fixture
def write_night(finished_run, tmp_path):
    def write_record(day, *, stored_series="series", encoder="logmel", method="dfsl", seed=0):
        record = finished_run.record
        config = record["config"] | {"encoders": [encoder], "seed": seed}
        scores = {f"{encoder} {method} novel F": day / 10}
        night = {"series": stored_series, "date": f"2001-01-0{day}", "scores": scores, "flags": []}
        entries = {"config": config, "night": night, "encoders": {encoder: record["encoders"]["logmel"]}}
        directory = tmp_path / "runs" / f"2001010{day}-000000-000000-night"
        directory.mkdir(parents=True)
        (directory / "record.json").write_text(json.dumps(record | entries))
        return Run(directory, tmp_path)

    return write_record


def test_series_includes_nights_with_other_stored_ids(write_night):
    write_night(1, stored_series="older-release")
    assert list_nightly_scores(write_night(2)).score.tolist() == [0.1, 0.2]


def test_series_excludes_other_experiments(write_night):
    write_night(1, seed=7)
    assert list_nightly_scores(write_night(2)).score.tolist() == [0.2]


def test_series_uses_newest_checkpoint_name(write_night):
    write_night(1, encoder="hf:/models/step 1")
    nights = list_nightly_scores(write_night(2, encoder="hf:/models/step 2", method="py:my_method"))
    assert nights[["encoder", "method"]].to_numpy().tolist() == [
        ["hf:/models/step 2", "dfsl"],
        ["hf:/models/step 2", "py:my_method"],
    ]


def test_old_failure_is_listed_below_newer_run(tmp_path):
    (tmp_path / "runs" / "29990101-000000-000000-newer").mkdir(parents=True)
    with pytest.raises(ValueError, match="disk full"), track_attempt(tmp_path, name="older"):
        raise ValueError("disk full")
    assert [run_id.rpartition("-")[2] for run_id in list_all_runs(tmp_path).Run] == ["newer", "older"]


def test_nights_are_listed_by_date_newest_first(write_night):
    write_night(1)
    names = list_all_runs(write_night(2).home).Name.tolist()
    assert names == ["night, night of 2001-01-02", "night, night of 2001-01-01"]


def test_selector_name_has_date_of_night(write_night):
    run = write_night(3)
    assert format_run_names({run.id: run})[run.id].endswith("night of 2001-01-03")
