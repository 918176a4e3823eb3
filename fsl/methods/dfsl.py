"""Dynamic few-shot learning (Gidaris and Komodakis, 2018), multi-label as in Wang et al. (ICASSP 2021)."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from fsl.config.methods import DfslConfig
from fsl.core.seeding import compute_stable_id, create_generator
from fsl.evaluation.support import Episodes, check_pool_size
from fsl.methods.base import Detectors, FitResult, Learner, State, build_cosine_detectors, compute_class_margins
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.parameters import MethodParameters
from fsl.mixing.clipset import BalancedSampler
from fsl.nn.onednn_linear import apply_linear
from fsl.training.base import get_loss_function, get_targets
from fsl.training.loop import train_module
from fsl.training.model import INITIAL_SCALE, CosineClassifier

REGISTRATION = {
    "dfsl": {"version": 1, "section": "dfsl", "fitted": True, "episodic": True},
    "dfsl-tuned": {
        "version": 1,
        "section": "dfsl",
        "fitted": True,
        "episodic": True,
        "overrides": {"input": "tuned", "threshold": "tuned"},
    },
    "dfsl-half": {"version": 1, "section": "dfsl", "fitted": True, "episodic": True, "variant": "half"},
    "dfsl-softmax": {"version": 1, "section": "dfsl", "fitted": True, "episodic": True, "variant": "softmax"},
}
# Without validation classes. The validation loss on ESC-50's is lowest after 400 to 800 steps.
DEFAULT_STEP_COUNT = 500


class WeightGenerator(nn.Module):
    """Generates a class weight from support features, with attention over a trainable copy of the base weights.

    The paper's attention is `cosine(Q z, k)`. Its numerator is `z . (Q^T k)`, which the keys can learn alone, so
    `query_matrix=False` omits Q: 96% of the parameters at 2,048 features and 30 base classes.
    """

    def __init__(
        self, classifier: CosineClassifier, rng: torch.Generator | None = None, *, query_matrix: bool = True
    ) -> None:
        super().__init__()
        self.classifier = copy.deepcopy(classifier).requires_grad_(True)
        class_count, feature_count = classifier.weight.shape
        self.phi_average = nn.Parameter(torch.ones(feature_count))
        self.phi_attention = nn.Parameter(torch.ones(feature_count))
        self.query: nn.Parameter | None = None
        if query_matrix:
            query_noise = 1e-3 * torch.randn(feature_count, feature_count, generator=rng)
            self.query = nn.Parameter(torch.eye(feature_count) + query_noise)
        self.keys = nn.Parameter(torch.randn(class_count, feature_count, generator=rng) * (2 / feature_count) ** 0.5)
        self.gamma = nn.Parameter(torch.tensor(INITIAL_SCALE))

    def forward(self, support: Tensor, base_indices: Tensor | slice = slice(None)) -> Tensor:
        """Map `support` (..., size, features) to weights (..., features), attending to the classes `base_indices`."""
        return self.generate_weights(normalize(support, dim=-1), base_indices)

    def generate_weights(self, support: Tensor, base_indices: Tensor | slice = slice(None)) -> Tensor:
        """As `forward`, for `support` of unit length."""
        attention_queries = support if self.query is None else normalize(apply_linear(support, self.query), dim=-1)
        # Normalizing and selecting the products is cheaper than doing so to the keys and the weights.
        cosines = _compute_cosines(attention_queries, self.keys)[..., base_indices]
        attention = (self.gamma * cosines).softmax(dim=-1).mean(dim=-2)
        base_weights = self.classifier.weight[base_indices]
        attended_weights = (attention / base_weights.norm(dim=1)) @ base_weights
        weights: Tensor = self.phi_average * support.mean(dim=-2) + self.phi_attention * attended_weights
        return weights

    def compute_logits(self, queries: Tensor, novel_weights: Tensor) -> Tensor:
        """Map unit-length `queries` (queries, features) to logits (queries, base classes + novel classes)."""
        classifier = self.classifier
        cosines = _compute_cosines(queries, torch.cat([classifier.weight, novel_weights]))
        return classifier.scale * (cosines + classifier.bias)


def _compute_cosines(unit_vectors: Tensor, weights: Tensor) -> Tensor:
    norms: Tensor = weights.norm(dim=1)
    return apply_linear(unit_vectors, weights) / norms.clamp(min=1e-12)


@dataclass(frozen=True)
class DfslLearner:
    context: MethodContext
    generator: WeightGenerator

    def build_base_detectors(self) -> Detectors:
        return build_cosine_detectors(self.generator.classifier)

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        novel_weights = self.generator(self.context.get_support_features(support_ids))
        return build_cosine_detectors(self.generator.classifier, novel_weights)


@dataclass(frozen=True)
class SingleLabelDfslLearner:
    """The softmax variant, whose base scores depend on each episode's novel weights."""

    context: MethodContext
    generator: WeightGenerator

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        classifier = self.generator.classifier
        base_weights = classifier.weight.expand(len(support_ids), -1, -1)
        weights = torch.cat([base_weights, self.generator(self.context.get_support_features(support_ids))], dim=1)
        detectors = build_cosine_detectors(classifier, weights)

        def compute_margins(queries: Queries) -> Tensor:
            return compute_class_margins(detectors(queries).unflatten(0, weights.shape[:2])).flatten(0, 1)

        return compute_margins


def create_learner(context: MethodContext, parameters: MethodParameters[DfslConfig], state: State) -> Learner:
    generator = WeightGenerator(context.model.classifier, torch.Generator(), query_matrix="query" in state)
    generator.load_state_dict(state)
    generator.to(context.device).requires_grad_(False)
    return SingleLabelDfslLearner(context, generator) if context.single_label else DfslLearner(context, generator)


