"""Which artifacts a change invalidates. tests/flows/test_benchmark.py covers caching through Prefect and Dask."""

import shutil

import pytest
import soundfile

from fsl.errors import ShotcallerError
from fsl.store import schemas
from tests.helpers import assert_same_results, get_computed_counts, make_tiny_overrides, run_pipeline_in_process


@pytest.fixture
def rerun_pipeline(finished_run, sounds, tmp_path):
    """A function that reruns in copies of the home and the sounds, so a key that contained a path would miss."""
    shutil.copytree(finished_run.home, tmp_path / "home")
    shutil.copytree(sounds, tmp_path / "sounds")

    def run_with_overrides(*overrides):
        settings = make_tiny_overrides(tmp_path / "sounds", "evaluation.protocols=disjoint,paper", *overrides)
        return run_pipeline_in_process(tmp_path / "home", settings)

    return run_with_overrides


def test_second_run_is_fully_cached(rerun_pipeline, finished_run):
    second_run = rerun_pipeline()
    assert get_computed_counts(second_run) == {}
    assert_same_results(second_run, finished_run)


def test_changed_episode_count_recomputes_only_evaluation(rerun_pipeline, finished_run):
    longer_run = rerun_pipeline("evaluation.episodes=5")
    assert get_computed_counts(longer_run).keys() == {"support", "evaluate", "results"}
    shared_counts = longer_run.read_table(schemas.COUNTS, filters=[("episode", "<", 4)])
    assert shared_counts.hits.tolist() == finished_run.read_table(schemas.COUNTS).hits.tolist()


def test_new_support_size_reuses_other_cells(rerun_pipeline):
    expected_counts = {"support": 5, "fit": 16, "evaluate": 20, "results": 1}
    assert get_computed_counts(rerun_pipeline("support.sizes=2,4,5")) == expected_counts


@pytest.mark.parametrize(
    ("split", "cell_counts"),
    [("novel-test", {"evaluate": 40}), ("novel-val", {"fit": 32, "evaluate": 32})],
)
def test_edited_source_recomputes_only_dependent_artifacts(rerun_pipeline, finished_run, tmp_path, split, cell_counts):
    path = tmp_path / "sounds" / finished_run.read_table(schemas.CATALOG).query("split == @split").path.iloc[0]
    audio, sample_rate = soundfile.read(path)
    soundfile.write(path, audio[::-1], sample_rate)
    data_counts = {"decode": 1, "catalog": 1, "plan": 1, "support": 2, "embed logmel": 1, "results": 1}
    assert get_computed_counts(rerun_pipeline()) == data_counts | cell_counts


@pytest.mark.parametrize("fault", ["deleted directory", "deleted file", "overwritten file"])
def test_only_damaged_artifact_is_recomputed(rerun_pipeline, tmp_path, fault):
    values_path = min((tmp_path / "home/store/embeddings").glob("*/values.npy"))
    original_content = values_path.read_bytes()
    if fault == "deleted directory":
        shutil.rmtree(values_path.parent)
    elif fault == "deleted file":
        values_path.unlink()
    else:
        values_path.write_bytes(bytes(len(original_content)))
    assert get_computed_counts(rerun_pipeline()) == {"embed logmel": 1}
    assert values_path.read_bytes() == original_content


@pytest.mark.slow
def test_small_pool_fails_before_rendering(sounds, tmp_path):
    with pytest.raises(ShotcallerError, match="needs 200 'mono' clips"):
        run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, "support.sizes=200"))
    stored_kinds = {path.name for path in (tmp_path / "store").iterdir()}
    assert stored_kinds & {"plan", "profile", "embeddings"} == {"plan"}
