"""Running a method on the encoder's embeddings, instead of on the features of the base model's head."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsl.config.training import OptimizationConfig
from fsl.methods.context import MethodContext, TrainingScope, memoize_weakly
from fsl.mixing.clipset import BalancedSampler, ClipSet
from fsl.nn.torch_state import seed_global_rng
from fsl.training.base import get_loss_function, get_targets, select_spaced_rows
from fsl.training.loop import train_module
from fsl.training.model import BaseClassifier

OPTIMIZATION = OptimizationConfig(learning_rate=1e-2, max_steps=1_500, validate_every=100, patience=3)
BATCH_SIZE = 128
# The most clips that the standardization is estimated on, and that early stopping reads.
SAMPLE_CLIP_COUNT = 8_192


@memoize_weakly
def get_embedding_context(context: MethodContext, seed: int) -> MethodContext:
    """Return `context` with a model whose features are the standardized embeddings. The result is cached.

    The model is a cosine classifier on them, trained on the base classes with `seed`. It supplies the scale, the bias
    and the base weights that the papers' methods take from the base model.
    """
    model, scope = context.scope.get_result("embedding classifier", seed, lambda: _train_classifier(context, seed))
    return replace(context, model=model, scope=scope)


@torch.enable_grad()
def _train_classifier(context: MethodContext, seed: int) -> tuple[BaseClassifier, TrainingScope]:
    training, validation = context.training, context.read_base_validation_clips()
    sample = context.read_embeddings(training.ids[select_spaced_rows(len(training), SAMPLE_CLIP_COUNT)])
    with seed_global_rng(seed):
        model = BaseClassifier(sample.shape[1], None, len(training.classes))
    standardization = nn.BatchNorm1d(sample.shape[1]).eval().requires_grad_(False)
    variances = sample.var(dim=0, correction=0)
    standardization.running_mean, standardization.running_var = sample.mean(dim=0), variances
    # Relative to the embeddings' scale, which differs between encoders.
    standardization.eps = 1e-5 * float(variances.mean()) + 1e-20
    model.head.append(standardization)
    model.to(context.device)

    def read_batch(clips: ClipSet, rows: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        return standardization(context.read_embeddings(clips.ids[rows])), get_targets(clips, rows, context.device)

    def compute_loss(features: Tensor, targets: Tensor) -> Tensor:
        return get_loss_function(context.single_label)(model.classifier(features), targets)

    sampler = BalancedSampler(training)
    validation_batch = read_batch(validation, select_spaced_rows(len(validation), SAMPLE_CLIP_COUNT))
    train_module(
        model.classifier,
        lambda rng: compute_loss(*read_batch(training, sampler.draw_rows(rng, BATCH_SIZE))),
        lambda: float(compute_loss(*validation_batch)),
        OPTIMIZATION,
        seed=seed,
    )
    return model.eval().requires_grad_(False), TrainingScope()
