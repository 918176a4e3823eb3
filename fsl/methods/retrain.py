"""Retraining on the base data with the support added (Wang et al., ICASSP 2021, section 3.2).

On a frozen encoder the last layer is retrained, and a trainable encoder is retrained end to end. Training starts
from the base model, with prototypes as the novel classes' weights. A novel class has no clips for early stopping, so
the number of steps is tuned on the validation classes.
"""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot, pad

from fsl.config.methods import RetrainConfig
from fsl.config.training import OptimizationConfig
from fsl.evaluation.support import Episodes
from fsl.methods.base import Detectors, FitResult, State
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.parameters import MethodParameters
from fsl.methods.tuning import select_nearest_count, tune_count
from fsl.mixing.clipset import BalancedSampler
from fsl.training.base import get_targets
from fsl.training.loop import train_module

REGISTRATION = {"retrain": {"version": 1, "section": "retrain", "fitted": True, "trains_encoder": True}}
# Small enough that the weights and Adam's state fit in the CPU cache.
EPISODES_PER_BATCH = 10
DEFAULT_STEP_COUNT = 30


class _EpisodeClassifiers(nn.Module):
    """A cosine classifier over base and novel classes for each of several episodes."""

    def __init__(self, context: MethodContext, support_ids: ClipIds) -> None:
        super().__init__()
        base, episode_count = context.model.classifier, len(support_ids)
        prototypes = normalize(normalize(context.compute_features(support_ids), dim=-1).mean(dim=2), dim=-1)
        novel_weights = prototypes * base.weight.norm(dim=1).mean()
        self.weight = nn.Parameter(torch.cat([base.weight.expand(episode_count, -1, -1), novel_weights], dim=1))
        self.scale = nn.Parameter(base.scale.expand(episode_count, 1, 1).clone())
        self.bias = nn.Parameter(base.bias.expand(episode_count, 1, 1).clone())

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` ([episodes,] clips, features) to logits (episodes, classes, clips)."""
        weight_norms: Tensor = self.weight.norm(dim=2, keepdim=True).clamp(min=1e-12)
        return self.scale * (self.weight @ normalize(features, dim=-1).mT / weight_norms + self.bias)


@dataclass(frozen=True)
class RetrainLearner:
    context: MethodContext
    parameters: MethodParameters[RetrainConfig]
    step_count: int

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        batch_size = 1 if self.context.has_trainable_encoder else EPISODES_PER_BATCH
        batches = [support_ids[start : start + batch_size] for start in range(0, len(support_ids), batch_size)]
        # Training is deferred until scoring, so that only one retrained network is in memory at a time.
        return lambda queries: torch.cat([self._compute_logits(batch, queries) for batch in batches])

    def _compute_logits(self, support_ids: ClipIds, queries: Queries) -> Tensor:
        context, network = self.context, None
        classifiers = _EpisodeClassifiers(context, support_ids)
        if context.has_trainable_encoder:
            network = nn.Sequential(context.create_encoder(trained=True), copy.deepcopy(context.model.head))
        self._train_classifiers(classifiers, network, support_ids)
        features = context.apply_network(network, queries.clips.ids) if network else queries.features
        logits: Tensor = classifiers(features)
        return logits.flatten(0, 1)

    def _train_classifiers(
        self, classifiers: _EpisodeClassifiers, network: nn.Sequential | None, support_ids: ClipIds
    ) -> None:
        context, clips, options = self.context, self.context.training, self.parameters.options
        base_count, episode_count = len(clips.classes), len(support_ids)
        novel_count, support_size = support_ids.shape[1:]
        sampler = BalancedSampler(clips)
        support = context.read_inputs(support_ids) if network else context.compute_features(support_ids)

        def compute_batch_loss(rng: np.random.Generator) -> Tensor:
            # Classes are equally likely, as in base training.
            novel_clip_count = int(rng.binomial(options.batch_size, novel_count / (base_count + novel_count)))
            base_rows = sampler.draw_rows(rng, options.batch_size - novel_clip_count)
            novel_classes = torch.from_numpy(rng.integers(novel_count, size=novel_clip_count))
            shot_indices = torch.from_numpy(rng.integers(support_size, size=novel_clip_count))
            novel_inputs = support[:, novel_classes, shot_indices]
            if network:
                features = network(torch.cat([context.read_inputs(clips.ids[base_rows]), novel_inputs[0]]))
            else:
                base_features = context.get_training_features(base_rows).expand(episode_count, -1, -1)
                features = torch.cat([base_features, novel_inputs], dim=1)
            base_targets = pad(get_targets(clips, base_rows, context.device), (0, novel_count))
            novel_targets = one_hot(base_count + novel_classes, base_count + novel_count).to(base_targets)
            logits: Tensor = classifiers(features)
            targets = torch.cat([base_targets, novel_targets]).T.expand_as(logits)
            # The sum over episodes gives each the gradient that it would have if trained separately.
            return episode_count * binary_cross_entropy_with_logits(logits, targets)

        optimization = OptimizationConfig(
            learning_rate=options.learning_rate, max_steps=self.step_count, validate_every=self.step_count
        )
        with torch.enable_grad():
            modules = nn.ModuleList([classifiers, *(network or ())]).requires_grad_(True)
            train_module(modules, compute_batch_loss, lambda: 0.0, optimization, seed=self.parameters.seed)


def create_learner(context: MethodContext, parameters: MethodParameters[RetrainConfig], state: State) -> RetrainLearner:
    return RetrainLearner(context, parameters, int(state["steps"]))


def fit_method(context: MethodContext, parameters: MethodParameters[RetrainConfig], validation: Episodes) -> FitResult:
    """Tune the number of training steps on the `validation` episodes."""
    options, create_candidate = parameters.options, partial(RetrainLearner, context, parameters)
    return tune_count("steps", options.steps, create_candidate, context, validation, options.threshold)


def fit_defaults(context: MethodContext, parameters: MethodParameters[RetrainConfig]) -> FitResult:
    """Select the candidate that is nearest to `DEFAULT_STEP_COUNT`."""
    return select_nearest_count("steps", parameters.options.steps, DEFAULT_STEP_COUNT)
