"""Loading a `MethodContext` on a worker, which caches the most recent one."""

import gc
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from fsl.core.splits import TRAINING_SPLITS
from fsl.store.sharded_array import ShardedArray
from tasks.arguments import ArtifactRef, Unkeyed
from tasks.plan import Dataset
from tasks.train import TrainedModel
from tasks.weights import EncoderRef

if TYPE_CHECKING:
    from fsl.methods.context import MethodContext, TrainingScope


@dataclass(frozen=True)
class MethodContextSpec:
    """References to everything that a method can read during fitting, or during evaluation.

    Attributes:
        model: The base classifier.
        encoder: The encoder that produced `embeddings`.
        embeddings: The embedding shards of the splits in `plans`.
        spectrograms: A trainable encoder's input shards. `encoder` and the audio of `embeddings` determine their
            values, and which of them exist depends on the experiment's other methods, so they are not in the key.
        plans: (split, plan) pairs.
        classes: (role, class names) pairs.
        is_single_label: Whether `model` was trained with a softmax.
        device: `cpu` or `cuda`.
    """

    model: ArtifactRef
    encoder: EncoderRef
    embeddings: tuple[ArtifactRef, ...]
    spectrograms: Unkeyed[tuple[ArtifactRef, ...]]
    plans: tuple[tuple[str, ArtifactRef], ...]
    classes: tuple[tuple[str, tuple[str, ...]], ...]
    is_single_label: bool
    device: Unkeyed[str]


def create_context_spec(
    model: TrainedModel, dataset: Dataset, query_part: Literal["val", "test"], device: str
) -> MethodContextSpec:
    """Return the context of `model` on `device`, with the base training data and the `query_part` splits only."""
    all_splits = dict.fromkeys([*TRAINING_SPLITS, f"base-{query_part}", f"novel-{query_part}"])
    splits = [split for split in all_splits if split in dataset.plans]
    roles = ("base", "held-out", f"novel-{query_part}")
    return MethodContextSpec(
        model=model.artifact,
        encoder=model.embeddings.encoder,
        embeddings=model.embeddings.shards.select_splits(splits),
        spectrograms=Unkeyed(model.spectrograms.select_splits(splits)),
        plans=tuple((split, dataset.plans[split]) for split in splits),
        classes=tuple((role, names) for role, names in model.variant.classes.items() if role in roles),
        is_single_label=model.variant.is_single_label,
        device=Unkeyed(device),
    )


def load_method_context(spec: MethodContextSpec) -> MethodContext:
    """Return the context that `spec` refers to, and set torch's backend flags for the job that uses it."""
    from fsl.nn.torch_state import configure_backends

    configure_backends()
    return _load_cached_context(spec)


@lru_cache(maxsize=1)
def _load_cached_context(spec: MethodContextSpec) -> MethodContext:
    from fsl.methods.context import MethodContext
    from fsl.training.model import BaseClassifier

    # The previous context and its queries form a reference cycle, so only the garbage collector frees them.
    _load_cached_context.cache_clear()
    gc.collect()
    spectrogram_directories = [shard.directory for shard in spec.spectrograms.value]
    return MethodContext(
        model=BaseClassifier.from_directory(spec.model.directory, spec.device.value),
        spec=spec.encoder.spec,
        vectors=ShardedArray([shard.directory for shard in spec.embeddings]),
        plans={split: plan.directory for split, plan in spec.plans},
        classes=dict(spec.classes),
        device=spec.device.value,
        single_label=spec.is_single_label,
        spectrograms=ShardedArray(spectrogram_directories) if spectrogram_directories else None,
        scope=_get_training_scope(spec.model, dict(spec.plans)["base-train"], spec.device.value),
    )


@lru_cache(maxsize=1)
def _get_training_scope(model: ArtifactRef, training_plan: ArtifactRef, device: str) -> TrainingScope:
    """Return the cache that the validation context and the test context of `model` share."""
    from fsl.methods.context import TrainingScope

    return TrainingScope()
