"""Cache keys and upstream artifacts that are derived from a stage function's arguments."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fsl.config.mix import MixConfig
from fsl.config.source import SourceConfig
from fsl.encoders.weights import CNN14, get_weights_key
from fsl.files.hashing import compute_digest
from fsl.store.artifacts import Store
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.sources import DOWNLOAD, GENERATE, UNPACK
from tasks.stage import Stage
from tasks.weights import WEIGHTS

STORE = Store(Path("home"))
PLAN = ArtifactRef("plan/a", Path("home/store/plan/a"), "a")


@dataclass(frozen=True)
class Wrapper:
    content: object


def write_value(paths, value, suffix=""):
    (paths.output_directory / "value").write_text(f"{value}{suffix}")


STAGE = Stage("example", "example", 1, write_value)


def compute_key(*args, **kwargs):
    return STAGE.create_job(STORE, "label", *args, **kwargs).key


def make_span_table(spans):
    return pd.DataFrame({"spans": [np.array(span) for span in spans]})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, 2),
        ({"size": [1]}, {"size": [2]}),
        (Wrapper(1), Wrapper(2)),
        (PLAN, PLAN.narrow_identity("subset")),
        (MixConfig(seed=1), MixConfig(seed=2)),
        (make_span_table([[0.0, 1.0], [2.0]]), make_span_table([[0.0], [1.0, 2.0]])),
    ],
)
def test_key_depends_on_argument(first, second):
    assert compute_key(first) != compute_key(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Unkeyed("cpu"), Unkeyed("cuda")),
        (Wrapper(Unkeyed(Path("a"))), Wrapper(Unkeyed(Path("b")))),
        (PLAN, ArtifactRef("plan/a", Path("moved/store/plan/a"), "a")),
    ],
)
def test_key_ignores_machine_settings(first, second):
    assert compute_key(first) == compute_key(second)


def test_key_ignores_call_syntax():
    assert compute_key(1) == compute_key(suffix="", value=1)


def test_key_depends_on_version():
    assert Stage("example", "example", 2, write_value).create_job(STORE, "label", 1).key != compute_key(1)


@pytest.mark.parametrize(
    "value", [Path("a"), [Path("a")], {"root": Path("a")}, Wrapper(Path("a")), SourceConfig(kind="folder", root="/a")]
)
def test_bare_path_is_rejected(value):
    with pytest.raises(TypeError, match=r"argument value contains .*Path.* ArtifactRef"):
        compute_key(value)


def test_input_names_include_nested_references():
    model = ArtifactRef("model/b", Path("home/store/model/b"), "b")
    job = STAGE.create_job(STORE, "label", [Wrapper(PLAN), PLAN], suffix=Unkeyed(model))
    assert job.input_names == ("plan/a", "model/b")


def test_job_passes_arguments_to_stage_function(tmp_path):
    job = STAGE.create_job(Store(tmp_path), "label", 3, suffix=" clips")
    job.run()
    assert (job.output.directory / "value").read_text() == "3 clips"


# The expected keys are those of release 0.2.0.
@pytest.mark.parametrize(
    ("stage", "arguments", "expected_key"),
    [
        (GENERATE, ["demo"], "dd87a4d5141911fc19276491"),
        (DOWNLOAD, ["fsd50k", None], "4db666a9d122352559eda281"),
        (UNPACK, ["abc", Unkeyed(Path("archive")), Unkeyed(())], "9eb576d700d4704145ad0c60"),
    ],
)
def test_source_keys_are_stable_across_releases(stage, arguments, expected_key):
    assert stage.create_job(STORE, "label", *arguments).key == expected_key


def test_weights_key_matches_download_outside_a_flow():
    job = WEIGHTS.create_job(STORE, "label", CNN14.url, Unkeyed(CNN14), Unkeyed("pann"))
    assert job.key == compute_digest("weights", *get_weights_key(CNN14))
