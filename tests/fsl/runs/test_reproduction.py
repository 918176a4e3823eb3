import json
import shutil

import pytest

from flows.pipeline import Pipeline
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.runs import Run, find_run
from fsl.runs.reproduction import list_input_differences, locate_artifact
from tests.helpers import (
    TEST_DATA,
    assert_same_results,
    build_in_process,
    generate_tone,
    make_tiny_overrides,
    run_cli,
    run_pipeline_in_process,
    write_audio,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(sounds, tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    return run_pipeline_in_process(home, make_tiny_overrides(sounds, "methods=logistic", "evaluation.seed=5"))


@pytest.fixture
def copied_run(original, tmp_path):
    return Run(shutil.copytree(original.path, tmp_path / "copy" / original.id), tmp_path / "home")


def test_run_reproduced_in_empty_home_has_same_results(original, copied_run):
    reproduction = run_pipeline_in_process(copied_run.home, [], preset=copied_run.path)
    assert_same_results(reproduction, original)
    assert list_input_differences(original, reproduction) == []


def test_seed_override_applies_to_sections_without_their_own(original):
    experiment = load_experiment(original.path, ["seed=9"])
    assert (experiment.mix.seed, experiment.evaluation.seed) == (9, 5)


@pytest.fixture
def earlier_run(tmp_path):
    """A run of release 0.2.0 whose `source.root` is the absent directory `sounds` of `tmp_path`."""
    shutil.unpack_archive(TEST_DATA / "release-0.2.0-run.tar.xz", tmp_path, filter="data")
    record_path = find_run(tmp_path, "latest").path / "record.json"
    record = json.loads(record_path.read_text())
    record["config"]["source"]["root"] = str(tmp_path / "sounds")
    record_path.write_text(json.dumps(record))
    return Run(record_path.parent, tmp_path)


def test_run_of_earlier_release_gives_its_config(earlier_run):
    assert load_experiment(earlier_run.path) == earlier_run.experiment


def test_run_of_earlier_release_is_reproduced_without_grouping(earlier_run):
    assert load_experiment(earlier_run.path).source.group_recordings is False


@pytest.mark.parametrize(("file_name", "expected_depth"), [("notes.txt", 1), ("manifest.csv", None)])
def test_run_of_earlier_release_is_reproduced_with_top_level_classes(earlier_run, tmp_path, file_name, expected_depth):
    (tmp_path / "sounds").mkdir()
    (tmp_path / "sounds" / file_name).touch()
    assert load_experiment(earlier_run.path).source.class_depth == expected_depth


@pytest.fixture(scope="module")
def edited_reproduction(original, sounds, tmp_path_factory):
    """The home and the output of the command, after the first source file was changed and the second deleted."""
    directory = tmp_path_factory.mktemp("edited")
    root, home = shutil.copytree(sounds, directory / "sounds"), directory / "home"
    changed_path, deleted_path = sorted(original.catalog.path)[:2]
    write_audio(root / changed_path, generate_tone())
    (root / deleted_path).unlink()
    # With every stage cached, the command starts no server.
    experiment = load_experiment(original.path, [f"source.root={root}"])
    Pipeline(experiment, home, "cpu", build_in_process).run(dataset_only=True)
    options = ["--set", f"source.root={root}", "--dataset-only", "--name", "check", "--home", home]
    return home, run_cli("run", original.path, *options)


def test_command_lists_changed_source_files(original, edited_reproduction):
    changed_path, deleted_path = sorted(original.catalog.path)[:2]
    assert edited_reproduction[1].stderr.splitlines()[-2:] == [
        f"  source file {changed_path} has changed",
        f"  source file {deleted_path} is missing, or no longer used",
    ]


def test_runs_labels_named_dataset_only_run(edited_reproduction):
    _, row = run_cli("runs", "--home", edited_reproduction[0]).stdout.splitlines()
    assert " ".join(row.split()[1:-1]) == "check folder (dataset only)"


def test_changed_weights_file_is_listed(copied_run, tmp_path):
    runs = []
    for name, sha256 in (("first", "1"), ("second", "2")):
        directory = shutil.copytree(copied_run.path, tmp_path / name)
        files = {f"/{name}/config.json": "0", f"/{name}/model.safetensors": sha256}
        encoder = copied_run.record["encoders"]["logmel"] | {"weights_sha256": sha256, "weight_files": files}
        (directory / "record.json").write_text(json.dumps(copied_run.record | {"encoders": {f"hf:/{name}": encoder}}))
        runs.append(Run(directory, tmp_path))
    assert list_input_differences(*runs) == ["weights of hf:/second: model.safetensors has changed"]


def test_copied_run_is_not_reported_as_pruned(copied_run, original):
    with pytest.raises(ShotcallerError, match=f"was made in the home {original.home}") as error:
        locate_artifact(copied_run, copied_run.record["models"]["logmel"]["model"])
    assert "pruned" not in str(error.value)


def test_reproduced_run_passes_gate(original):
    result = run_cli("run", original.path, "--baseline", "latest", "--home", original.home, "--json")
    assert (result.returncode, result.stderr.splitlines()[-1].partition(":")[0]) == (0, "No regression")
    assert json.loads(result.stdout)["config"] == original.record["config"]
