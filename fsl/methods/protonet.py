"""A prototypical network (Snell et al., 2017), multi-label as in Wang et al. (ICASSP 2021, section 3.2).

It is trained from scratch on few-shot tasks: the head alone on a frozen encoder, and end to end on a trainable one.
`protonet.encoder` replaces the run's encoder with a trainable one, for this method alone.
A logit is a learned bias minus the scaled squared distance to the prototype. The paper's network has no bias, so its
probabilities never reach 0.5.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from fsl.config.methods import ProtonetConfig
from fsl.core.seeding import compute_stable_id, create_generator
from fsl.errors import ShotcallerError
from fsl.evaluation.support import Episodes
from fsl.methods.base import Detectors, FitResult, State
from fsl.methods.context import ClipIds, MethodContext, Queries
from fsl.methods.parameters import MethodParameters
from fsl.mixing.clipset import ClipSet
from fsl.nn.onednn_linear import apply_linear
from fsl.nn.torch_state import seed_global_rng
from fsl.training.base import get_targets
from fsl.training.loop import train_module
from fsl.training.model import INITIAL_SCALE

REGISTRATION = {
    "protonet": {"version": 1, "section": "protonet", "fitted": True, "per_cell": False, "trains_encoder": True}
}
INITIAL_BIAS = 0.3
CLIPS_PER_BATCH = 8_192


class PrototypicalNetwork(nn.Module):
    def __init__(self, context: MethodContext, options: ProtonetConfig) -> None:
        super().__init__()
        encoder_layers = [context.create_encoder(trained=False)] if context.has_trainable_encoder else []
        # The base model's head fits the run's encoder alone. The others that can be selected have no head.
        self.embed = nn.Sequential(
            *encoder_layers, context.create_head() if options.encoder == "run" else nn.Identity()
        )
        self.scale = nn.Parameter(torch.tensor(INITIAL_SCALE))
        self.bias = nn.Parameter(torch.tensor(INITIAL_BIAS))

    def forward(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        """Map `prototypes` (classes, features) and `queries` (queries, features) to logits (classes, queries)."""
        squared_norms = prototypes.square().sum(1, keepdim=True) + queries.square().sum(1)
        squared_distances = squared_norms - 2 * apply_linear(prototypes, queries)
        return self.scale * (self.bias - squared_distances / queries.shape[1])


def _build_network(context: MethodContext, parameters: MethodParameters[ProtonetConfig]) -> PrototypicalNetwork:
    with seed_global_rng(compute_stable_id(parameters.seed, "protonet"), context.device):
        return PrototypicalNetwork(context, parameters.options).to(context.device)


@dataclass
class ProtonetLearner:
    context: MethodContext
    network: PrototypicalNetwork
    _cached_query_features: tuple[Queries, Tensor] | None = None

    def build_base_detectors(self) -> Detectors:
        """Use the mean of all of a base class's training clips as its prototype."""
        clips, batch_sums = self.context.training, []
        for start in range(0, len(clips), CLIPS_PER_BATCH):
            rows = np.arange(start, min(start + CLIPS_PER_BATCH, len(clips)))
            batch_sums.append(get_targets(clips, rows, self.context.device).T @ self._compute_features(clips.ids[rows]))
        class_sums = torch.stack(batch_sums).sum(dim=0)
        clip_counts = torch.from_numpy(clips.targets.sum(axis=0)).clamp(min=1).to(class_sums)
        return self._build_detectors(class_sums / clip_counts[:, None])

    def learn_detectors(self, support_ids: ClipIds, episodes: range) -> Detectors:
        return self._build_detectors(self._compute_features(support_ids).mean(dim=2).flatten(0, 1))

    def _compute_features(self, clip_ids: ClipIds) -> Tensor:
        return self.context.apply_network(self.network.embed, clip_ids)

    def _build_detectors(self, prototypes: Tensor) -> Detectors:
        def compute_logits(queries: Queries) -> Tensor:
            if self._cached_query_features is None or self._cached_query_features[0] is not queries:
                self._cached_query_features = (queries, self._compute_features(queries.clips.ids))
            logits: Tensor = self.network(prototypes, self._cached_query_features[1])
            return logits

        return compute_logits


def create_learner(
    context: MethodContext, parameters: MethodParameters[ProtonetConfig], state: State
) -> ProtonetLearner:
    network = _build_network(context, parameters)
    network.load_state_dict(state)
    return ProtonetLearner(context, network.eval())


class _TaskSampler:
    """Draws few-shot tasks from the clips of `class_indices`."""

    def __init__(self, context: MethodContext, clips: ClipSet, class_indices: range, options: ProtonetConfig) -> None:
        self._context, self._clips, self._options = context, clips, options
        pools = clips.get_support_pools()
        self._pools = {index: pools[index].row.to_numpy() for index in class_indices if len(pools[index]) >= 2}
        if not self._pools:
            raise ShotcallerError("protonet needs classes with at least 2 clips, for training and for validation.")

    def compute_task_loss(self, network: PrototypicalNetwork, rng: np.random.Generator) -> Tensor:
        options = self._options
        classes = rng.choice(list(self._pools), min(options.ways, len(self._pools)), replace=False)
        support_rows, query_rows = [], []
        for index in classes:
            pool = self._pools[index]
            rows = rng.choice(pool, min(options.shots + options.queries, len(pool)), replace=False)
            # A class with few clips has fewer shots, so that no clip is repeated.
            shot_count = min(options.shots, len(rows) - 1)
            support_rows.append(rows[:shot_count])
            query_rows.append(rows[shot_count:])
        clip_ids = self._clips.ids[np.concatenate([*support_rows, *query_rows])]
        features = network.embed(self._context.read_inputs(clip_ids))
        *support_features, query_features = features.split([*map(len, support_rows), sum(map(len, query_rows))])
        prototypes = torch.stack([class_features.mean(dim=0) for class_features in support_features])
        targets = get_targets(self._clips, np.concatenate(query_rows), self._context.device)[:, classes]
        return binary_cross_entropy_with_logits(network(prototypes, query_features), targets.T)


def fit_method(context: MethodContext, parameters: MethodParameters[ProtonetConfig], validation: Episodes) -> FitResult:
    """Train on tasks from the base classes, and stop early on tasks from the validation classes."""
    options, network = parameters.options, _build_network(context, parameters)
    base_count, validation_clips = len(context.classes["base"]), context.get_queries("val").clips
    training_tasks = _TaskSampler(context, context.training, range(base_count), options)
    validation_tasks = _TaskSampler(
        context, validation_clips, range(base_count, len(validation_clips.classes)), options
    )

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        return training_tasks.compute_task_loss(network, rng)

    def compute_validation_loss() -> float:
        rng = create_generator(parameters.seed, "protonet validation")
        losses = [float(validation_tasks.compute_task_loss(network, rng)) for _ in range(options.validation_tasks)]
        return float(np.mean(losses))

    curve = train_module(network, compute_batch_loss, compute_validation_loss, options, seed=parameters.seed)
    return FitResult(network.state_dict(), curve=curve)
