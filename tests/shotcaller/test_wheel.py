"""The built wheel, outside the checkout, with the documentation's example of a custom method."""

import json
import re
import subprocess

import pandas as pd
import pytest

from tests.helpers import REPOSITORY, format_set_options, make_tiny_overrides

pytestmark = pytest.mark.slow
CUSTOM_METHOD = "py:my_method"


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    documentation = (REPOSITORY / "docs/custom-methods.md").read_text()
    (directory / "my_method.py").write_text(re.search(r"```python\n(.*?)```", documentation, re.DOTALL)[1])
    return directory


@pytest.fixture(scope="module")
def run_installed_command(installed, installed_env, working_directory):
    def get_stdout(*arguments):
        command = [installed, *arguments, "--home", "home"]
        return subprocess.check_output(command, cwd=working_directory, env=installed_env, text=True, timeout=600)

    return get_stdout


@pytest.fixture(scope="module")
def record(run_installed_command, sounds):
    overrides = make_tiny_overrides(sounds, f"methods=prototype,{CUSTOM_METHOD}", "support.conditions=mono")
    return json.loads(
        run_installed_command("run", "folder", "--json", "--workers", "1", *format_set_options(overrides))
    )


@pytest.mark.parametrize("package", ["shotcaller", "flows", "tasks", "fsl", "dashboard"])
def test_package_ships_type_marker(installed, package):
    assert len(list(installed.parents[1].glob(f"lib/*/site-packages/{package}/py.typed"))) == 1


def test_custom_method_beats_chance_in_summary(record):
    summary = pd.read_parquet(f"{record['path']}/summary.parquet")
    rows = summary.query(
        "method == @CUSTOM_METHOD and classes == 'novel' and stratum == 'all' and metric == 'f_measure'"
    )
    assert len(rows) == 2
    assert rows["mean"].mean() > rows.chance_level.mean()


def test_report_includes_custom_method(record, run_installed_command, working_directory):
    run_installed_command("report", record["id"], "--out", "report.html")
    # A match in the embedded config alone would not show that the method is in a chart.
    charts = re.findall(r"<svg.*?</svg>", (working_directory / "report.html").read_text(), re.DOTALL)
    assert any("my_method" in chart for chart in charts)


def test_compare_includes_custom_method(record, run_installed_command):
    comparison = json.loads(run_installed_command("compare", record["id"], record["id"], "--json"))
    assert {row["method"] for row in comparison["results"]} == {"prototype", CUSTOM_METHOD}
