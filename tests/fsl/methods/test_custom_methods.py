"""`py:MODULE` methods in the pipeline."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from fsl.config.method_registry import METHOD_MODULES_VARIABLE, METHODS, MethodInfo
from fsl.errors import ShotcallerError
from fsl.runs import Run
from tests.fsl.methods.examples import COSINE_METHOD, DOCUMENTED_METHOD, replace_return
from tests.helpers import get_computed_counts, make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow
CELL_COUNT = 2
OVERRIDES = ["methods=py:my_method,prototype", "support={sizes=[2, 4], conditions=['mono']}"]
NOVEL_OVERALL = "classes == 'novel' and stratum == 'all'"


@pytest.fixture(scope="module")
def example_run(sounds, tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    (directory / "my_method.py").write_text(DOCUMENTED_METHOD)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.setenv(METHOD_MODULES_VARIABLE, "my_method")
        run = run_pipeline_in_process(directory / "home", make_tiny_overrides(sounds, *OVERRIDES))
    (directory / "my_method.py").unlink()
    sys.modules.pop("my_method")
    return run


@pytest.fixture
def run_method(example_run, sounds, write_module, tmp_path, monkeypatch):
    """A function that runs a method's source in a copy of `example_run`'s home."""
    home = shutil.copytree(example_run.home, tmp_path / "home")
    monkeypatch.setenv(METHOD_MODULES_VARIABLE, "my_method")

    def run_source(source, *overrides):
        write_module(source)
        return run_pipeline_in_process(home, make_tiny_overrides(sounds, *OVERRIDES, *overrides))

    return run_source


def select_rows(table, method):
    rows = table[table.method == method].drop(columns="method").reset_index(drop=True)
    assert not rows.empty
    return rows


def test_documented_method_exceeds_chance_level(example_run):
    rows = select_rows(example_run.summary, "py:my_method").query(f"{NOVEL_OVERALL} and metric == 'f_measure'")
    assert len(rows) == CELL_COUNT
    assert (rows["mean"] > rows.chance_level + 0.1).all()


def test_custom_method_keeps_base_scores(example_run):
    counts = example_run.counts.query("classes == 'base'")
    pd.testing.assert_frame_equal(select_rows(counts, "py:my_method"), select_rows(counts, "prototype"))


def test_run_opens_without_module(example_run):
    assert Run(example_run.path, example_run.home).experiment.methods == ("py:my_method", "prototype")


def test_tuning_table_marks_best_candidates(example_run):
    groups = example_run.tuning.groupby(["n_support", "setting"])
    assert len(groups) == CELL_COUNT * 2
    for (_, setting), rows in groups:
        assert rows.value.tolist() == {"alpha": [1.0, 100.0], "threshold": [0.3, 0.5, 0.7, 0.9]}[setting]
        assert rows.f_measure[rows.chosen].item() == rows.f_measure.max()


def test_unchanged_source_is_cached(run_method):
    assert get_computed_counts(run_method(DOCUMENTED_METHOD)) == {}


def test_edited_source_recomputes_only_its_cells(run_method, example_run):
    run = run_method(DOCUMENTED_METHOD.replace("[:300]", "[:100]"))
    computed_counts = get_computed_counts(run)
    assert computed_counts == {"fit": CELL_COUNT, "evaluate": CELL_COUNT, "results": 1}
    assert not select_rows(run.counts, "py:my_method").equals(select_rows(example_run.counts, "py:my_method"))


def test_fixing_tuned_values_reproduces_results(run_method, example_run):
    chosen = example_run.tuning.query("n_support == 4 and chosen")
    overrides = [f"method_options.py:my_method.{row.setting}={row.value}" for row in chosen.itertuples()]
    run = run_method(DOCUMENTED_METHOD, *overrides)
    assert run.tuning.empty
    actual, expected = (
        select_rows(result.counts.query("n_support == 4"), "py:my_method") for result in (run, example_run)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_threshold_sets_detection_cutoff(run_method):
    def count_detections(threshold):
        run = run_method(
            replace_return("return scores * 0 + 0.7"), f"method_options.py:my_method.threshold={threshold}"
        )
        counts = select_rows(run.counts, "py:my_method").query(NOVEL_OVERALL)
        return (counts.hits + counts.false_alarms).sum() / (counts.scored_positives + counts.scored_negatives).sum()

    assert (count_detections(0.69), count_detections(0.71)) == (1, 0)


def test_tuning_selects_non_numeric_candidate(run_method):
    source = replace_return("return scores if order == 'same' else 1 - scores").replace("queries):", "queries, order):")
    run = run_method(source + "INPUT = 'features'\nHYPERPARAMETERS = {'order': ['reversed', 'same']}")
    assert run.tuning.query("chosen").setting.tolist() == ["order=same"] * CELL_COUNT


def test_cosine_on_features_matches_prototype_ranking(run_method):
    counts = run_method(COSINE_METHOD + "INPUT = 'features'").summary
    rows = counts.query(f"{NOVEL_OVERALL} and metric == 'average_precision'")
    actual, expected = (select_rows(rows, method)["mean"] for method in ("py:my_method", "prototype"))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_query_index_carries_no_label_information(run_method):
    def compute_average_precision(expression):
        run = run_method(replace_return(f"return np.tile(({expression})[:, None], scores.shape[1])"))
        rows = select_rows(run.summary, "py:my_method").query(f"{NOVEL_OVERALL} and metric == 'average_precision'")
        return rows["mean"].mean()

    ascending, descending = (
        compute_average_precision(f"np.linspace({ends}, len(queries))") for ends in ("0, 1", "1, 0")
    )
    assert ascending == pytest.approx(descending, abs=0.08)


def test_unknown_option_suggests_declared_name(run_method):
    with pytest.raises(ShotcallerError, match=r"method_options\.py:my_method\.alpah is not.*Did you mean 'alpha'"):
        run_method(DOCUMENTED_METHOD, "method_options.py:my_method.alpah=1")


def test_exception_in_run_reports_source_location(run_method):
    with pytest.raises(ShotcallerError, match=r"my_method\.py, line 9: ZeroDivisionError"):
        run_method(replace_return("return 1 / 0"))


def test_builtin_method_can_use_array_protocol(run_method, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "registered", MethodInfo("my_method", 1, fitted=True, uses_gpu=False))
    counts = run_method(DOCUMENTED_METHOD, "methods=registered,py:my_method").counts
    pd.testing.assert_frame_equal(select_rows(counts, "registered"), select_rows(counts, "py:my_method"))
