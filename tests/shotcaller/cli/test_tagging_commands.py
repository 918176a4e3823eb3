"""`teach`, `tag` and `score`, as users run them."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import shotcaller
from fsl.files.annotations import read_annotations
from fsl.files.audacity_labels import format_audacity_labels
from tests.fsl.tagging.scenes import write_scene
from tests.helpers import EXECUTABLE_PATH, run_cli

pytestmark = pytest.mark.slow
ONSETS = [(2.0, "rise"), (5.0, "=fall"), (8.0, "rise")]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """`model`, and recordings under `audio/` with their annotations in `truth.csv`. Two have the same name."""
    directory = tmp_path_factory.mktemp("commands")
    support_onsets = [(0.7 + 1.03 * index, ("rise", "=fall")[index % 2]) for index in range(10)]
    annotations = write_scene(directory / "audio/support.wav", support_onsets, seed=0)
    (directory / "labels.txt").write_text(format_audacity_labels(annotations))
    for seed, site in enumerate(("north", "south"), start=1):
        annotations += write_scene(directory / "audio" / site / "night.wav", ONSETS, seed)
    rows = [(event.path.relative_to(directory), event.start, event.end, event.label) for event in annotations]
    pd.DataFrame(rows, columns=["path", "start", "end", "label"]).to_csv(directory / "truth.csv", index=False)
    result = run_cli(
        "teach", "model", "--spans", "labels.txt", "audio/support.wav", "--background", "audio", cwd=directory
    )
    assert result.returncode == 0, result.stderr
    (directory / "teach.log").write_text(result.stdout)
    return directory


@pytest.fixture(scope="module")
def tag_result(workspace):
    (workspace / "bad.wav").write_text("not audio")
    outputs = ["--json", "--csv", "out.csv", "--audacity", "audacity", "--raven", "raven", "--home", "home"]
    return run_cli("tag", "model", "bad.wav", *outputs, "audio", cwd=workspace)


def test_teach_prints_leave_one_out_estimate(workspace):
    assert "Leave-one-out: 5 of 5 detected" in (workspace / "teach.log").read_text()


def test_teach_prints_what_it_stored(workspace):
    assert "Stored: 1.20 s of audio" in (workspace / "teach.log").read_text()


def test_tag_reports_unreadable_file(tag_result):
    assert (tag_result.returncode, "bad.wav can't be used" in tag_result.stderr) == (1, True)


def test_tag_prints_json_lines(tag_result):
    events = [json.loads(line) for line in tag_result.stdout.splitlines()]
    assert [list(event) for event in events] == [["file", "label", "start", "end", "score"]] * 16


def test_tag_escapes_formulas_in_csv(tag_result, workspace):
    assert set(pd.read_csv(workspace / "out.csv").label) == {"rise", "'=fall"}


@pytest.mark.parametrize(
    "name", ["audacity/audio/north/night.wav.tags.txt", "raven/audio/north/night.wav.tags.selections.txt"]
)
def test_tag_writes_readable_label_file(tag_result, workspace, name):
    annotations = read_annotations(workspace / name, [workspace / "audio/north/night.wav"])
    assert [(round(event.start), event.label) for event in annotations] == ONSETS


def test_tag_keeps_users_file(workspace):
    content = (workspace / "truth.csv").read_bytes()
    result = run_cli("tag", "model", "audio", "--csv", "truth.csv", cwd=workspace)
    assert (result.returncode, "--overwrite" in result.stderr) == (1, True)
    assert (workspace / "truth.csv").read_bytes() == content


def test_tag_writes_csv_after_pipe_closes(workspace, tmp_path):
    command = [EXECUTABLE_PATH, "tag", "model", "audio", "--json", "--csv", tmp_path / "out.csv", "--home", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=workspace) as process:
        process.stdout.close()
    assert len(pd.read_csv(tmp_path / "out.csv")) == 16


def test_score_excludes_support_files(tag_result, workspace):
    result = run_cli("score", "truth.csv", "out.csv", "audio", "--model", "model", "--json", cwd=workspace)
    scores = {
        row["label"]: (row["annotation_count"], row["event_f_measure"], row["scored_seconds"])
        for row in json.loads(result.stdout)["classes"]
    }
    assert scores == {"=fall": (2, 1, 24), "rise": (4, 1, 24)}


def test_python_api_scores_its_detections(workspace):
    events = shotcaller.detect_events(workspace / "model", workspace / "audio", labels=["rise"])
    scores = shotcaller.score_detections(workspace / "truth.csv", events, workspace / "audio").set_index("label")
    assert scores.recall.to_dict() == {"=fall": 0, "rise": 1}


def test_from_run_on_existing_model_gives_notice(workspace, tmp_path):
    notices = []
    (tmp_path / "model").write_bytes((workspace / "model").read_bytes())
    shotcaller.teach_class(tmp_path / "model", from_run="latest", warn=notices.append)
    assert ["are ignored" in notice for notice in notices] == [True]


def test_tagging_imports_no_orchestration_library():
    code = "import sys, shotcaller.cli.tag_output, fsl.tagging.batch, fsl.tagging.from_run; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert modules & {"prefect", "dask", "distributed", "torch"} == {"torch"}
