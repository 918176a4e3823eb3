"""Training a classifier on the base classes, with class-balanced batches and binary cross-entropy."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from fsl.config.training import TrainingConfig
from fsl.core.seeding import compute_stable_id
from fsl.encoders.spec import EncoderSpec, build_encoder
from fsl.errors import ShotcallerError
from fsl.mixing.clipset import BalancedSampler, ClipSet
from fsl.nn.torch_state import seed_global_rng
from fsl.store.sharded_array import ShardedArray
from fsl.training.loop import train_module
from fsl.training.model import BaseClassifier


def train_base_model(
    spec: EncoderSpec,
    inputs: ShardedArray,
    training: ClipSet,
    validation: ClipSet,
    config: TrainingConfig,
    *,
    single_label: bool = False,
    device: str,
    checkpoint: Path | None = None,
) -> tuple[nn.Module | None, BaseClassifier, pd.DataFrame]:
    """Train the base classifier, and the encoder if it is trainable.

    Args:
        spec: The encoder.
        inputs: A frozen encoder's embeddings, or a trainable encoder's spectrograms.
        training: The base training clips.
        validation: The base validation clips, for early stopping.
        config: The head's width and the optimization settings.
        single_label: Use a softmax with cross-entropy instead of binary cross-entropy.
        device: A torch device name.
        checkpoint: The file to save progress to, and to resume from.

    Returns:
        The trained encoder (None if it is frozen), the classifier, and the loss curve.
    """
    with seed_global_rng(compute_stable_id(config.seed, "base model")):
        encoder = cast(nn.Module, build_encoder(spec)) if spec.info.trainable else None
        with torch.no_grad():
            dimensions = encoder.eval()(torch.zeros(1, *inputs.shape)).shape[1] if encoder else inputs.shape[0]
        classifier = BaseClassifier(dimensions, config.features if spec.info.head else None, len(training.classes))
    model = (nn.Sequential(encoder, classifier) if encoder else classifier).to(device)
    sampler = BalancedSampler(training)
    validation_rows = select_spaced_rows(len(validation), config.validation_clips)

    def compute_loss(clips: ClipSet, rows: NDArray[np.int64]) -> Tensor:
        logits = model(torch.from_numpy(inputs.take_rows(clips.ids[rows])).to(device))
        return get_loss_function(single_label)(logits, get_targets(clips, rows, device))

    def compute_validation_loss() -> float:
        batches = np.array_split(validation_rows, math.ceil(len(validation_rows) / config.batch_size))
        return sum(float(compute_loss(validation, rows)) * len(rows) for rows in batches) / len(validation_rows)

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        return compute_loss(training, sampler.draw_rows(rng, config.batch_size))

    try:
        curve = train_module(
            model, compute_batch_loss, compute_validation_loss, config, seed=config.seed, checkpoint=checkpoint
        )
    except torch.OutOfMemoryError:
        raise ShotcallerError(
            f"Training {spec.name} ran out of GPU memory. Lower training.batch_size from {config.batch_size}."
        ) from None
    return encoder, classifier, curve


def get_loss_function(single_label: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the loss of (logits, targets): cross-entropy if `single_label`, else binary cross-entropy."""
    return cross_entropy if single_label else binary_cross_entropy_with_logits


def get_targets(clips: ClipSet, rows: NDArray[np.int64], device: str) -> Tensor:
    """Return the multi-hot float32 labels of `rows` of `clips`, of shape (rows, classes)."""
    return torch.from_numpy(clips.targets[rows].toarray()).to(device, torch.float32)


def select_spaced_rows(row_count: int, limit: int) -> NDArray[np.int64]:
    """Return at most `limit` evenly spaced indices below `row_count`."""
    selected_count = min(row_count, limit)
    return np.arange(selected_count) * row_count // selected_count
