"""Round trips through `export`, `embeddings:FILE` and `predictions:FILE`."""

import contextlib
import re
import shutil

import pandas as pd
import pytest

from fsl.config.loading import load_experiment
from tests.fsl.runs.builders import run_dataset_pipeline
from tests.helpers import REPOSITORY, make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow

OVERRIDES = ["support={sizes=[2], conditions=['mono', 'poly']}", "evaluation.protocols=disjoint,paper"]


@pytest.fixture(scope="module")
def run_experiment(finished_run, sounds, tmp_path_factory):
    """A function that runs a subset of the grid of `finished_run`, in a copy of its home."""
    home = shutil.copytree(finished_run.home, tmp_path_factory.mktemp("external") / "home")
    return lambda *overrides: run_pipeline_in_process(home, make_tiny_overrides(sounds, *OVERRIDES, *overrides))


def assert_same_table(actual, expected, renamed_column):
    assert len(expected) > 100
    pd.testing.assert_frame_equal(actual.drop(columns=renamed_column), expected.drop(columns=renamed_column), atol=1e-9)


def test_exported_embeddings_reproduce_summary(run_experiment, run_export):
    run = run_experiment("methods=prototype,calibrated")
    path = run_export(run, "--only", "embeddings") / "embeddings.parquet"
    external_run = run_experiment("methods=prototype,calibrated", f"encoders=embeddings:{path}")
    assert_same_table(external_run.summary, run.summary, "encoder")


# The base scores of `retrain` differ between episodes, and those of `dfsl` differ from the base classifier's.
@pytest.mark.parametrize(("method", "suffix"), [("dfsl", ".csv"), ("retrain", ".parquet")])
def test_exported_scores_reproduce_summary(run_experiment, run_export, tmp_path, method, suffix):
    run = run_experiment(f"methods={method}", "retrain.steps=[5]")
    path = run_export(run, "--only", "scores") / "scores.parquet"
    if suffix == ".csv":
        pd.read_parquet(path).to_csv(path := tmp_path / "scores.csv", index=False)
    assert_same_table(run_experiment(f"methods=predictions:{path}").summary, run.summary, "method")


def test_exported_scores_reproduce_sessions(run_experiment, run_export):
    run = run_experiment("methods=prototype", "evaluation.sessions=2")
    path = run_export(run, "--only", "scores") / "scores.parquet"
    external_run = run_experiment(f"methods=predictions:{path}", "evaluation.sessions=2")
    assert_same_table(external_run.sessions, run.sessions, "method")


def test_guide_examples_beat_chance_on_a_dataset_only_export(run_experiment, run_export, sounds, tmp_path):
    dataset_run = run_dataset_pipeline(
        tmp_path / "home", load_experiment("folder", make_tiny_overrides(sounds, *OVERRIDES))
    )
    run_export(dataset_run, "--only", "clips", "--only", "support").rename(tmp_path / "export")
    with contextlib.chdir(tmp_path):
        for code in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/external-models.md").read_text(), re.DOTALL):
            exec(code, {})
        run = run_experiment("encoders=embeddings:embeddings.parquet", "methods=predictions:predictions.parquet")
    areas = (
        run.precision_recall.query("support == 'mono'")
        .groupby(["protocol", "classes"])[["precision", "prevalence"]]
        .mean()
    )
    assert len(areas) == 4
    assert (areas.precision > 1.2 * areas.prevalence).all()
