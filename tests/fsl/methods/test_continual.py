"""Unmixed clips, the `fixed` protocol, and the continual-learning paper's methods."""

import shutil

import numpy as np
import pytest
import torch

from fsl.analysis.hypothesis_tests import evaluate_run_claims, measure_forgetting
from fsl.audio.reader import read_mono
from fsl.config.method_registry import METHODS
from fsl.mixing.plan import Plan
from fsl.mixing.render import open_renderer, render_clips
from fsl.sources.demo import write_demo_sounds
from fsl.training.loop import train_module
from tests.helpers import (
    SMALLEST_OVERRIDES,
    build_test_catalog,
    make_tiny_overrides,
    run_pipeline_in_process,
    write_tones,
)

pytestmark = pytest.mark.slow
SHORT_TRAINING = ["retrain.steps=5,20", "protonet={max_steps=20, validate_every=10}"]
UNMIXED = [
    *SHORT_TRAINING,
    "mix={unmixed=true, unmixed_seconds=1}",
    "evaluation.protocols=fixed",
    "support={sizes=[3], conditions=['any']}",
]
OVERALL_PRECISION = "stratum == 'all' and metric == 'average_precision'"


@pytest.fixture(scope="module")
def continual_run(sounds, tmp_path_factory):
    # The papers' claims need a support size of 5, and the training part of `sounds` has 4 clips per class.
    root = tmp_path_factory.mktemp("sounds")
    write_demo_sounds(root)
    for directory in list(root.iterdir()):
        if not (sounds / directory.name).exists():
            shutil.rmtree(directory)
    overrides = make_tiny_overrides(root, *UNMIXED, "support.sizes=5", f"methods={','.join(METHODS)}")
    return run_pipeline_in_process(tmp_path_factory.mktemp("home"), overrides)


@pytest.fixture(scope="module")
def average_precisions(continual_run):
    return continual_run.summary.query(OVERALL_PRECISION).pivot(index="method", columns="classes", values="mean")


@pytest.fixture(scope="module")
def mixture_run(sounds, tmp_path_factory):
    methods = "methods=retrain,protonet,dfsl-novel,dfsl-half"
    overrides = make_tiny_overrides(sounds, *SHORT_TRAINING, methods, "support.conditions=mono")
    return run_pipeline_in_process(tmp_path_factory.mktemp("home"), overrides)


def test_every_method_ranks_base_classes(average_precisions):
    assert set(average_precisions.index[average_precisions.base > 0.9]) == set(METHODS)


def test_only_base_methods_omit_novel_classes(average_precisions):
    assert set(average_precisions.index[average_precisions.novel.isna()]) == {"base", "base-half", "base-softmax"}


def test_methods_rank_novel_classes(average_precisions):
    # The half variants train on 2 base classes, too few for features that generalize.
    assert average_precisions.novel.drop(["dfsl-half", "dfsl-novel"]).min() > 0.7


def test_half_variants_score_half_of_base_classes(continual_run):
    rows = continual_run.summary.query(f"{OVERALL_PRECISION} and classes == 'base'")
    assert set(rows.n_classes[rows.method.str.contains("half|novel")]) == {2}


def test_unmixed_summary_has_no_snr_stratum(continual_run):
    assert set(continual_run.summary.stratum) == {"all", "polyphony"}


def test_fixed_protocol_draws_support_from_training_part(continual_run):
    training_recordings = set(continual_run.catalog.query("split == 'novel-test' and part == 'train'").recording)
    assert set() < set(continual_run.support.recording) <= training_recordings


def test_fixed_protocol_scores_test_part(continual_run):
    test_part = continual_run.catalog.query("split != 'novel-val' and part == 'test'")
    counts = continual_run.counts.query("method == 'dfsl' and classes == 'novel' and stratum == 'all'")
    expected_positives = test_part.query("split == 'novel-test'").label.value_counts().to_dict()
    assert counts.groupby("label").scored_positives.max().to_dict() == expected_positives
    assert set(counts.scored_positives + counts.scored_negatives) == {len(test_part)}


