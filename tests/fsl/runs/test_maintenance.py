import errno
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from fsl.config.loading import load_experiment
from fsl.runs import list_runs, publish_run
from fsl.runs.maintenance import prune_artifacts, verify_artifacts
from fsl.runs.series import compute_series_id
from fsl.store.artifacts import matches_manifest
from fsl.store.attempts import track_attempt
from tests.fsl.runs.builders import create_artifact, list_artifact_names
from tests.helpers import (
    assert_same_results,
    get_computed_counts,
    make_tiny_overrides,
    run_cli,
    run_pipeline_in_process,
)

BOTH_PROTOCOLS = "evaluation.protocols=disjoint,paper"
# By series name. None is for runs that are not nightly.
EXPERIMENTS = {name: load_experiment("demo", [f"seed={seed}"]) for seed, name in enumerate([None, "a", "b"])}
SERIES_A = compute_series_id(EXPERIMENTS["a"])


@pytest.fixture
def populated_home(tmp_path):
    """Two manual runs, two runs of each of two series, two failed attempts, and a live one that claims `model/b1`."""
    runs = [
        (None, ["model/manual1", "model/shared"]),
        ("a", ["model/a1", "model/shared", "sources/download", "bank/common"]),
        ("b", ["model/b1"]),
        ("a", ["model/a2", "bank/common"]),
        ("b", ["model/b2"]),
        (None, ["model/manual2"]),
    ]
    for day, (series_name, artifact_names) in enumerate(runs, start=1):
        details = {"artifacts": [create_artifact(tmp_path, name) for name in artifact_names]}
        if series_name:
            details["night"] = {"date": f"2027-01-0{day}", "scores": {}, "flags": []}
        publish_run(tmp_path, EXPERIMENTS[series_name], tmp_path, details)
    for series, artifact_name in ((SERIES_A, "model/faileda"), (None, "model/failedmanual")):
        with pytest.raises(KeyError), track_attempt(tmp_path, series=series) as failed_attempt:
            failed_attempt.claim_artifacts([create_artifact(tmp_path, artifact_name)])
            raise KeyError
    with track_attempt(tmp_path) as live_attempt:
        live_attempt.claim_artifacts(["model/b1"])
        yield tmp_path


def test_prune_selects_artifacts_of_old_or_failed_runs(populated_home):
    names = {artifact.directory.name for artifact in prune_artifacts(populated_home, keep=1, remove=False)}
    assert names == {"manual1", "shared", "a1", "faileda", "failedmanual"}


def test_prune_dry_run_deletes_nothing(populated_home):
    expected = list_artifact_names(populated_home)
    assert prune_artifacts(populated_home, keep=0, remove=False)
    assert list_artifact_names(populated_home) == expected


def test_prune_by_series_deletes_only_its_artifacts(populated_home):
    initial_names = list_artifact_names(populated_home)
    prune_artifacts(populated_home, keep=1, remove=True, series=SERIES_A)
    assert initial_names - list_artifact_names(populated_home) == {"model/a1", "model/faileda"}


def test_prune_retains_only_protected_artifacts_at_keep_zero(populated_home):
    prune_artifacts(populated_home, keep=0, remove=True)
    assert list_artifact_names(populated_home) == {"sources/download", "model/b1"}


def test_prune_preserves_run_directories(populated_home):
    prune_artifacts(populated_home, keep=0, remove=True)
    assert [matches_manifest(run.path) for run in list_runs(populated_home)] == [True] * 6


def test_prune_command_defaults_to_dry_run(finished_run, tmp_path):
    home = shutil.copytree(finished_run.home, tmp_path / "home")
    assert "Add --yes" in run_cli("prune", "--home", home, "--keep", 0).stdout
    assert list_artifact_names(home) == list_artifact_names(finished_run.home) != set()


@pytest.fixture(scope="module")
def pruned_run(finished_run, tmp_path_factory):
    home = shutil.copytree(finished_run.home, tmp_path_factory.mktemp("pruned") / "home")
    assert "Freed" in run_cli("prune", "--home", home, "--keep", 0, "--yes").stdout
    assert list_artifact_names(home) == set()
    (run,) = list_runs(home)
    return run


def test_prune_preserves_result_tables(pruned_run, finished_run):
    assert_same_results(pruned_run, finished_run)


def test_export_succeeds_after_prune(pruned_run, tmp_path):
    result = run_cli("export", "latest", tmp_path / "output", "--limit", 1, "--home", pruned_run.home)
    assert result.returncode == 0, result.stderr


def test_verify_command_accepts_intact_home(finished_run):
    assert run_cli("verify", "--home", finished_run.home).returncode == 0


@pytest.fixture(scope="module")
def corruption_scenario(finished_run, sounds, tmp_path_factory):
    """Corrupt a shard and a run's table, preserving sizes and times. Then run the pipeline, verify, and rerun."""
    directory = tmp_path_factory.mktemp("corruption")
    home = shutil.copytree(finished_run.home, directory / "home")
    table_path = home / "runs" / finished_run.id / "counts.parquet"
    for path in (min(home.glob("store/embeddings/*/values.npy")), table_path):
        original = shutil.copy2(path, directory / "original")
        path.write_bytes(path.read_bytes()[::-1])
        shutil.copystat(original, path)
    overrides = make_tiny_overrides(sounds, BOTH_PROTOCOLS)
    return SimpleNamespace(
        table_path=table_path,
        run_before=run_pipeline_in_process(home, overrides),
        verify_result=run_cli("verify", "--home", home),
        run_after=run_pipeline_in_process(home, overrides),
    )


def test_verify_reports_silent_corruption(corruption_scenario):
    result = corruption_scenario.verify_result
    assert (result.returncode, result.stdout.count("Damaged")) == (1, 2)


def test_verify_preserves_corrupt_run(corruption_scenario):
    assert corruption_scenario.table_path.exists()


def test_verify_invalidates_corrupt_artifact(corruption_scenario):
    assert get_computed_counts(corruption_scenario.run_before) == {}
    assert get_computed_counts(corruption_scenario.run_after) == {"embed logmel": 1}


@pytest.fixture
def resize_disk(tmp_path):
    """Mount a tmpfs on `tmp_path`, and yield a function that sets its capacity."""

    def set_capacity(kilobytes):
        subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", tmp_path], check=True)

    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path], capture_output=True, check=False).returncode:
        pytest.skip("mounting a tmpfs requires root on Linux")
    yield set_capacity
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_pipeline_resumes_without_corruption_after_disk_full_errors(resize_disk, finished_run, sounds, tmp_path):
    failure_count = 0
    for kilobytes in range(500, 50_000, 900):
        resize_disk(kilobytes)
        try:
            run = run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, BOTH_PROTOCOLS))
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC
            failure_count += 1
        assert [
            path for path in tmp_path.glob("store/*/*") if not matches_manifest(path, verify_all_checksums=True)
        ] == []
        assert list_runs(tmp_path) == []
    assert failure_count >= 5
    assert_same_results(run, finished_run)
    assert {is_intact for _, is_intact in verify_artifacts(tmp_path)} == {True}
