"""Running a learner through incremental sessions, each of which adds a group of novel classes."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fsl.evaluation.accuracy import AccuracyAccumulator
from fsl.evaluation.counts import Scorer, get_base_clip_weight
from fsl.evaluation.sessions import SessionGroups, SessionScores, add_all_classes, select_session_clips
from fsl.evaluation.summary import compute_class_scores
from fsl.evaluation.support import Episodes
from fsl.methods.base import Detectors, Learner, SupportsBaseScoring, SupportsNovelLearning
from fsl.methods.base_only import BaseOnlyLearner
from fsl.methods.context import Queries
from fsl.methods.episode_runner import count_logit_batch, iterate_logit_batches


@dataclass(frozen=True)
class _BaseSessionLearner:
    """Exposes only the base detectors of `learner`."""

    learner: SupportsBaseScoring

    def build_base_detectors(self) -> Detectors:
        return self.learner.build_base_detectors()


def evaluate_sessions(
    learner: Learner, queries: Queries, episodes: Episodes, groups: SessionGroups
) -> list[SessionScores]:
    """Return the scores of `learner` in session 0, and after each of `groups` is added.

    In each session it learns again, from the support sets in `episodes` of the classes added so far, and so has no
    access to a later class. A learner whose base scores depend on the support starts from the base classifier.
    """
    sessions = []
    for session in range(len(groups) + 1):
        later_classes = {label for group in groups[session:] for label in group}
        session_learner = learner
        if session == 0:
            session_learner = _BaseSessionLearner(
                learner if isinstance(learner, SupportsBaseScoring) else BaseOnlyLearner(queries.context)
            )
        scores = _evaluate_session(session_learner, queries, episodes, later_classes)
        sessions.append(add_all_classes(scores) if isinstance(learner, SupportsNovelLearning) else scores)
    return sessions


def _evaluate_session(
    learner: Learner, all_queries: Queries, all_episodes: Episodes, later_classes: Collection[str]
) -> SessionScores:
    queries = all_queries
    if later_classes:
        queries = replace(all_queries, clips=select_session_clips(all_queries.clips, later_classes))
    episodes = _remove_classes(all_episodes, later_classes)
    scorer, counts = Scorer(queries.clips, get_base_clip_weight(episodes.protocol)), []
    accuracy = AccuracyAccumulator(queries.clips, len(queries.clips.classes) - len(episodes.classes))
    is_constant = not isinstance(learner, SupportsNovelLearning)
    for batch in iterate_logit_batches(learner, queries, episodes, include_base=True):
        counts.append(count_logit_batch(scorer, batch, episodes.protocol))
        if batch.class_group == "base":
            base_logits = batch.logits
        else:
            accuracy.add_episodes(base_logits, batch.logits, batch.unscored)
    if is_constant:
        accuracy.add_episodes(base_logits, None, None)
    return compute_class_scores(pd.concat(counts, ignore_index=True)) | accuracy.build_class_scores(
        is_constant=is_constant
    )


def _remove_classes(episodes: Episodes, labels: Collection[str]) -> Episodes:
    indices = np.flatnonzero([label not in labels for label in episodes.classes])
    return replace(
        episodes,
        classes=tuple(episodes.classes[index] for index in indices),
        support=episodes.support[:, indices],
        recording_counts=episodes.recording_counts[:, indices],
        is_excluded=None if episodes.is_excluded is None else episodes.is_excluded[:, indices],
        halves=episodes.halves[~episodes.halves.label.isin(labels)],
    )
