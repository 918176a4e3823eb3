"""The unlabelled audio of `self-training` shares no recording with what is scored, and has no labels."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.episodes import draw_episodes
from benchmarks.run_context import load_run_context
from fsl.config.method_registry import METHODS, format_method_name
from fsl.config.methods import SelfTrainingConfig
from fsl.methods import self_training
from fsl.methods.context import MethodContext
from fsl.methods.parameters import MethodParameters
from fsl.methods.unlabelled import UnlabelledPool
from fsl.store import schemas

EPISODE_RANGE = range(3)


@pytest.fixture(scope="module")
def context(finished_run):
    return load_run_context(finished_run)


@pytest.fixture(scope="module")
def episodes(context):
    return draw_episodes(context, "novel-test", size=2, condition="any", episode_count=len(EPISODE_RANGE), seed=0)


def list_available_ids(context, episodes):
    pool = UnlabelledPool.from_context(context, "test", 100)
    masks = pool.build_availability_mask(episodes, EPISODE_RANGE)
    return [pool.clip_ids[mask] for mask in masks.reshape(-1, len(pool.clip_ids))]


def compute_logits(context, episodes, match_count=10, class_indices=slice(None)):
    parameters = MethodParameters(2, "any", SelfTrainingConfig(), 0, episodes)
    learner = self_training.create_learner(context, parameters, {"matches": torch.tensor(match_count)})
    logits = learner.learn_detectors(episodes.support[:, class_indices], EPISODE_RANGE)(context.get_queries("test"))
    return logits.unflatten(0, (len(EPISODE_RANGE), -1))


@pytest.mark.parametrize("protocol", ["disjoint", "paper", "fixed"])
def test_unlabelled_clips_share_no_recording_with_scored_clips(finished_run, context, episodes, protocol):
    episodes, queries = replace(episodes, protocol=protocol), context.get_queries("test").clips
    contents = finished_run.read_table(schemas.CONTENTS)
    unscored_masks = episodes.build_unscored_mask(queries, EPISODE_RANGE).toarray()
    for available_ids, is_unscored in zip(list_available_ids(context, episodes), unscored_masks, strict=True):
        scored_recordings = set(contents.recording[contents.clip_id.isin(queries.ids[~is_unscored])])
        available_recordings = set(contents.recording[contents.clip_id.isin(available_ids)])
        assert available_recordings
        assert not available_recordings & scored_recordings


@pytest.mark.parametrize("condition", ["mono", "poly"])
def test_unlabelled_clips_share_no_source_file_with_scored_clips(finished_run, context, condition):
    """Overlaps are computed from the events, independently of the `contents` table that the pool uses."""
    episodes = draw_episodes(context, "novel-test", size=2, condition=condition, episode_count=3, seed=0)
    assert episodes.protocol == "disjoint"
    pairs = finished_run.read_table(schemas.CLIPS).merge(finished_run.read_table(schemas.EVENTS), on="soundscape_id")
    ends = pairs.onset + pairs.source_seconds * pairs.stretch
    pairs = pairs[(pairs.onset < pairs.start + pairs.seconds) & (ends > pairs.start)]
    queries = context.get_queries("test").clips
    unscored_masks = episodes.build_unscored_mask(queries, EPISODE_RANGE).toarray()
    for available_ids, is_unscored in zip(list_available_ids(context, episodes), unscored_masks, strict=True):
        available_sources = set(pairs.source_id[pairs.clip_id.isin(available_ids)])
        assert available_sources
        assert available_sources.isdisjoint(pairs.source_id[pairs.clip_id.isin(queries.ids[~is_unscored])])


def test_unlabelled_clips_are_mostly_of_other_classes(finished_run, context, episodes):
    contents = finished_run.read_table(schemas.CONTENTS)
    for available_ids, label in zip(list_available_ids(context, episodes), episodes.classes * 3, strict=True):
        assert 0 < np.isin(available_ids, contents.clip_id[contents.label == label]).mean() < 0.5


def test_logits_are_independent_of_novel_labels(context, episodes, tmp_path):
    plan = shutil.copytree(context.plans["novel-test"], tmp_path / "plan")
    contents = schemas.CONTENTS.read_rows(plan)
    schemas.CONTENTS.write_rows(contents.assign(label=np.random.default_rng(0).permutation(contents.label)), plan)
    shuffled_context = replace(context, plans={**context.plans, "novel-test": plan})
    assert compute_logits(shuffled_context, episodes).equal(compute_logits(context, episodes))


def test_logits_are_independent_of_other_scored_clips(context, episodes, monkeypatch):
    queries = context.get_queries("test").clips
    is_unscored = episodes.build_unscored_mask(queries, range(1)).toarray()[0]
    expected, take_rows = compute_logits(context, episodes)[0, 0], context.vectors.take_rows
    is_replaced = ~is_unscored & (np.arange(len(queries)) % 2 == 0)

    def take_replaced_rows(clip_ids):
        # Copies of a support clip would be the best matches, if they were available.
        return take_rows(np.where(np.isin(clip_ids, queries.ids[is_replaced]), episodes.support[0, 0, 0], clip_ids))

    monkeypatch.setattr(context.vectors, "take_rows", take_replaced_rows)
    fresh_context = MethodContext(context.model, context.spec, context.vectors, context.plans, context.classes)
    torch.testing.assert_close(compute_logits(fresh_context, episodes)[0, 0, ~is_replaced], expected[~is_replaced])


def test_matches_change_logits(context, episodes):
    assert not torch.allclose(compute_logits(context, episodes), compute_logits(context, episodes, match_count=0))


def test_more_matches_than_clips_give_finite_logits(context, episodes):
    assert compute_logits(context, episodes, match_count=1_000).isfinite().all()


def test_class_subset_gets_its_own_unlabelled_clips(context, episodes):
    actual = compute_logits(context, episodes, class_indices=[1])
    torch.testing.assert_close(actual, compute_logits(context, episodes)[:, [1]], atol=1e-3, rtol=0)


def test_only_self_training_is_displayed_as_using_unlabelled_audio():
    assert [name for name in METHODS if "unlabelled" in format_method_name(name)] == ["self-training"]
