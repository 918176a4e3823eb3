"""The files and commands of docs/examples.md, extracted from the page and run on small synthetic inputs."""

import contextlib
import io
import re
import runpy
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import shotcaller
from shotcaller.cli.main import app
from tests.docs.markdown import list_code_blocks, list_commands
from tests.fsl.tagging.scenes import write_scene
from tests.helpers import REPOSITORY, build_in_process, format_set_options, run_cli

pytestmark = pytest.mark.slow

SECTIONS = dict(section.split("\n", 1) for section in (REPOSITORY / "docs/examples.md").read_text().split("\n## ")[1:])
# These reduce the size of a run, and leave the page's methods and support sets unchanged.
MIXTURE_OVERRIDES = [
    "classes.novel_val=2",
    "mix.soundscapes={base_train=100, base_val=30, base_test=40, novel_val=120, novel_test=160}",
    "training={features=64, max_steps=200, validate_every=100, learning_rate=0.003}",
    "dfsl={max_steps=20, validate_every=20}",
    "evaluation={episodes=3, validation_episodes=2}",
]
EXTERNAL_MODEL = """import numpy as np
import soundfile

def embed_file(path):
    spectrum = np.abs(np.fft.rfft(soundfile.read(path)[0], 16_382))
    return np.log(spectrum.reshape(64, -1).mean(axis=1) + 1e-9)
"""
SPECIES = {"rise": "robin", "=fall": "wren"}
SEASON_ONSETS = [(1.0, "rise"), (2.2, "untaught"), (3.4, "=fall")]


def run_example(heading, directory, extra_options, server_env=None):
    """Save the files of the section `heading` in `directory`, run its commands there, and return their output.

    `extra_options` has the options to append, by subcommand. A study runs on the Prefect server of `server_env`.
    Other commands run in this process and build their stages in it, which avoids a flow's startup time.
    """
    for code in list_code_blocks(SECTIONS[heading], "python", "toml"):
        (directory / re.match(r"# (\S+)\n", code)[1]).write_text(code)
    outputs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(directory)
        patch.setenv("SHOTCALLER_HOME", str(directory / "home"))
        patch.setattr("flows.pipeline.require_cached", build_in_process)
        for program, *arguments in list_commands(SECTIONS[heading]):
            if program == "python":
                runpy.run_path(*arguments)
                continue
            assert program == "shotcaller"
            arguments += extra_options.get(arguments[0], [])
            if arguments[0] == "study" and "--dry-run" not in arguments:
                result = run_cli(*arguments, env=server_env | {"SHOTCALLER_HOME": str(directory / "home")})
                assert result.returncode == 0, result.stderr
                outputs.append((arguments[0], result.stdout))
            else:
                outputs.append((arguments[0], call_command(arguments)))
    return outputs


def call_command(arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        exit_code = app(arguments, prog_name="shotcaller", standalone_mode=False)
    assert not exit_code, output.getvalue()
    return output.getvalue()


def list_outputs(outputs, subcommand):
    return [text for name, text in outputs if name == subcommand]


def write_checkpoint(path, gain):
    """Write an ONNX encoder that returns the log envelopes of band-pass filters. Its accuracy ignores `gain`."""
    frequencies = np.geomspace(0.01, 0.45, 24)[:, None, None]
    filters = gain * np.cos(2 * np.pi * frequencies * np.arange(128)) * np.hanning(128)
    nodes = [
        helper.make_node("Conv", ["audio", "filters"], ["bands"], strides=[64]),
        helper.make_node("GlobalLpPool", ["bands"], ["levels"]),
        helper.make_node("Flatten", ["levels"], ["flat_levels"]),
        helper.make_node("Log", ["flat_levels"], ["embedding"]),
    ]
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("audio", TensorProto.FLOAT, ("batch", 1, 16_000))],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(filters.astype(np.float32), "filters")],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {"sample_rate": "16000"})
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)


