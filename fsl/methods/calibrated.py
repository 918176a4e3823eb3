"""Prototypes in a whitened space, with scores calibrated on the base training clips and on the support.

The head is not used: it is trained to separate the base classes, and discards information that novel classes need.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsl.config.methods import CalibratedConfig
from fsl.errors import ShotcallerError
from fsl.methods.base import Detectors, State, build_cosine_detectors
from fsl.methods.context import ClipIds, MethodContext, Queries, memoize_weakly
from fsl.methods.parameters import MethodParameters
from fsl.methods.whitening import WHITENING_SETTINGS, compute_group_means, fit_whitening
from fsl.nn.onednn_linear import apply_linear
from fsl.training.base import select_spaced_rows

REGISTRATION = {"calibrated": {"version": 6, "section": "calibrated", "preserves_base": True, "selects_input": True}}
# The number of base training clips on which a detector's scores are centered.
COHORT_CLIP_COUNT = 2_000
MIN_DEVIATION = 1e-3
# A clip's penalty includes its mean cosine with the nearest few of this many base training clips.
NEIGHBOR_COUNT, REFERENCE_CLIP_COUNT = 3, 8_000
CENTERING_CLIP_COUNT = 500
# This bounds the memory of the cosines with the reference clips.
POINTS_PER_BATCH = 512


@dataclass(frozen=True, eq=False)
class WhitenedSpace:
    """What is fitted on the base training clips.

    Attributes:
        transform: Maps embeddings to unit-length points.
        base_prototypes: Shape (base classes, dimensions).
        references: The points of a sample of the clips, shape (clips, dimensions).
        cohort: A sample of `references`.
        deviation: The standard deviation of the cosines of `cohort` and `base_prototypes`, which is a logit's unit.
    """

    transform: Callable[[Tensor], Tensor]
    base_prototypes: Tensor
    references: Tensor
    cohort: Tensor
    deviation: float


@dataclass(frozen=True)
class ProjectedClips:
    """Points of shape (clips, dimensions), and what is subtracted from every detector's score of each."""

    points: Tensor
    penalties: Tensor

    def compute_scores(self, weights: Tensor) -> Tensor:
        """Map `weights` (detectors, dimensions) to penalized cosines of shape (detectors, clips)."""
        return apply_linear(weights, self.points).sub_(self.penalties)


def get_whitened_space(context: MethodContext, options: CalibratedConfig) -> WhitenedSpace:
    """Fit the space on the single-label base training clips of `context`. The result is cached."""
    key = [getattr(options, name) for name in ("input", "whitening_clips", *WHITENING_SETTINGS)]
    return context.scope.get_result("whitened space", key, partial(_fit_space, context, options))


@torch.no_grad()
def _fit_space(context: MethodContext, options: CalibratedConfig) -> WhitenedSpace:
    clips, labels = context.training, context.training.labels.query("polyphony == 1")
    if labels.empty:
        raise ShotcallerError("calibrated needs base training clips that have a single label, and there are 0.")
    labels = labels.iloc[select_spaced_rows(len(labels), options.whitening_clips)]
    head = context.model.head if options.input == "features" else torch.nn.Identity()
    vectors = context.transform_embeddings(head, labels.clip_id.to_numpy())
    whitening = fit_whitening(vectors, labels, options)

    def transform(embeddings: Tensor) -> Tensor:
        return whitening(head(embeddings))

    reference_ids = clips.ids[select_spaced_rows(len(clips), REFERENCE_CLIP_COUNT)]
    references = context.transform_embeddings(transform, reference_ids)
    cohort = references[torch.from_numpy(select_spaced_rows(len(references), COHORT_CLIP_COUNT))]
    prototypes = whitening(compute_group_means(vectors, labels.label)[0])
    deviation = float(apply_linear(prototypes, cohort).std(correction=0))
    return WhitenedSpace(transform, prototypes, references, cohort, max(deviation, MIN_DEVIATION))


