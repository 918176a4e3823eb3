"""A home with cached artifacts gives the same results as an empty one.

Each case runs the pipeline twice, so a seeded sample runs by default. Set ALL_CACHE_CASES=1 to run every one.
"""

import errno
import os
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from pydantic import BaseModel

from flows.pipeline import Pipeline
from fsl.audio import decoder
from fsl.config.encoder_registry import HEAR_MODULES_VARIABLE
from fsl.config.loading import load_experiment
from fsl.config.method_registry import METHOD_MODULES_VARIABLE
from fsl.config.mix import MIX_PATH_KEYS
from fsl.config.schema import Experiment
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.files.hashing import FileChangedError
from fsl.sources import decoded_cache
from fsl.store import schemas
from tests.helpers import (
    build_in_process,
    build_test_catalog,
    generate_tone,
    get_computed_counts,
    run_pipeline_in_process,
    write_audio,
    write_tones,
)

pytestmark = pytest.mark.slow

SETTINGS = [
    "encoders=logmel",
    "methods=dfsl,logistic,calibrated",
    "classes={base=['class0', 'class1', 'class2'], novel_val=1, novel_test=1}",
    "mix={recipe='paper', rate=8000, max_classes=2}",
    "mix.soundscapes={base_train=30, base_val=6, base_test=8, novel_val=14, novel_test=14}",
    "embedding.precision=float32",
    "training={features=8, max_steps=6, validate_every=3, batch_size=8}",
    "dfsl={max_steps=4, validate_every=2, pseudo_novel_classes=1, queries=8}",
    "logistic.negatives=[10]",
    "support={sizes=[2], conditions=['any']}",
    "evaluation={episodes=2, validation_episodes=1}",
]
SHARED_METHOD_CHANGES = ("input=embeddings", "threshold=tuned")
CALIBRATED_CHANGES = (
    *("input=features", "threshold=fixed", "reliability_power=2", "variance_floor=0.1", "shrinkage=1"),
    *("half_weight_variance=1", "min_direction_weight=0.2", "dimensions=5", "whitening_clips=20"),
    *("cohort_shrinkage=1", "support_fraction=0.1", "base_penalty=0.1", "neighbor_penalty=0.1"),
    "temperature_scale=1",
)
SETTING_CHANGES = [
    "seed=1",
    "methods=prototype,calibrated",
    "source.channel=2",
    "source.group_recordings=false",
    "classes.seed=1",
    "classes.folds=2",
    "classes.base=class0,class1,class3",
    "classes.novel_val=['class3']",
    "classes.novel_test=['class3']",
    "mix.rate=16000",
    "mix.soundscapes.base_train=31",
    "mix.soundscapes.base_val=7",
    "mix.soundscapes.base_test=9",
    "mix.soundscapes.novel_val=15",
    "mix.soundscapes.novel_test=15",
    "mix.max_classes=3",
    "mix.max_event_seconds=0.3",
    "mix.max_semitones=1",
    "mix.max_stretch=0.1",
    "mix.snr_db=[0, 10]",
    "mix.background_lufs=-50",
    "mix.recipe=field",
    "mix.time_expansion=2",
    "mix.clip_seconds=0.5",
    "mix.max_gain_db=6",
    "mix.noise=varied",
    "mix.reverb_share=0.5",
    "mix.base_overlap_share=0.5",
    "mix.distractor_share=0.5",
    "mix.empty_share=0.3",
    "mix.seed=1",
    "training.learning_rate=0.01",
    "training.max_steps=9",
    "training.validate_every=2",
    "training.patience=1",
    "training.batch_size=4",
    "training.features=6",
    "training.validation_clips=3",
    "training.seed=1",
    "support.sizes=[1, 2]",
    "support.conditions=mono",
    "support.seed=1",
    "dfsl.learning_rate=0.01",
    "dfsl.max_steps=6",
    "dfsl.validate_every=1",
    "dfsl.patience=1",
    "dfsl.pseudo_novel_classes=2",
    "dfsl.queries=4",
    "dfsl.validation_queries=100",
    "dfsl.query_matrix=true",
    *(f"{section}.{change}" for section in ("dfsl", "logistic") for change in SHARED_METHOD_CHANGES),
    *(f"calibrated.{change}" for change in CALIBRATED_CHANGES),
    "logistic.normalize=true",
    "logistic.support_negatives=true",
    "logistic.alpha=10",
    "logistic.solver=scikit-learn",
    "logistic.negatives=[20]",
    "evaluation.episodes=3",
    "evaluation.validation_episodes=2",
    "evaluation.protocols=paper",
    "evaluation.sessions=1",
    "evaluation.seed=1",
]
# Each of these needs a different initial experiment, which comes before the change.
CONDITIONAL_CHANGES = [
    (["mix.unmixed=true", "mix.unmixed_seconds=1"], "mix.unmixed_seconds=0.5"),
    (["mix.unmixed_seconds=1"], "mix.unmixed=true"),
    (["classes.folds=2"], "classes.fold=2"),
    (["mix.reverb_share=0.5"], "mix.max_distance_meters=5"),
    *(
        (["methods=retrain", "retrain.steps=[2]"], f"retrain.{change}")
        for change in ("steps=[3]", "batch_size=8", "learning_rate=0.01", *SHARED_METHOD_CHANGES)
    ),
    *((["methods=prototype"], f"prototype.{change}") for change in SHARED_METHOD_CHANGES),
    *(
        (["methods=self-training"], f"self_training.{change}")
        for change in ("matches=[2]", "rounds=1", "ridge=2", "unlabelled_clips=5", *CALIBRATED_CHANGES)
    ),
    (["methods=prototype", "embedding.precision=auto"], "embedding.precision=float32"),
    *(
        (["methods=protonet", "protonet={max_steps=2, validate_every=1}"], f"protonet.{change}")
        for change in (
            "learning_rate=0.01",
            "max_steps=3",
            "validate_every=2",
            "patience=1",
            "ways=2",
            "shots=2",
            "queries=2",
            "validation_tasks=2",
            "encoder=conv4",
            *SHARED_METHOD_CHANGES,
        )
    ),
]
# These select code or files, whose identity other tests cover.
UNVARIED_SETTINGS = {"preset", "encoders", "weights", "mix.renderer", "method_options"} | {
    f"source.{name}" for name in ("kind", "root", "url", "tables", "audio", "class_depth")
}
LINEAR_ENCODER = """
import numpy as np
import torch

def load_model(path):
    model = torch.nn.Module()
    model.sample_rate, model.matrix = 8_000, torch.from_numpy(np.load(path))
    return model

def get_scene_embeddings(audio, model):
    return torch.fft.rfft(audio)[:, :4_000].abs().reshape(len(audio), 16, -1).mean(dim=2).log() @ model.matrix
"""
CUSTOM_METHOD = """
import numpy as np

HYPERPARAMETERS = {"scale": [1.0]}

def score_queries(base, support, support_classes, queries, scale):
    prototypes = np.stack([support[support_classes == index].mean(axis=0) for index in np.unique(support_classes)])
    return 1 / (1 + scale * np.linalg.norm(queries[:, None] - prototypes, axis=2))
"""
RESULT_TABLES = [value for value in vars(schemas).values() if isinstance(value, schemas.Table)]


