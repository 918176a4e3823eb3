from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.synthetic_plans import make_clip_set, make_synthetic_catalog
from fsl.evaluation.summary import SummaryKey
from fsl.evaluation.support import Episodes, draw_support
from fsl.methods.context import Queries
from fsl.methods.session_runner import evaluate_sessions

NOVEL = {"novel-test": (400, make_synthetic_catalog("wxyz"))}
QUERIES = Queries(None, make_clip_set({"base-test": (50, make_synthetic_catalog("ab")), **NOVEL}))
GROUPS = (("x", "z"), ("w", "y"))
NOVEL_RECALL = SummaryKey("novel", "all", None, "recall")


class MemorizingLearner:
    """Detects exactly the clips that share a recording with a support clip, and records its support sets."""

    def __init__(self):
        self.support_sets = []

    def build_base_detectors(self):
        return lambda queries: -torch.ones(2, len(queries.clips))

    def learn_detectors(self, support_ids, episodes):
        self.support_sets.append(support_ids)
        contents = QUERIES.clips.contents

        def detect_clips(queries, clip_ids):
            recordings = contents.recording[contents.clip_id.isin(clip_ids)]
            return np.isin(queries.clips.ids, contents.clip_id[contents.recording.isin(recordings)])

        return lambda queries: (
            torch.tensor(np.array([detect_clips(queries, ids) for ids in np.vstack(support_ids)], np.float32)) - 0.5
        )


def draw_episodes(protocol):
    pool = make_clip_set(NOVEL)
    tables = draw_support(
        pool, split="novel-test", protocol=protocol, conditions=["poly"], size=2, episode_count=3, seed=0
    )
    return replace(Episodes.from_tables(*tables, pool.classes, 2), support_contents=pool.contents)


def test_learner_gets_the_same_support_sets_of_only_the_added_classes():
    learner, episodes = MemorizingLearner(), draw_episodes("paper")
    evaluate_sessions(learner, QUERIES, episodes, GROUPS)
    assert [ids.tolist() for ids in learner.support_sets] == [
        episodes.support[:, [1, 3]].tolist(),
        episodes.support.tolist(),
    ]


@pytest.mark.parametrize(("protocol", "has_leak"), [("disjoint", False), ("paper", True)])
def test_only_paper_protocol_scores_support_recordings_in_early_session(protocol, has_leak):
    sessions = evaluate_sessions(MemorizingLearner(), QUERIES, draw_episodes(protocol), GROUPS)
    assert (np.nanmax(sessions[1][NOVEL_RECALL].scores) > 0) == has_leak


def test_excluded_class_has_no_score_in_early_session():
    episodes = replace(draw_episodes("paper"), is_excluded=np.tile([False, False, False, True], (3, 1)))
    scores = evaluate_sessions(MemorizingLearner(), QUERIES, episodes, GROUPS)[1][NOVEL_RECALL]
    assert dict(zip(scores.labels, np.isnan(scores.scores).all(axis=0), strict=True)) == {"x": False, "z": True}
