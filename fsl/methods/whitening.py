"""A linear map of the embeddings that suppresses the variation within a class and within a recording."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from fsl.config.methods import CalibratedConfig
from fsl.nn.onednn_linear import apply_linear

TIE_BREAK_WEIGHT = 1e-3
# The settings that `fit_whitening` reads.
WHITENING_SETTINGS = (
    *("reliability_power", "variance_floor", "shrinkage"),
    *("half_weight_variance", "min_direction_weight", "dimensions"),
)


@dataclass(frozen=True, eq=False)
class WhiteningTransform:
    """An affine map, followed by L2 normalization."""

    # Shape (input dimensions,).
    center: Tensor
    # Shape (output dimensions, input dimensions).
    projection: Tensor

    def __call__(self, vectors: Tensor) -> Tensor:
        return normalize(apply_linear(vectors - self.center, self.projection), dim=-1)


@torch.no_grad()
def fit_whitening(vectors: Tensor, labels: pd.DataFrame, options: CalibratedConfig) -> WhiteningTransform:
    """Fit the transform on `vectors` (clips, dimensions), whose `label` and `recording` are the rows of `labels`."""
    center, deviations = vectors.mean(dim=0), vectors.std(dim=0, correction=0)
    deviations = deviations.clamp(min=1e-4 * float(deviations.mean()) + 1e-12)
    points = (vectors - center).div_(deviations)
    class_means, class_indices = compute_group_means(points, labels.label)
    recording_means, recording_indices = compute_group_means(points, labels.recording)
    # The scatter within groups is the total scatter less that of the group means, so one large product gives both.
    total_scatter = apply_linear(points.T, points.T)
    class_scatter = total_scatter - _compute_scatter(class_means, class_indices)
    recording_scatter = total_scatter - _compute_scatter(recording_means, recording_indices)

    # A dimension's reliability is its variance between recordings over its variance within a recording.
    between_variances = recording_means.square().mean(dim=0) + options.variance_floor
    within_variances = recording_scatter.diagonal().clamp(min=0) / len(points) + options.variance_floor
    reliability = (between_variances / within_variances) ** options.reliability_power
    reliability /= reliability.mean()
    # Whitening attenuates the directions of high variance within a class or a recording.
    covariance = (class_scatter + recording_scatter) * torch.outer(reliability, reliability) / (2 * len(points))
    variances, axes = _compute_principal_axes(covariance)
    whitening = (axes * (variances + options.shrinkage).rsqrt()).T * reliability
    # It also amplifies directions of near-zero variance, so each is weighted by its variance between recordings.
    whitened_means = apply_linear(recording_means, whitening)
    between_covariance = apply_linear(whitened_means.T, whitened_means.T) / len(whitened_means)
    # With fewer recordings than dimensions, this orders the directions that no recording mean spans.
    between_covariance.diagonal().add_(TIE_BREAK_WEIGHT * variances / (variances + options.shrinkage))
    variances, axes = _compute_principal_axes(between_covariance)
    variances, axes = variances[-options.dimensions :], axes[:, -options.dimensions :]
    direction_weights = variances / (variances + options.half_weight_variance) + options.min_direction_weight
    return WhiteningTransform(center, apply_linear((axes * direction_weights.sqrt()).T, whitening.T) / deviations)


def compute_group_means(points: Tensor, groups: pd.Series) -> tuple[Tensor, Tensor]:
    """Return the mean of each group's `points`, of shape (groups, dimensions), and each point's group index."""
    codes = pd.factorize(groups)[0]
    # A sparse product on the CPU sums in row order. CUDA's scatter operators sum in a nondeterministic order.
    membership = sparse.csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))
    means = (membership @ points.cpu().numpy()) / np.bincount(codes).astype(np.float32)[:, None]
    return torch.from_numpy(means).to(points.device), torch.from_numpy(codes).to(points.device)


def _compute_scatter(group_means: Tensor, group_indices: Tensor) -> Tensor:
    """Return the sum over points of the outer product of the point's group mean with itself."""
    return apply_linear(group_means.T * group_indices.bincount(), group_means.T)


def _compute_principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues in ascending order, and the eigenvectors as columns."""
    variances, axes = torch.linalg.eigh(covariance)
    return variances.clamp(min=0), axes