def sample_cases(cases, count):
    return cases if os.environ.get("ALL_CACHE_CASES") else random.Random(0).sample(cases, count)


def write_source(root):
    generator, rows = np.random.default_rng(0), []
    for label in range(5):
        for file_index in range(6):
            path = f"class{label}/{file_index}.wav"
            signal = generate_tone(300 + 250 * label + 20 * file_index, seconds=0.8)
            write_audio(root / path, signal[:, None] + generator.normal(0, 0.1, (len(signal), 2)))
            rows.append((path, f"class{label}", path, "", 0.1, 0.7))
    manifest = pd.DataFrame(rows, columns=["path", "label", "recording", "split", "start", "end"])
    manifest.to_csv(root / "manifest.csv", index=False)
    return root


@pytest.fixture(scope="module")
def initial_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("initial")
    return run_pipeline_in_process(directory / "warm", [f"source.root={write_source(directory / 'sounds')}", *SETTINGS])


@pytest.fixture
def workspace(initial_run, tmp_path):
    """A directory with copies of the source, `sounds`, and of the home that has run it, `warm`."""
    return shutil.copytree(initial_run.home.parent, tmp_path / "workspace")


def assert_homes_agree(workspace, *overrides):
    settings = [f"source.root={workspace / 'sounds'}", *SETTINGS, *overrides]
    warm, empty = (run_pipeline_in_process(workspace / name, settings) for name in ("warm", "empty"))
    stored_tables = [table for table in RESULT_TABLES if table.get_path(empty.path).exists()]
    assert schemas.SUMMARY in stored_tables
    for table in stored_tables:
        pd.testing.assert_frame_equal(warm.read_table(table), empty.read_table(table), check_exact=True, obj=table.name)


