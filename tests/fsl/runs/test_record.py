import json
import shutil

import pytest

from fsl.errors import ShotcallerError
from fsl.runs import RECORD_FILE, find_run
from tests.helpers import TEST_DATA, run_cli


def load_modified_run(home, modify_record):
    shutil.unpack_archive(TEST_DATA / "format-1.tar.xz", home, filter="data")
    path = find_run(home, "latest").path / RECORD_FILE
    record = json.loads(path.read_text())
    modify_record(record)
    path.write_text(json.dumps(record))
    return find_run(home, "latest")


@pytest.mark.parametrize(
    ("modify_record", "key"),
    [
        (lambda record: record.pop("synthetic"), "synthetic"),
        (lambda record: record["sources"].pop("root"), "root"),
        (lambda record: record["sources"].update(root=3), "sources.root"),
        (lambda record: record.update(encoders=None), "encoders"),
        (lambda record: record.update(night={"date": "2027-01-01"}), "night.scores"),
        (lambda record: record["config"].update(seed="x"), "seed"),
    ],
)
def test_damaged_record_error_names_key(tmp_path, modify_record, key):
    run = load_modified_run(tmp_path, modify_record)
    with pytest.raises(ShotcallerError, match=rf"damaged record\.json.*'{key}'"):
        _ = run.cautions, run.make_renderer_spec()


def test_record_preserves_unknown_keys(tmp_path):
    run = load_modified_run(tmp_path, lambda record: record.update(added_later=[1]))
    assert run.record["added_later"] == [1]


def test_newer_format_is_rejected(tmp_path):
    run = load_modified_run(tmp_path, lambda record: record.update(format=99))
    with pytest.raises(ShotcallerError, match=r"newer Shotcaller \(format 99\)"):
        _ = run.record


@pytest.mark.slow
def test_runs_command_reports_damaged_record(tmp_path):
    run = load_modified_run(tmp_path, lambda record: record["stages"][0].pop("seconds"))
    assert f"{run.id} has a missing or damaged record.json" in run_cli("runs", "--home", tmp_path).stderr
