"""Runs with no validation classes."""

import pytest

from benchmarks.run_context import load_run_context
from fsl.methods.pseudo_novel import withhold_base_classes
from tests.helpers import get_computed_counts, make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow
METHODS = "prototype-tuned,dfsl,dfsl-tuned,dfsl-novel,logistic,logistic-tuned,calibrated,self-training,retrain,protonet"
OVERRIDES = [
    f"methods={METHODS}",
    "support={sizes=[3], conditions=['mono']}",
    "protonet={max_steps=10, validate_every=10, validation_tasks=2}",
]


@pytest.fixture(scope="module")
def run_with_test_classes(sounds, tmp_path_factory):
    """A function that runs the experiment in one home, with the test classes at the given indices."""
    home, names = tmp_path_factory.mktemp("home"), sorted(path.name for path in sounds.iterdir())

    def run_experiment(indices, *overrides):
        classes = f"classes={{base={names[:4]}, novel_val=0, novel_test={[names[index] for index in indices]}}}"
        return run_pipeline_in_process(home, make_tiny_overrides(sounds, *OVERRIDES, classes, *overrides))

    return run_experiment


@pytest.fixture(scope="module")
def run(run_with_test_classes):
    return run_with_test_classes([4, 5])


def test_every_method_scores_novel_classes(run):
    rows = run.summary.query("stratum == 'all' and classes == 'novel' and metric == 'average_precision'")
    assert set(rows.method[rows["mean"] > 0.5]) == set(METHODS.split(","))


def test_thresholds_are_tuned_on_pseudo_novel_classes(run):
    assert set(run.tuning.method) == {"prototype-tuned", "logistic-tuned", "calibrated", "self-training"}


def test_fits_are_independent_of_test_classes(run, run_with_test_classes):
    computed_counts = get_computed_counts(run_with_test_classes([6, 7], "methods=dfsl,calibrated,self-training"))
    assert computed_counts["evaluate"] == 3
    assert "fit" not in computed_counts


def test_pseudo_novel_classes_are_absent_from_training_clips(run):
    context = withhold_base_classes(load_run_context(run), 0)
    assert set(context.training.contents.label) == set(context.classes["base"])
    assert sorted([*context.classes["base"], *context.classes["novel-val"]]) == run.record["classes"]["base"]
