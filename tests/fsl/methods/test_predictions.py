"""`predictions:FILE`: reading an external method's scores."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import special

from flows.score_export import export_scores, find_cell_inputs
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from fsl.methods.predictions_file import KEY_COLUMNS
from fsl.methods.spec import resolve_method
from fsl.runs.score_selection import select_scores
from tests.helpers import make_tiny_overrides, run_pipeline_in_process

OVERRIDES = ["support={sizes=[5], conditions=['mono', 'any']}"]
LABELS, CLIP_IDS = ("dog", "007", "NA"), np.array([10, 20, 30])


@pytest.fixture
def scores():
    """Two cells of two episodes. The first label is a base class, with rows for episode 0."""
    keys = itertools.product(["disjoint"], ["mono", "any"], [5], range(2), LABELS, CLIP_IDS)
    table = pd.DataFrame(keys, columns=KEY_COLUMNS).query("label != 'dog' or episode == 0").reset_index(drop=True)
    return table.assign(score=np.linspace(0.1, 0.9, len(table)))


def resolve_file(path):
    experiment = load_experiment("demo", [*OVERRIDES, f"methods=predictions:{path}"])
    return resolve_method(experiment.methods[0], experiment)


@pytest.fixture
def read_logits(tmp_path):
    def write_then_read(table, suffix="parquet"):
        path = tmp_path / f"scores.{suffix}"
        getattr(table, f"to_{suffix}")(path, index=False)
        return resolve_file(path).predictions.read_logits(("disjoint", "mono", 5), 2, LABELS, 1, CLIP_IDS)

    return write_then_read


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_rows_are_matched_by_key(scores, read_logits, suffix):
    logits = read_logits(scores.sample(frac=1, random_state=0).iloc[:, ::-1].assign(note="x"), suffix)
    for actual, condition in ((logits.base, "label == 'dog'"), (logits.novel, "label != 'dog'")):
        expected = scores.query(f"support == 'mono' and {condition}").score
        np.testing.assert_allclose(special.expit(actual).ravel(), expected, rtol=1e-6)


def test_base_rows_are_optional(scores, read_logits):
    assert len(read_logits(scores.query("label != 'dog'")).base) == 0


def test_extreme_scores_give_finite_logits(scores, read_logits):
    assert np.isfinite(read_logits(scores.assign(score=scores.index % 2)).novel).all()


def replace_value(column, value):
    return lambda table: table.assign(**{column: table[column].mask(table.index == 4, value)})


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("change_table", "message"),
    [
        (lambda table: table.drop([4, 5]), r"2 missing keys \(.*episode=0 label=007 clip_id=20"),
        (lambda table: table.drop(0), "1 missing key .*label=dog"),
        (lambda table: table.iloc[:0], "12 missing keys"),
        (lambda table: pd.concat([table, table.iloc[[4]]]), "has 1 duplicate key .*clip_id=20"),
        (replace_value("clip_id", 99), "1 missing key .* 1 unknown key .*clip_id=99"),
        (replace_value("label", "cat"), "1 unknown key .*label=cat"),
        (replace_value("episode", -1), "1 unknown key .*episode=-1"),
        (replace_value("n_support", 7), "1 unknown key .*n_support=7"),
        (replace_value("protocol", None), "1 unknown key"),
        (replace_value("score", np.nan), "non-finite value .* in 1 row .*clip_id=20"),
        (replace_value("score", 1.5), r"a score outside \[0, 1\] in 1 row"),
        (lambda table: table.drop(columns="score"), "has no column score"),
        (lambda table: table.assign(score="high"), "can't be read as a Parquet or CSV table"),
    ],
)
def test_invalid_table_is_rejected_with_examples(scores, read_logits, change_table, message, suffix):
    with pytest.raises(ShotcallerError, match=message):
        read_logits(change_table(scores), suffix)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(ShotcallerError, match="is not a file"):
        resolve_file(tmp_path / "absent.csv")


def test_identity_depends_on_content_alone(scores, tmp_path):
    for name, table in (("first", scores), ("copy", scores), ("changed", scores.assign(score=0.5))):
        table.to_csv(tmp_path / name)
    first, copy, changed = (resolve_file(tmp_path / name).identity for name in ("first", "copy", "changed"))
    assert first == copy != changed


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dfsl", "retrain"])
def test_exported_scores_reproduce_summary(finished_run, sounds, tmp_path, method):
    home = shutil.copytree(finished_run.home, tmp_path / "home")
    overrides = make_tiny_overrides(sounds, "retrain.steps=2", "support={sizes=[2], conditions=['mono']}")
    source_run = run_pipeline_in_process(home, [*overrides, f"methods={method}"])
    selection = select_scores(source_run, source_run.clips)
    export_scores(find_cell_inputs(source_run, selection), selection, tmp_path)
    run = run_pipeline_in_process(home, [*overrides, f"methods=predictions:{tmp_path / 'scores.parquet'}"])
    pd.testing.assert_frame_equal(run.summary.drop(columns="method"), source_run.summary.drop(columns="method"))