@dataclass(frozen=True)
class Projector:
    """Maps clips into `space`, and penalizes those that resemble base audio. The other fields are the settings."""

    space: WhitenedSpace
    base_penalty: float
    neighbor_penalty: float
    temperature_scale: float

    def project_clips(self, context: MethodContext, clip_ids: ClipIds) -> ProjectedClips:
        """Return the points of `clip_ids`, with penalties whose mean over the base validation clips is 0."""
        # Training clips can't center the penalties, since each is its own nearest neighbor.
        validation_ids = context.read_base_validation_clips().ids
        validation_ids = validation_ids[select_spaced_rows(len(validation_ids), CENTERING_CLIP_COUNT)]
        points = context.transform_embeddings(self.space.transform, np.concatenate([clip_ids, validation_ids]))
        penalties = torch.cat([self._compute_penalties(batch) for batch in points.split(POINTS_PER_BATCH)])
        count = len(clip_ids)
        return ProjectedClips(points[:count], penalties[:count] - penalties[count:].mean())

    def _compute_penalties(self, points: Tensor) -> Tensor:
        space, temperature = self.space, self.temperature_scale * self.space.deviation
        soft_maxima = temperature * (apply_linear(points, space.base_prototypes) / temperature).logsumexp(dim=1)
        nearest = apply_linear(points, space.references).topk(min(NEIGHBOR_COUNT, len(space.references))).values
        return self.base_penalty * soft_maxima + self.neighbor_penalty * nearest.mean(dim=1)


@memoize_weakly
def _project_queries(queries: Queries, projector: Projector) -> ProjectedClips:
    return projector.project_clips(queries.context, queries.clips.ids)


@dataclass(frozen=True)
class CalibratedLearner[Options: CalibratedConfig]:
    context: MethodContext
    options: Options

    @property
    def space(self) -> WhitenedSpace:
        return get_whitened_space(self.context, self.options)

    @property
    def projector(self) -> Projector:
        options = self.options
        return Projector(self.space, options.base_penalty, options.neighbor_penalty, options.temperature_scale)

    def build_base_detectors(self) -> Detectors:
        return build_cosine_detectors(self.context.model.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        support = self.project_support(support_ids)
        return self.build_detectors(normalize(support.mean(dim=1), dim=-1), support)

    def project_support(self, support_ids: ClipIds) -> Tensor:
        """Return the points of `support_ids` (episodes, classes, size), of shape (detectors, size, dimensions)."""
        points = self.context.transform_support(
            self.space.transform, lambda queries: _project_queries(queries, self.projector).points, support_ids
        )
        return points.flatten(0, 1)

    def build_detectors(self, weights: Tensor, support: Tensor) -> Detectors:
        """Return detectors for unit-length `weights` (detectors, dimensions), learned from the points `support`.

        A logit is 0 where a score exceeds the cohort's mean by `support_fraction` of the support's mean cosine. So a
        class whose examples vary widely gets a lower threshold.
        """
        space = self.space
        weights = self._discount_cohort_directions(weights)
        support_cosines = (support.mean(dim=1) * weights).sum(dim=1, keepdim=True)
        cohort_means = weights @ space.cohort.mean(dim=0)[:, None]
        offsets = cohort_means + self.options.support_fraction * support_cosines

        def compute_logits(queries: Queries) -> Tensor:
            return _project_queries(queries, self.projector).compute_scores(weights).sub_(offsets).div_(space.deviation)

        return compute_logits

    def _discount_cohort_directions(self, weights: Tensor) -> Tensor:
        """Apply linear discriminant analysis against the cohort, which includes clips of no class."""
        cohort = self.space.cohort
        moments = apply_linear(cohort.T, cohort.T) / len(cohort)
        # Unit-length points have a mean eigenvalue of 1 / dimensions.
        moments.diagonal().add_(self.options.cohort_shrinkage / len(moments))
        return normalize(torch.cholesky_solve(weights.T, torch.linalg.cholesky(moments)).T, dim=-1)


def create_learner(
    context: MethodContext, parameters: MethodParameters[CalibratedConfig], state: State
) -> CalibratedLearner[CalibratedConfig]:
    return CalibratedLearner(context, parameters.options)
