"""The data and models available to a tensor-protocol method: clips, labels, embeddings, features and inputs."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from fsl.encoders.spec import EncoderSpec, build_encoder
from fsl.mixing.clipset import ClipSet
from fsl.store.sharded_array import ShardedArray
from fsl.training.model import BaseClassifier

# The number of input values per forward pass. A spectrogram's activations are many times its size.
EMBEDDING_VALUES_PER_BATCH = 2**22
SPECTROGRAM_VALUES_PER_BATCH = 2**18
MAX_CACHED_FEATURE_BYTES = 600 * 2**20

type ClipIds = NDArray[np.int64]


def memoize_weakly[Owner, Key: Hashable, Value](
    function: Callable[[Owner, Key], Value],
) -> Callable[[Owner, Key], Value]:
    """Cache the latest result of `function(owner, key)` for each owner, without keeping the owner alive."""
    cache: WeakKeyDictionary[Owner, tuple[Key, Value]] = WeakKeyDictionary()

    def get_cached_value(owner: Owner, key: Key) -> Value:
        if owner not in cache or cache[owner][0] != key:
            cache[owner] = key, function(owner, key)
        return cache[owner][1]

    return get_cached_value


class TrainingScope:
    """A cache of results that depend only on one model and its training clips, which validation and test share."""

    def __init__(self) -> None:
        self._results: dict[str, tuple[object, object]] = {}

    def get_result[Value](self, name: str, key: object, compute_value: Callable[[], Value]) -> Value:
        """Return the latest result under `name` if it was computed for `key`, and otherwise that of `compute_value`."""
        if name not in self._results or self._results[name][0] != key:
            self._results[name] = key, compute_value()
        return cast(Value, self._results[name][1])


@dataclass(eq=False)
class MethodContext:
    """One base model, with the embeddings and plans of all splits."""

    model: BaseClassifier
    spec: EncoderSpec
    vectors: ShardedArray
    # The plan directory of each split.
    plans: Mapping[str, Path]
    # `base`, `novel-val`, `novel-test`, and `held-out` for base classes that this model was not trained on.
    # `pseudo-novel` are base classes that act as the validation classes, and are excluded from `training`.
    classes: Mapping[str, Sequence[str]]
    device: str = "cpu"
    single_label: bool = False
    # A trainable encoder's spectrograms, for methods that retrain it.
    spectrograms: ShardedArray | None = None
    scope: TrainingScope = field(default_factory=TrainingScope)
    _cached_queries: dict[str, Queries] = field(default_factory=dict, init=False)

    @property
    def has_trainable_encoder(self) -> bool:
        return self.spec.info.trainable

    @cached_property
    def training(self) -> ClipSet:
        """The base training clips."""
        return self._read_clips(["base-train"], self.classes["base"], self.classes.get("pseudo-novel", ()))

    def read_base_validation_clips(self) -> ClipSet:
        """Return the base validation clips, with the base classes alone."""
        return self._read_clips(["base-val"], self.classes["base"])

    def get_queries(self, stage: str) -> Queries:
        """Return the base and novel clips of `stage` (`val` or `test`), with base classes first."""
        if stage not in self._cached_queries:
            classes = [*self.classes["base"], *self.classes[f"novel-{stage}"]]
            clips = self._read_clips([f"base-{stage}", f"novel-{stage}"], classes)
            # Only one stage is cached, since its features can take gigabytes.
            self._cached_queries = {stage: Queries(self, clips)}
        return self._cached_queries[stage]

    def _read_clips(self, splits: Sequence[str], classes: Sequence[str], excluded: Sequence[str] = ()) -> ClipSet:
        # A run without validation classes has no `novel-val` split.
        plans = [self.plans[split] for split in splits if split in self.plans]
        return ClipSet.from_plans(plans, classes, excluded_classes=[*self.classes.get("held-out", ()), *excluded])

    def include_held_out_classes(self) -> Self:
        """Return a context whose `training` also has the held-out classes, after the base classes."""
        classes = {"base": [*self.classes["base"], *self.classes["held-out"]]}
        return replace(self, classes=classes, scope=TrainingScope())

    def read_embeddings(self, clip_ids: ClipIds) -> Tensor:
        """Return the encoder's output, of shape (*clip_ids.shape, dimensions)."""
        return torch.from_numpy(self.vectors.take_rows(clip_ids)).to(self.device)

    def compute_features(self, clip_ids: ClipIds) -> Tensor:
        """Return the head's output, of shape (*clip_ids.shape, features)."""
        return self.transform_embeddings(self.model.head, clip_ids)

    def get_support_features(self, clip_ids: ClipIds) -> Tensor:
        """As `compute_features`, for clips that recur in many episodes."""
        return self.transform_support(self.model.head, lambda queries: queries.features, clip_ids)

    def transform_support(
        self, function: Callable[[Tensor], Tensor], get_query_outputs: Callable[[Queries], Tensor], clip_ids: ClipIds
    ) -> Tensor:
        """As `transform_embeddings`, for clips that recur in many episodes.

        If all are among the cached queries, their rows are taken from `get_query_outputs`, which must cache the result
        of `function` for those.
        """
        distinct_ids, indices = np.unique(clip_ids.ravel(), return_inverse=True)
        queries = next(iter(self._cached_queries.values()), None)
        if queries and np.isin(distinct_ids, queries.clips.ids).all():
            outputs, indices = get_query_outputs(queries), queries.clips.find_rows(distinct_ids)[indices]
        else:
            outputs = self.transform_embeddings(function, distinct_ids)
        return outputs.index_select(0, torch.from_numpy(indices).to(self.device)).view(*clip_ids.shape, -1)

    def transform_embeddings(self, function: Callable[[Tensor], Tensor], clip_ids: ClipIds) -> Tensor:
        """Apply `function` to batches of embeddings. The result has shape (*clip_ids.shape, outputs)."""
        return self._apply_in_batches(function, self.vectors, clip_ids)

    def get_training_features(self, rows: NDArray[np.int64], *, unit_length: bool = False) -> Tensor:
        """Return the features of `rows` of `training`, of shape (*rows.shape, features), L2-normalized if requested."""
        features = self.scope.get_result("training features", None, self._compute_training_features)
        if features is None:
            selected = self.compute_features(self.training.ids[rows])
        else:
            selected = features.index_select(0, torch.from_numpy(rows.ravel()).to(self.device)).view(*rows.shape, -1)
        return normalize(selected, dim=-1, out=selected) if unit_length else selected

    def _compute_training_features(self) -> Tensor | None:
        byte_count = len(self.training) * self.model.classifier.weight[0].nbytes
        return self.compute_features(self.training.ids) if byte_count <= MAX_CACHED_FEATURE_BYTES else None

    def read_inputs(self, clip_ids: ClipIds) -> Tensor:
        """Return the first trainable layer's input: spectrograms, or a frozen encoder's embeddings."""
        return torch.from_numpy((self.spectrograms or self.vectors).take_rows(clip_ids)).to(self.device)

    def apply_network(self, network: Callable[[Tensor], Tensor], clip_ids: ClipIds) -> Tensor:
        """Apply `network` to batches of `read_inputs`. The result has shape (*clip_ids.shape, outputs)."""
        return self._apply_in_batches(network, self.spectrograms or self.vectors, clip_ids)

    def create_encoder(self, *, trained: bool) -> nn.Module:
        """Return a new trainable encoder, with the weights from base training if `trained`."""
        spec = self.spec if trained else replace(self.spec, trained=None)
        return cast(nn.Module, build_encoder(spec)).to(self.device)

    def create_head(self) -> nn.Module:
        """Return a copy of the base model's head, with reinitialized parameters."""
        head = copy.deepcopy(self.model.head).requires_grad_(True)
        for layer in head:
            if isinstance(layer, nn.BatchNorm1d | nn.Linear):
                layer.reset_parameters()
        return head

    @torch.no_grad()
    def _apply_in_batches(self, network: Callable[[Tensor], Tensor], inputs: ShardedArray, clip_ids: ClipIds) -> Tensor:
        values_per_batch = EMBEDDING_VALUES_PER_BATCH if inputs is self.vectors else SPECTROGRAM_VALUES_PER_BATCH
        batch_size = max(1, values_per_batch // math.prod(inputs.shape))
        flat_ids = clip_ids.ravel()
        outputs: Tensor | None = None
        for start in range(0, len(flat_ids), batch_size):
            batch = network(torch.from_numpy(inputs.take_rows(flat_ids[start : start + batch_size])).to(self.device))
            if outputs is None:
                outputs = batch.new_empty(len(flat_ids), batch.shape[1])
            outputs[start : start + batch_size] = batch
        if outputs is None:
            return torch.empty(*clip_ids.shape, self.model.classifier.weight.shape[1], device=self.device)
        return outputs.view(*clip_ids.shape, -1)


@dataclass(frozen=True, eq=False)
class Queries:
    """The clips to score, with lazily computed features."""

    context: MethodContext
    clips: ClipSet

    @cached_property
    def features(self) -> Tensor:
        """Shape (queries, features)."""
        return self.context.compute_features(self.clips.ids)

    @cached_property
    def feature_norms(self) -> Tensor:
        """Shape (queries,): L2 norms, clamped above zero."""
        norms: Tensor = self.features.norm(dim=1)
        return norms.clamp(min=1e-12)
