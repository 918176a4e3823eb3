import numpy as np
import pandas as pd
import pytest

from flows.pipeline import Pipeline
from fsl.config.loading import load_experiment
from fsl.encoders.part_scaling import PartScaling
from fsl.mixing.plan import Plan
from fsl.mixing.render import open_renderer, render_clips
from fsl.runs.export_embeddings import open_embeddings, write_embeddings
from fsl.store.sharded_array import read_shard
from fsl.tagging.from_run import model_from_run
from tests.helpers import SMALLEST_OVERRIDES, get_computed_counts, make_tiny_overrides, run_pipeline_in_process

CONCATENATION = "logmel+resnet18@1+texture"


def make_overrides(sounds, *encoder_names):
    overrides = [*SMALLEST_OVERRIDES, "training.max_steps=20", "mix.rate=22050", f"encoders={','.join(encoder_names)}"]
    return make_tiny_overrides(sounds, *overrides)


def read_embeddings(run, encoder_name):
    shards = [read_shard(run.home / "store" / name) for name in run.record["models"][encoder_name]["embeddings"]]
    return tuple(np.concatenate(arrays) for arrays in zip(*shards, strict=True))


@pytest.fixture(scope="module")
def run_encoders(sounds, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return lambda *names: run_pipeline_in_process(home, make_overrides(sounds, *names))


@pytest.fixture(scope="module")
def parts_run(run_encoders):
    return run_encoders(*CONCATENATION.split("+"))


@pytest.fixture(scope="module")
def concatenation_run(run_encoders, parts_run):
    return run_encoders(CONCATENATION)


@pytest.mark.parametrize("seed", range(3))
def test_scaled_parts_have_equal_variance(seed):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(50, 10 ** rng.uniform(-1, 3), (40, size)).astype("f4") for size in (3, 20)]
    variances = PartScaling.from_embeddings(parts).concatenate_parts(parts).var(axis=0)
    assert variances[:3].sum() == pytest.approx(variances[3:].sum(), rel=1e-3)


@pytest.mark.slow
def test_concatenation_reuses_part_embeddings(concatenation_run):
    computed_stages = {name.partition(" ")[0] for name in get_computed_counts(concatenation_run)}
    assert computed_stages & {"profile", "embed", "concatenate"} == {"concatenate"}


@pytest.mark.slow
def test_shared_rendering_equals_separate_rendering(sounds, tmp_path, concatenation_run):
    run = run_pipeline_in_process(tmp_path, make_overrides(sounds, CONCATENATION))
    np.testing.assert_equal(read_embeddings(run, CONCATENATION), read_embeddings(concatenation_run, CONCATENATION))


@pytest.mark.slow
def test_deferred_shard_of_shared_part_is_computed_once(sounds, tmp_path):
    deferred_jobs = []

    def build_with_deferral(stage_name, cached_jobs, missing_jobs):
        for job in [*deferred_jobs, *(job for job in missing_jobs if not job.is_deferrable)]:
            job.run()
        deferred_jobs[:] = [job for job in missing_jobs if job.is_deferrable]

    experiment = load_experiment("folder", make_overrides(sounds, "logmel", "logmel+texture"))
    _, details = Pipeline(experiment, tmp_path, "cpu", build_with_deferral).run()
    stages = {stage["name"]: stage for stage in details["stages"]}
    assert stages["embed logmel+texture"]["computed"] == stages["embed logmel"]["tasks"]


@pytest.mark.slow
def test_concatenation_is_affine_in_its_parts(parts_run, concatenation_run):
    parts = np.hstack([read_embeddings(parts_run, name)[1] for name in CONCATENATION.split("+")])
    _, actual = read_embeddings(concatenation_run, CONCATENATION)
    model_directory = concatenation_run.home / "store" / concatenation_run.record["models"][CONCATENATION]["model"]
    scaling = PartScaling.from_file(model_directory / "encoder.safetensors")
    np.testing.assert_allclose(actual / scaling.scales + scaling.offsets, parts, atol=1e-3)


@pytest.mark.slow
def test_exported_embeddings_reproduce_summary(run_encoders, concatenation_run, tmp_path):
    clip_ids, _ = read_embeddings(concatenation_run, CONCATENATION)
    write_embeddings(open_embeddings(concatenation_run), clip_ids[::-1], tmp_path)
    run = run_encoders(f"embeddings:{tmp_path / 'embeddings.parquet'}")
    actual, expected = (item.summary.drop(columns="encoder") for item in (run, concatenation_run))
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.slow
def test_taught_model_reproduces_concatenated_embeddings(concatenation_run):
    clip_ids, expected = read_embeddings(concatenation_run, CONCATENATION)
    classifier = model_from_run(concatenation_run).run_classifier
    plan = Plan.from_directory(concatenation_run.path).select_clips(clip_ids[:1])
    clips = render_clips(open_renderer(concatenation_run.make_renderer_spec()), plan, classifier.sample_rate)
    actual = classifier._embed_clips(list(clips))
    np.testing.assert_allclose(actual[0], expected[0], atol=0.01)