@pytest.fixture(scope="module")
def method_example(sounds, server_env, tmp_path_factory):
    directory = tmp_path_factory.mktemp("method")
    overrides = [*MIXTURE_OVERRIDES, "source.kind=folder", f"source.root={sounds}", "encoders=logmel"]
    options = {"study": [*format_set_options(overrides), "--folds", "2", "--workers", "1"]}
    return directory, run_example("Benchmarking a method", directory, options, server_env)


@pytest.fixture(scope="module")
def model_example(sounds, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    shutil.copytree(sounds, directory / "sounds")
    write_checkpoint(directory / "checkpoints/v1.onnx", gain=1)
    write_checkpoint(directory / "checkpoints/v2.onnx", gain=2)
    (directory / "my_model.py").write_text(EXTERNAL_MODEL)
    options = {"run": format_set_options([*MIXTURE_OVERRIDES, "mix.recipe=paper"]), "export": ["--workers", "1"]}
    return directory, run_example("Testing a model", directory, options)


@pytest.fixture(scope="module")
def species_example(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("species"), []
    for index in range(1, 6):
        onsets = [(0.4 + 0.1 * index, "rise"), (2.0, "=fall"), (3.1, "rise"), (4.2 - 0.1 * index, "=fall")]
        path = f"annotated/site{index}.wav"
        annotations = write_scene(directory / path, onsets, seed=index, seconds=5)
        rows += [(path, event.start, event.end, SPECIES[event.label]) for event in annotations]
    write_scene(directory / "annotated/wind.wav", [], seed=6, seconds=5)
    write_scene(directory / "season/monday.wav", SEASON_ONSETS, seed=7, seconds=10)
    pd.DataFrame(rows, columns=["path", "start", "end", "label"]).to_csv(directory / "annotations.csv", index=False)
    return directory, run_example("Detecting a species", directory, {"run": ["--set", "evaluation.episodes=2"]})


def test_every_section_has_a_fixture():
    assert list(SECTIONS) == ["Benchmarking a method", "Testing a model", "Detecting a species"]


def test_study_scores_every_documented_method(method_example):
    summary = shotcaller.load_study("benchmark", home=method_example[0] / "home").summary
    assert set(summary.method) == {"py:nearest_neighbor", "prototype-tuned", "dfsl-tuned", "calibrated"}


def test_documented_method_beats_chance_level(method_example):
    summary = shotcaller.load_study("benchmark", home=method_example[0] / "home").summary
    rows = summary.query("method == 'py:nearest_neighbor' and classes == 'novel' and stratum == 'all'")
    (row,) = rows.query("metric == 'f_measure'").itertuples()
    assert row.mean > row.chance_level


def test_method_comparison_prints_documented_columns(method_example):
    (output,) = list_outputs(method_example[1], "compare")
    assert {"low", "high", "novel"} <= set(output.split())


def test_report_includes_documented_method(method_example):
    (report_path,) = method_example[0].glob("report/*.html")
    assert "nearest_neighbor" in report_path.read_text()


def test_candidate_run_applies_gate(model_example):
    assert "No regression: none of 2 scores" in list_outputs(model_example[1], "run")[1]


def test_external_embeddings_are_compared_with_release(model_example):
    output = list_outputs(model_example[1], "compare")[1]
    assert "external.parquet" in output
    assert "The 2 intervals hold together" in output


def test_score_counts_only_untaught_files(species_example):
    (output,) = list_outputs(species_example[1], "score")
    assert re.findall(r"^\s*(robin|wren)\s+(\d+)", output, re.MULTILINE) == [("robin", "6"), ("wren", "6")]


def test_tag_finds_calls_in_new_recording(species_example):
    events = pd.read_csv(species_example[0] / "found.csv")
    expected = [(SPECIES[label], pytest.approx(onset, abs=0.1)) for onset, label in SEASON_ONSETS if label in SPECIES]
    assert list(zip(events.label, events.start, strict=True)) == expected


def test_advice_states_event_f_measure(species_example):
    (output,) = list_outputs(species_example[1], "advise")
    assert "event F" in output
