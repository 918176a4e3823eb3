"""A binary logistic regression for each novel class (Wang et al., WASPAA 2021, section 3.2)."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fsl.config.methods import LogisticConfig
from fsl.core.seeding import create_generator
from fsl.evaluation.support import Episodes
from fsl.methods.base import Detectors, FitResult, State, build_cosine_detectors
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.logistic_solvers import SOLVERS
from fsl.methods.parameters import MethodParameters
from fsl.methods.tuning import select_nearest_count, tune_count
from fsl.nn.onednn_linear import apply_linear

REGISTRATION = {
    "logistic": {"version": 3, "section": "logistic", "fitted": True, "uses_gpu": False, "preserves_base": True},
    "logistic-tuned": {
        "version": 1,
        "section": "logistic",
        "fitted": True,
        "uses_gpu": False,
        "preserves_base": True,
        "overrides": {"input": "tuned", "threshold": "tuned", "normalize": True, "support_negatives": True},
    },
}
# Without validation classes. On ESC-50's, tuning selects 2 to 10 times the support size.
DEFAULT_NEGATIVES_PER_POSITIVE = 5


@dataclass(frozen=True)
class LogisticLearner:
    context: MethodContext
    parameters: MethodParameters[LogisticConfig]
    negative_count: int

    def build_base_detectors(self) -> Detectors:
        return build_cosine_detectors(self.context.model.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        support = self.context.get_support_features(support_ids)
        solutions = [
            self._solve_episode(self._scale_features(positives), episode)
            for episode, positives in zip(episodes, support, strict=True)
        ]
        weights, intercepts = (torch.cat(tensors) for tensors in zip(*solutions, strict=True))

        def compute_logits(queries: Queries) -> Tensor:
            products = apply_linear(weights, queries.features)
            if self.parameters.options.normalize:
                products.mul_(math.sqrt(weights.shape[1]) / queries.feature_norms)
            return products.add_(intercepts[:, None])

        return compute_logits

    def _solve_episode(self, positives: Tensor, episode: int) -> tuple[Tensor, Tensor]:
        options, is_negative = self.parameters.options, None
        # Base training clips contain no novel class, so an episode's classes can share their negatives.
        rng = create_generator(self.parameters.seed, "negatives", episode)
        clip_count = len(self.context.training)
        rows = rng.choice(clip_count, min(self.negative_count, clip_count), replace=False)
        negatives = self._scale_features(self.context.get_training_features(rows))
        if options.support_negatives:
            class_count, size, _ = positives.shape
            is_other_class = ~torch.eye(class_count, dtype=torch.bool).repeat_interleave(size, dim=1)
            is_negative = torch.cat([is_other_class, is_other_class.new_ones(class_count, len(negatives))], dim=1)
            negatives = torch.cat([positives.flatten(0, 1), negatives])
        return SOLVERS[options.solver](positives, negatives, options.alpha, is_negative)

    def _scale_features(self, features: Tensor) -> Tensor:
        """Return `features`, with a root mean square of 1 in each clip if the `normalize` setting is true."""
        if not self.parameters.options.normalize:
            return features
        return normalize(features, dim=-1).mul_(math.sqrt(features.shape[-1]))


def create_learner(
    context: MethodContext, parameters: MethodParameters[LogisticConfig], state: State
) -> LogisticLearner:
    return LogisticLearner(context, parameters, int(state["negatives"]))


def fit_method(context: MethodContext, parameters: MethodParameters[LogisticConfig], validation: Episodes) -> FitResult:
    """Tune the number of negatives on the `validation` episodes."""
    options, create_candidate = parameters.options, partial(LogisticLearner, context, parameters)
    counts = (min(count, len(context.training)) for count in options.negatives)
    return tune_count("negatives", counts, create_candidate, context, validation, options.threshold)


def fit_defaults(context: MethodContext, parameters: MethodParameters[LogisticConfig]) -> FitResult:
    """Select the candidate that is nearest to `DEFAULT_NEGATIVES_PER_POSITIVE` times the support size."""
    default_count = DEFAULT_NEGATIVES_PER_POSITIVE * parameters.size
    return select_nearest_count("negatives", parameters.options.negatives, default_count)
