"""`calibrated`, with the best matches in unlabelled audio added to the support as pseudo-labelled positives."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsl.config.methods import SelfTrainingConfig
from fsl.evaluation.support import Episodes
from fsl.methods.base import Detectors, FitResult, State
from fsl.methods.calibrated import CalibratedLearner, ProjectedClips, Projector
from fsl.methods.context import ClipIds, MethodContext, memoize_weakly
from fsl.methods.parameters import MethodParameters
from fsl.methods.tuning import tune_count
from fsl.methods.unlabelled import UnlabelledPool

REGISTRATION = {
    "self-training": {
        "version": 4,
        "section": "self_training",
        "fitted": True,
        "preserves_base": True,
        "selects_input": True,
        "uses_unlabelled_audio": True,
    }
}
# A match's confidence falls linearly with its rank, between these fractions of a support clip's.
FIRST_CONFIDENCE, LAST_CONFIDENCE = 0.5, 0.15
# The weight of the detector from the support alone, relative to that of the detector with the matches.
SUPPORT_WEIGHT = 0.3
# Few enough that their positives stay in the CPU cache.
DETECTORS_PER_BATCH = 16


def solve_ridge(points: Tensor, penalties: Tensor) -> Tensor:
    """Return unit-length weights (detectors, dimensions) that give each detector's `points` nearly equal scores.

    Unlike in a mean, near-duplicates share one point's influence.

    Args:
        points: The positives, of shape (detectors, clips, dimensions).
        penalties: The ridge penalty of each clip, of shape ([detectors,] clips). A larger one lowers its influence.
    """
    gram = points @ points.mT + torch.diag_embed(penalties)
    coefficients = torch.cholesky_solve(torch.ones_like(gram[..., :1]), torch.linalg.cholesky(gram))
    return normalize((coefficients.mT @ points)[:, 0], dim=-1)


@memoize_weakly
def _project_pool(context: MethodContext, key: tuple[Projector, str, int]) -> tuple[UnlabelledPool, ProjectedClips]:
    projector, stage, base_clip_limit = key
    pool = UnlabelledPool.from_context(context, stage, base_clip_limit)
    return pool, projector.project_clips(context, pool.clip_ids)


@dataclass(frozen=True)
class SelfTrainingLearner(CalibratedLearner[SelfTrainingConfig]):
    parameters: MethodParameters[SelfTrainingConfig]
    match_count: int

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        support = self.project_support(support_ids)
        support_weights = weights = normalize(support.mean(dim=1), dim=-1)
        if self.match_count:
            unlabelled, is_available = self._select_unlabelled_clips(support_ids, episodes)
            points = unlabelled.points
            for _ in range(self.options.rounds if len(points) else 0):
                scores = unlabelled.compute_scores(weights).masked_fill_(~is_available, -torch.inf)
                batches = zip(support.split(DETECTORS_PER_BATCH), scores.split(DETECTORS_PER_BATCH), strict=True)
                weights = torch.cat([self._learn_with_matches(*batch, points) for batch in batches])
                weights += SUPPORT_WEIGHT * support_weights
                weights = normalize(weights, dim=-1)
        return self.build_detectors(weights, support)

    def _select_unlabelled_clips(self, support_ids: ClipIds, episodes: range) -> tuple[ProjectedClips, Tensor]:
        """Return the clips that any detector may use, and a mask (detectors, clips) of which."""
        all_episodes = self.parameters.require_episodes()
        stage = "test" if all_episodes.classes[0] in self.context.classes.get("novel-test", ()) else "val"
        pool, clips = _project_pool(self.context, (self.projector, stage, self.options.unlabelled_clips))
        mask = pool.build_availability_mask(all_episodes, episodes)
        mask = mask[:, self.parameters.find_class_indices(support_ids, episodes)].reshape(-1, len(clips.points))
        columns = np.flatnonzero(mask.any(axis=0))
        rows = torch.from_numpy(columns)
        selected = ProjectedClips(clips.points[rows], clips.penalties[rows])
        return selected, torch.from_numpy(mask[:, columns]).to(clips.points.device)

    def _learn_with_matches(self, support: Tensor, scores: Tensor, points: Tensor) -> Tensor:
        match_scores, rows = scores.topk(min(self.match_count, len(points)))
        # A detector may have fewer available clips than `match_count`. A zero vector has no influence.
        matches = points[rows].mul_(match_scores.isfinite()[..., None])
        confidences = torch.linspace(FIRST_CONFIDENCE, LAST_CONFIDENCE, self.match_count)[: rows.shape[1]]
        confidences = torch.cat([torch.ones(support.shape[1]), confidences]).to(points.device)
        penalties = self.options.ridge / confidences.square()
        return solve_ridge(torch.cat([support, matches], dim=1), penalties)


def create_learner(
    context: MethodContext, parameters: MethodParameters[SelfTrainingConfig], state: State
) -> SelfTrainingLearner:
    return SelfTrainingLearner(context, parameters.options, parameters, int(state["matches"]))


def fit_method(
    context: MethodContext, parameters: MethodParameters[SelfTrainingConfig], validation: Episodes
) -> FitResult:
    """Tune the number of matches on the `validation` episodes. It is 0 where unlabelled audio does not help."""
    options = parameters.options
    create_candidate = partial(SelfTrainingLearner, context, options, parameters)
    return tune_count("matches", options.matches, create_candidate, context, validation, options.threshold)
