"""Reducing pooled embeddings to the unit vectors that the kernel compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# Both are for the local view, then the context view.
COMPONENT_COUNTS = (320, 192)
VIEW_SHARES = (2 / 3, 1 / 3)
# In multiples of the mean eigenvalue. Only the few strongest directions are whitened, so a common class survives.
SHRINKAGE = 6


@dataclass(frozen=True)
class Projection:
    """Centers, reduces and partly whitens each view of an embedding."""

    # Shape (views, dimensions).
    mean: Tensor
    # Shape (dimensions, components), with the views' columns side by side.
    matrix: Tensor

    def project_rows(self, embeddings: Tensor) -> Tensor:
        """Map (rows, views, dimensions) to unit vectors of shape (rows, components)."""
        return self.project_views(embeddings.unbind(1))

    def project_views(self, embeddings: Sequence[Tensor]) -> Tensor:
        """As `project_rows`, for one tensor of shape (rows, dimensions) per view."""
        views = zip(embeddings, self.mean, self.matrix.split(COMPONENT_COUNTS, 1), VIEW_SHARES, strict=True)
        return torch.cat([normalize((rows - mean) @ matrix) * share**0.5 for rows, mean, matrix, share in views], dim=1)

    def move_to(self, device: str) -> Self:
        return type(self)(self.mean.to(device), self.matrix.to(device))


def replace_context(points: Tensor, donors: Tensor) -> Tensor:
    """Return the local view of `points` with the context view of `donors`. Both have shape (rows, components)."""
    return torch.cat([points[:, : COMPONENT_COUNTS[0]], donors[:, COMPONENT_COUNTS[0] :]], dim=1)


def fit_projection(embeddings: Tensor) -> Projection:
    """Fit to `embeddings` of shape (rows, views, dimensions)."""
    mean = embeddings.mean(dim=0, dtype=torch.float32)
    matrices = [_fit_components(embeddings[:, view] - mean[view], count) for view, count in enumerate(COMPONENT_COUNTS)]
    # Rounded as in the model file, so that a saved model gives the same scores.
    return Projection(mean, torch.cat(matrices, dim=1).half().float())


def _fit_components(centered: Tensor, count: int) -> Tensor:
    """Randomized PCA (Halko, Martinsson and Tropp, 2011), with a fixed seed."""
    basis = centered.T @ torch.randn(len(centered), count, generator=torch.Generator().manual_seed(0))
    basis = torch.linalg.qr(centered.T @ (centered @ torch.linalg.qr(basis).Q)).Q
    projected = centered @ basis
    variances, axes = torch.linalg.eigh(projected.T @ projected / len(centered))
    matrix: Tensor = basis @ axes * (variances / variances.mean() + SHRINKAGE).rsqrt()
    return matrix