def fit_method(context: MethodContext, parameters: MethodParameters[DfslConfig], validation: Episodes) -> FitResult:
    """Train the weight generator, with base classes as each episode's pseudo-novel classes."""
    return fit_generator(context, context, parameters, validation)


def fit_defaults(context: MethodContext, parameters: MethodParameters[DfslConfig]) -> FitResult:
    """Train the weight generator for `DEFAULT_STEP_COUNT` steps."""
    return fit_generator(context, context, parameters, None)


def fit_generator(
    context: MethodContext,
    training_context: MethodContext,
    parameters: MethodParameters[DfslConfig],
    validation: Episodes | None,
) -> FitResult:
    """Train the weight generator on episodes with the support size and condition in `parameters`.

    Args:
        context: The base model and the validation queries.
        training_context: The training clips. Its held-out classes, if it has any, are each episode's novel classes.
        parameters: The cell and the optimization settings.
        validation: The episodes whose loss stops training. If it is None, there are `DEFAULT_STEP_COUNT` steps.
    """
    initialization_rng = torch.Generator().manual_seed(compute_stable_id(parameters.seed, "dfsl"))
    clips, options, base_count = training_context.training, parameters.options, len(context.classes["base"])
    pools = clips.get_training_pools(parameters.condition, parameters.size)
    generator = WeightGenerator(context.model.classifier, initialization_rng, query_matrix=options.query_matrix)
    generator.to(context.device)
    all_targets = torch.from_numpy(clips.targets.toarray()).to(context.device)
    sampler = BalancedSampler(clips)
    candidate_classes = np.arange(base_count if len(pools) > base_count else 0, len(pools))
    novel_count = min(options.pseudo_novel_classes, len(pools) // 2)
    for index in candidate_classes:
        label = clips.classes[index]
        check_pool_size(
            len(pools[index]), parameters.size, label=label, split="base-train", condition=parameters.condition
        )

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        novel_classes = rng.permutation(candidate_classes)[:novel_count]
        base_classes = np.delete(np.arange(base_count), novel_classes[novel_classes < base_count])
        support_rows = np.stack([rng.choice(pools[index], parameters.size, replace=False) for index in novel_classes])
        rows = np.concatenate(
            [sampler.draw_rows(rng, options.queries, classes) for classes in (novel_classes, base_classes)]
        )
        support = training_context.get_training_features(support_rows, unit_length=True)
        novel_weights = generator.generate_weights(support, torch.from_numpy(base_classes))
        logits = generator.compute_logits(training_context.get_training_features(rows, unit_length=True), novel_weights)
        # A clip keeps both its base and its pseudo-novel labels. Dropping either would create false negatives.
        targets = all_targets[rows][:, np.concatenate([novel_classes, base_classes])].float()
        columns = np.concatenate([base_count + np.arange(len(novel_classes)), base_classes])
        return get_loss_function(context.single_label)(logits[:, columns], targets)

    if validation is None:
        step_count = min(DEFAULT_STEP_COUNT, options.max_steps)
        options = options.model_copy(update={"max_steps": step_count, "validate_every": step_count})
        train_module(generator, compute_batch_loss, lambda: 0.0, options, seed=parameters.seed)
        return FitResult(generator.state_dict())
    validation_loss = ValidationLoss(context, validation, options.validation_queries, parameters.seed)
    curve = train_module(
        generator, compute_batch_loss, lambda: validation_loss(generator), options, seed=parameters.seed
    )
    return FitResult(generator.state_dict(), curve=curve)


class ValidationLoss:
    """The training loss, with the validation classes instead of pseudo-novel classes.

    It is computed on `query_count` base-class clips and as many novel-class clips.
    """

    def __init__(self, context: MethodContext, episodes: Episodes, query_count: int, seed: int) -> None:
        clips, base_count = context.get_queries("val").clips, len(context.classes["base"])
        sampler, rng = BalancedSampler(clips), create_generator(seed, "dfsl validation")
        class_groups = np.split(np.arange(len(clips.classes)), [base_count])
        rows = np.concatenate([sampler.draw_rows(rng, query_count, classes) for classes in class_groups])
        self._support = normalize(context.get_support_features(episodes.support), dim=-1)
        self._queries = context.get_queries("val").features[rows] / context.get_queries("val").feature_norms[rows, None]
        self._single_label = context.single_label
        self._targets = get_targets(clips, rows, context.device)
        self._base_targets = self._targets[:, :base_count]
        self._novel_targets = self._targets[:, base_count:].tile(len(episodes))
        unscored = episodes.build_unscored_mask(clips, range(len(episodes)))[:, rows].toarray()
        self._is_scored = torch.from_numpy(~unscored.T).to(context.device)
        self._novel_fraction = len(episodes.classes) / len(clips.classes)

    def __call__(self, generator: WeightGenerator) -> float:
        logits = generator.compute_logits(self._queries, generator.generate_weights(self._support).flatten(0, 1))
        base_logits, novel_logits = logits.tensor_split([self._base_targets.shape[1]], dim=1)
        if self._single_label:
            losses = [
                cross_entropy(torch.cat([base_logits, episode_logits], dim=1), self._targets)
                for episode_logits in novel_logits.chunk(len(self._support), dim=1)
            ]
            return float(torch.stack(losses).mean())
        base_loss = binary_cross_entropy_with_logits(base_logits, self._base_targets)
        novel_loss = binary_cross_entropy_with_logits(
            novel_logits[self._is_scored], self._novel_targets[self._is_scored]
        )
        return float(base_loss.lerp(novel_loss, self._novel_fraction))