def test_unmixed_clip_equals_source_audio(continual_run):
    plan = Plan.from_directory(continual_run.path).select_clips([continual_run.clips.clip_id[0]])
    event = plan.events.merge(continual_run.catalog, on="source_id").iloc[0]
    start = round(event.source_time * 16_000)
    expected = read_mono(continual_run.experiment.source.root / event.path, 16_000)[start : start + 16_000]
    (clip,) = render_clips(open_renderer(continual_run.make_renderer_spec()), plan, 16_000)
    np.testing.assert_allclose(clip, np.pad(expected, (0, 16_000 - len(expected))), atol=3e-4)


def test_softmax_predicts_one_label_per_clip(continual_run):
    counts = continual_run.counts.query("method == 'dfsl-softmax' and stratum == 'all'")
    clip_count = counts.scored_positives.iloc[0] + counts.scored_negatives.iloc[0]
    assert (counts.hits + counts.false_alarms).groupby(counts.episode).sum().tolist() == [clip_count] * 4


def test_forgetting_covers_methods_that_change_base_scores(continual_run):
    table = measure_forgetting(continual_run)
    assert set(table.method) >= {"dfsl", "retrain", "protonet", "dfsl-novel", "dfsl-half", "dfsl-softmax"}
    np.testing.assert_allclose(table.after - table.before, table.change, atol=1e-12, equal_nan=False)


def test_continual_paper_claims_have_intervals(continual_run):
    verdicts = evaluate_run_claims(continual_run).query("paper == 'Few-shot continual learning'")
    tested = verdicts[verdicts.verdict != "not tested"]
    assert verdicts.claim.drop(tested.index).tolist() == ["The prototypical network never scores above 0.5"]
    assert len(tested) == 15
    assert tested.effect.between(tested.low - 1e-12, tested.high + 1e-12).all()
    assert tested[["low", "high"]].abs().max(axis=None) <= 1


def test_continual_methods_rank_novel_classes_in_mixtures(mixture_run):
    rows = mixture_run.summary.query(f"{OVERALL_PRECISION} and classes == 'novel'")
    assert len(rows) == 8
    assert rows["mean"].min() > 0.6


def test_protonet_is_fitted_once_for_all_cells(mixture_run):
    fit_stage = next(stage for stage in mixture_run.record["stages"] if stage["name"] == "fit")
    assert fit_stage["tasks"] == 3 * 2 + 1


def test_retraining_updates_first_encoder_layer(sounds, tmp_path, monkeypatch):
    is_updated = {}
    for name in ("retrain", "protonet"):

        def record_weight_update(network, *arguments, name=name, **options):
            layer = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
            initial_weight = layer.weight.clone()
            curve = train_module(network, *arguments, **options)
            is_updated[name] = not layer.weight.equal(initial_weight)
            return curve

        monkeypatch.setattr(f"fsl.methods.{name}.train_module", record_weight_update)
    overrides = [
        "encoders=conv4",
        "methods=retrain,protonet",
        "training={batch_size=8, max_steps=2}",
        "retrain.steps=1",
        "protonet={max_steps=1, validation_tasks=1}",
        "evaluation.episodes=1",
    ]
    run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, *SMALLEST_OVERRIDES, *UNMIXED, *overrides))
    assert is_updated == {"retrain": True, "protonet": True}


def test_esc50_parts_follow_folds(tmp_path):
    rows = ["filename,fold,category,src_file"]
    for index, path in enumerate(sorted(write_tones(tmp_path / "audio", classes=6, files=5).glob("*/*.wav"))):
        rows.append(f"{path.parent.name}/{path.name},{index % 5 + 1},{path.parent.name},{index % 7}")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/esc50.csv").write_text("\n".join(rows))
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={tmp_path}"], "esc50-continual")
    assert catalog.part.tolist() == ["train", "train", "train", "val", "test"] * 6
