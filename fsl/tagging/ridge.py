"""Kernel ridge regression of one class against negatives, some of which may be unlabelled positives.

The negatives that all classes share enter through a Nyström approximation, as in a sparse Gaussian process. So a fit
costs the same for any number of them, and no single row is fitted exactly: an event that was sampled as background
is still detected.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

KERNEL_GAMMA = 0.7
LANDMARK_JITTER = 1e-3
# The penalty of a row that is left out.
IGNORED_PENALTY = 1e6


def compute_kernel(first: Tensor, second: Tensor) -> Tensor:
    """Map unit vectors of shapes (m, dimensions) and (n, dimensions) to similarities in (0, 1], shape (m, n)."""
    return (first @ second.T).sub_(1).mul_(KERNEL_GAMMA).exp_()


@dataclass(frozen=True)
class Rows:
    """Training rows. Each field has one entry per row."""

    points: Tensor
    # The ridge penalty, which is the inverse of the row's weight.
    penalties: Tensor
    # Whether the row may be the class.
    is_uncertain: Tensor

    @classmethod
    def from_points(cls, points: Tensor, penalty: float | Tensor, *, is_uncertain: bool = False) -> Self:
        return cls(points, torch.ones(len(points)) * penalty, torch.full((len(points),), is_uncertain))

    @classmethod
    def from_parts(cls, *parts: Rows) -> Self:
        return cls(*(torch.cat(values) for values in zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Positives:
    """A class's positive rows. Each field has one entry per row."""

    rows: Rows
    # Rows of one group are left out together.
    groups: Tensor
    # The row's share in a mean over the examples. It is 0 for augmented rows.
    shares: Tensor


@dataclass(frozen=True)
class RidgeFit:
    """All scores are fractions of the examples' mean training score."""

    # The class's own rows, shape (rows, dimensions), and their weights, shape (rows,).
    points: Tensor
    weights: Tensor
    # Shape (landmarks,).
    landmark_weights: Tensor
    # For each positive row, its score when its group is left out.
    leave_one_out_scores: Tensor
    # For each of the class's own negatives, its score when it is left out.
    negative_scores: Tensor
    # For each shared negative.
    shared_scores: Tensor


class SharedNegatives:
    """The negatives of all classes of one feature spec: `synthetic` rows, then unweighted `background` points.

    `frame_count` is the number of frames that `background` was sampled from.
    """

    def __init__(self, landmarks: Tensor, synthetic: Rows, background: Tensor, frame_count: int) -> None:
        self.landmarks, self.synthetic, self.frame_count = landmarks, synthetic, frame_count
        self.points = torch.cat([synthetic.points, background])
        identity = torch.eye(len(landmarks), dtype=torch.float64)
        factor = torch.linalg.cholesky(compute_kernel(landmarks, landmarks) + LANDMARK_JITTER * identity)
        self.whitening: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False).T.float()
        self.features = self.compute_features(self.points)
        synthetic_features, background_features = self.features.split([len(synthetic.points), len(background)])
        self._synthetic_gram = _compute_gram(synthetic_features, 1 / synthetic.penalties)
        self._background_gram = background_features.T @ background_features

    @property
    def background_count(self) -> int:
        return len(self.points) - len(self.synthetic.points)

    def compute_features(self, points: Tensor) -> Tensor:
        """Map (rows, dimensions) to (rows, landmarks), whose inner products approximate the kernel."""
        return compute_kernel(points, self.landmarks) @ self.whitening

    def factor_precision(self, background_weight: float, is_ignored: Tensor) -> Tensor:
        """Return the Cholesky factor of the features' precision, with `background_weight` for each background row."""
        weights = torch.cat([1 / self.synthetic.penalties, torch.full((self.background_count,), background_weight)])
        precision = self._synthetic_gram + background_weight * self._background_gram
        precision -= _compute_gram(self.features[is_ignored], weights[is_ignored])
        precision.diagonal().add_(1)
        factor: Tensor = torch.linalg.cholesky(precision)
        return factor


class ClassRegression:
    """Regresses 1 for `positives`, and 0 for `negatives` and `shared`. The kernels are computed once for all fits."""

    def __init__(self, shared: SharedNegatives, positives: Positives, negatives: Rows) -> None:
        self._shared, self._positives, self._negatives = shared, positives, negatives
        self._rows = Rows.from_parts(positives.rows, negatives)
        points = self._rows.points
        self._features = shared.compute_features(points)
        self._residual_kernel = compute_kernel(points, points) - self._features @ self._features.T
        self._shared_kernel = compute_kernel(shared.points, points)

    def fit_weights(self, background_weight: float, previous: RidgeFit | None, threshold: float) -> RidgeFit:
        """Fit without the uncertain rows that scored above `threshold` in `previous`."""
        shared, positives, positive_count = self._shared, self._positives, len(self._positives.groups)
        penalties, is_ignored = self._rows.penalties.double(), torch.zeros(len(shared.points), dtype=torch.bool)
        if previous:
            is_suspect = self._negatives.is_uncertain & (previous.negative_scores > threshold)
            penalties[positive_count:][is_suspect] = IGNORED_PENALTY
            is_ignored = previous.shared_scores > threshold
            is_ignored[: len(shared.synthetic.points)] &= shared.synthetic.is_uncertain
        factor = shared.factor_precision(background_weight, is_ignored)
        solved = torch.linalg.solve_triangular(factor, self._features.T, upper=False)
        inverse = torch.linalg.inv((self._residual_kernel + solved.T @ solved).double() + penalties.diag())
        weights = inverse[:, :positive_count].sum(dim=1)
        training_score = max(0.1, float(positives.shares.double() @ (1 - penalties * weights)[:positive_count]))
        scaled_weights = (weights / training_score).float()
        # The landmarks cancel the part of the rows' kernels that the shared negatives explain.
        posterior = solved @ scaled_weights
        correction = torch.linalg.solve_triangular(factor.T, posterior[:, None], upper=True)[:, 0]
        correction -= scaled_weights @ self._features
        return RidgeFit(
            points=self._rows.points,
            weights=scaled_weights,
            landmark_weights=shared.whitening @ correction,
            leave_one_out_scores=_score_left_out_groups(inverse, weights, positives.groups) / training_score,
            negative_scores=-scaled_weights[positive_count:] / inverse.diag()[positive_count:].float(),
            shared_scores=self._shared_kernel @ scaled_weights + shared.features @ correction,
        )


def _compute_gram(features: Tensor, weights: Tensor) -> Tensor:
    return (features.T * weights) @ features


def _score_left_out_groups(inverse: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    scores = torch.empty(len(groups))
    for group in groups.unique():
        rows = (groups == group).nonzero()[:, 0]
        scores[rows] = 1 - torch.linalg.solve(inverse[rows][:, rows], weights[rows]).float()
    return scores