def list_setting_names(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from list_setting_names(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_setting_has_a_change():
    changes = [*SETTING_CHANGES, *(change for _, change in CONDITIONAL_CHANGES)]
    changes += [f"mix.{key}" for key in MIX_PATH_KEYS]
    assert {change.partition("=")[0] for change in changes} | UNVARIED_SETTINGS == set(list_setting_names(Experiment))


@pytest.mark.parametrize("change", sample_cases(SETTING_CHANGES, 4))
def test_changed_setting_gives_same_results_as_empty_home(workspace, change):
    assert_homes_agree(workspace, change)


@pytest.mark.parametrize(("initial_settings", "change"), sample_cases(CONDITIONAL_CHANGES, 1))
def test_changed_conditional_setting_gives_same_results_as_empty_home(workspace, initial_settings, change):
    run_pipeline_in_process(workspace / "warm", [f"source.root={workspace / 'sounds'}", *SETTINGS, *initial_settings])
    assert_homes_agree(workspace, *initial_settings, change)


@pytest.mark.parametrize("key", sample_cases(list(MIX_PATH_KEYS), 1))
def test_changed_auxiliary_audio_gives_same_results_as_empty_home(workspace, key):
    def write_noise(seed):
        for index, noise in enumerate(np.random.default_rng(seed).normal(0, 0.1, (6, 16_000))):
            write_audio(workspace / key / f"{index}.wav", noise * np.linspace(1, 0, len(noise)))

    settings = [f"mix.{key}={workspace / key}", "mix.reverb_share=0.5", "mix.distractor_share=0.5"]
    write_noise(seed=0)
    run_pipeline_in_process(workspace / "warm", [f"source.root={workspace / 'sounds'}", *SETTINGS, *settings])
    write_noise(seed=1)
    assert_homes_agree(workspace, *settings)


def choose_path(initial_run, split):
    events = initial_run.read_table(schemas.EVENTS)[["source_id"]].merge(initial_run.read_table(schemas.CATALOG))
    return np.random.default_rng(0).choice(events.path[events.split == split].unique())


@pytest.mark.parametrize("split", sample_cases(["novel-test", "base-train"], 1))
@pytest.mark.parametrize(
    ("column", "value"),
    [("label", "class1"), ("recording", "renamed"), ("split", "val"), ("start", 0.2), ("end", 0.6)],
)
def test_changed_cell_gives_same_results_as_empty_home(workspace, initial_run, column, value, split):
    manifest = pd.read_csv(workspace / "sounds/manifest.csv", dtype={"split": "str"})
    manifest.loc[manifest.path == choose_path(initial_run, split), column] = value
    manifest.to_csv(workspace / "sounds/manifest.csv", index=False)
    assert_homes_agree(workspace)


@pytest.mark.parametrize("split", sample_cases(list(SPLITS), 1))
def test_changed_file_gives_same_results_as_empty_home(workspace, initial_run, split):
    path = workspace / "sounds" / choose_path(initial_run, split)
    write_audio(path, soundfile.read(path)[0][::-1])
    assert_homes_agree(workspace)


def test_regrouped_training_recordings_give_same_results_as_empty_home(workspace, initial_run):
    catalog = initial_run.read_table(schemas.CATALOG)
    is_base = catalog.split.str.startswith("base")
    manifest = catalog[["path", "label", "start", "end"]].assign(
        recording=catalog.recording.mask(catalog.split == "base-train", catalog.label), split=catalog.part[is_base]
    )
    manifest.to_csv(workspace / "sounds/manifest.csv", index=False)
    assert_homes_agree(workspace)


def test_changed_weight_gives_same_results_as_empty_home(workspace, monkeypatch):
    (workspace / "linear_encoder.py").write_text(LINEAR_ENCODER)
    monkeypatch.chdir(workspace)
    monkeypatch.setenv(HEAR_MODULES_VARIABLE, "linear_encoder")
    weights, path = np.random.default_rng(0).normal(size=(16, 12)).astype(np.float32), workspace / "weights.npy"
    settings = ["encoders=hear:linear_encoder", f"weights={{'hear:linear_encoder'='{path}'}}"]
    np.save(path, weights)
    run_pipeline_in_process(workspace / "warm", [f"source.root={workspace / 'sounds'}", *SETTINGS, *settings])
    weights[3, 5] += 1
    np.save(path, weights)
    assert_homes_agree(workspace, *settings)


def test_weights_changed_after_hashing_are_rejected(workspace, monkeypatch):
    (workspace / "replaced_encoder.py").write_text(LINEAR_ENCODER)
    monkeypatch.chdir(workspace)
    path = workspace / "weights.npy"
    np.save(path, np.ones((16, 12), np.float32))
    settings = ["encoders=hear:replaced_encoder", f"weights={{'hear:replaced_encoder'='{path}'}}"]
    experiment = load_experiment("folder", [f"source.root={workspace / 'sounds'}", *SETTINGS, *settings])

    def build_after_edit(stage_name, cached_jobs, missing_jobs):
        np.save(path, np.zeros((16, 12), np.float32))
        build_in_process(stage_name, cached_jobs, missing_jobs)

    pipeline = Pipeline(experiment, workspace / "warm", "cpu", build_after_edit, allowed_modules=["replaced_encoder"])
    with pytest.raises(FileChangedError, match=r"weights\.npy"):
        pipeline.run()


@pytest.fixture
def custom_method_settings(workspace, monkeypatch):
    """Overrides that add the method `py:distance_method`, in `workspace`, to those of `SETTINGS`."""
    (workspace / "distance_method.py").write_text(CUSTOM_METHOD)
    monkeypatch.chdir(workspace)
    return [f"source.root={workspace / 'sounds'}", *SETTINGS, "methods=dfsl,logistic,calibrated,py:distance_method"]


@pytest.mark.parametrize("change", ["source", "options"])
def test_changed_custom_method_recomputes_only_its_cells(workspace, custom_method_settings, monkeypatch, change):
    monkeypatch.setenv(METHOD_MODULES_VARIABLE, "distance_method")
    run_pipeline_in_process(workspace / "warm", custom_method_settings)
    if change == "source":
        (workspace / "distance_method.py").write_text(CUSTOM_METHOD.replace("1 / (1 +", "2 / (2 +"))
    else:
        custom_method_settings.append("method_options={'py:distance_method'={scale=2.0}}")
    run = run_pipeline_in_process(workspace / "warm", custom_method_settings)
    assert get_computed_counts(run) == {"fit": 1, "evaluate": 1, "results": 1}


def test_custom_method_is_rejected_unless_allowed(workspace, custom_method_settings):
    with pytest.raises(ShotcallerError, match=METHOD_MODULES_VARIABLE):
        run_pipeline_in_process(workspace / "warm", custom_method_settings)


def test_file_changed_after_hashing_is_not_cached(tmp_path):
    root = write_tones(tmp_path / "sounds")
    path, settings = root / "class0/0.wav", [f"source.root={root}"]
    original = path.read_bytes()

    def build_after_edit(stage_name, cached_jobs, missing_jobs):
        write_audio(path, generate_tone(seconds=3))
        build_in_process(stage_name, cached_jobs, missing_jobs)

    with pytest.raises(FileChangedError, match=r"class0/0\.wav"):
        Pipeline(load_experiment("folder", settings), tmp_path / "home", "cpu", build_after_edit).run(dataset_only=True)
    path.write_bytes(original)
    assert set(build_test_catalog(tmp_path / "home", settings)[0].frames) == {8_000}


def test_file_changed_only_while_decoding_is_rejected(tmp_path, monkeypatch):
    root, decode_to_buffer = write_tones(tmp_path / "sounds"), decoded_cache._decode_to_buffer

    def decode_edited_file(path, *arguments):
        original = path.read_bytes()
        decoded = decode_to_buffer(write_audio(path, generate_tone(seconds=3)), *arguments)
        path.write_bytes(original)
        return decoded

    monkeypatch.setattr(decoded_cache, "_decode_to_buffer", decode_edited_file)
    with pytest.raises(FileChangedError, match="modified while being read"):
        build_test_catalog(tmp_path / "home", [f"source.root={root}"])


def test_transient_read_error_is_not_cached(tmp_path, monkeypatch):
    settings = [f"source.root={write_tones(tmp_path / 'sounds')}"]

    def fail_to_read(path):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(decoder, "inspect_data_chunk", fail_to_read)
        with pytest.raises(FileChangedError, match="Input/output error"):
            build_test_catalog(tmp_path / "home", settings)
    assert len(build_test_catalog(tmp_path / "home", settings)[0]) == 16


def test_restored_file_returns_to_catalog(tmp_path):
    root = write_tones(tmp_path / "sounds")
    (root / "class0/link.wav").symlink_to(tmp_path / "mount/a.wav")
    assert len(build_test_catalog(tmp_path / "home", [f"source.root={root}"])[0]) == 16
    write_audio(tmp_path / "mount/a.wav", generate_tone(3_000))
    assert len(build_test_catalog(tmp_path / "home", [f"source.root={root}"])[0]) == 17
