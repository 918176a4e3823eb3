import shutil
import subprocess
import sys

import pytest

from fsl.errors import ShotcallerError
from fsl.runs import find_run
from tests.helpers import TEST_DATA


@pytest.fixture
def home(tmp_path):
    shutil.unpack_archive(TEST_DATA / "format-1.tar.xz", tmp_path / "home", filter="data")
    return tmp_path / "home"


def test_run_outside_home_resolves_sources_against_home(home, tmp_path):
    original = find_run(home, "latest")
    expected = home / original.record["sources"]["root"]
    expected.mkdir(parents=True)
    copy = shutil.copytree(original.path, tmp_path / "archive" / "2027" / original.id)
    assert find_run(home, str(copy)).make_renderer_spec().root == expected


def test_run_from_another_home_reports_missing_sources(home, tmp_path):
    run = find_run(tmp_path / "other", str(find_run(home, "latest").path))
    with pytest.raises(ShotcallerError, match=r"not in the home .*other.*--home"):
        run.make_renderer_spec()


def test_missing_table_error_names_file(home):
    run = find_run(home, "latest")
    (run.path / "events.parquet").unlink()
    with pytest.raises(ShotcallerError, match=r"damaged events\.parquet"):
        _ = run.events


def test_import_loads_no_data_library():
    script = "import sys, fsl.runs; print(sorted({'numpy', 'pandas', 'pyarrow', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
