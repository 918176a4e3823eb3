"""Two solvers for L2-regularized logistic regression with balanced class weights.

Each takes `positives` (fits, size, features), shared `negatives` (negatives, features) and `alpha`
(the L2 penalty's weight, as in scikit-learn), and returns weights (fits, features) and intercepts (fits,).
`is_negative` (fits, negatives), on the CPU, selects each fit's negatives. Its rows have equal sums. None selects all.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.core.compilation import compile_function
from fsl.nn.onednn_linear import apply_linear

MAX_ITERATIONS = 1_000
MAX_ROUNDS = 25
SWEEPS_PER_ROUND = 40
INITIAL_ACTIVE_NEGATIVES = 100
MAX_MEAN_NEGATIVES = 256
# The intercept is updated like a constant feature with this fraction of a clip's mean squared norm.
INTERCEPT_NORM_FRACTION = 0.2
# A round's tolerance on the duals, relative to the largest dual error at its start.
RELATIVE_ROUND_TOLERANCE = 1e-3
# A clip whose dual contributes more than this to its own margin stays in the active set.
MIN_ACTIVE_MARGIN_CONTRIBUTION = 3.0
# The gradient costs a pass over the negatives, so it is checked only once a fit's dual errors are below this.
GRADIENT_CHECK_ERROR = 2e-2
# Caps on the largest element of the summed loss's gradient: for the reference solver, and for the batched one.
REFERENCE_TOLERANCE, BATCHED_TOLERANCE = 0.01, 0.05


def get_gradient_tolerance(clip_count: int, maximum: float) -> float:
    """Return the bound on the largest element of the summed loss's gradient, which is at most `maximum`.

    It is capped because scikit-learn's default, 1e-4 per clip, stops further from the optimum as negatives are added.
    """
    return min(1e-4 * clip_count, maximum)


def solve_with_scikit_learn(
    positives: Tensor,
    negatives: Tensor,
    alpha: float = 1.0,
    is_negative: Tensor | None = None,
    tolerance_per_clip: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Solve each fit with L-BFGS. `tolerance_per_clip` is scikit-learn's `tol`, by default a stricter one."""
    from sklearn.linear_model import LogisticRegression

    negative_count = len(negatives) if is_negative is None else int(is_negative[0].sum())
    targets = np.repeat([1, 0], [positives.shape[1], negative_count])
    # The default solver, "auto", may change between scikit-learn releases, and `tol` depends on the solver.
    estimator = LogisticRegression(
        alpha=alpha,
        solver="lbfgs",
        class_weight="balanced",
        max_iter=MAX_ITERATIONS,
        tol=tolerance_per_clip or get_gradient_tolerance(len(targets), REFERENCE_TOLERANCE) / len(targets),
    )
    weights, intercepts = [], []
    for fit, fit_positives in enumerate(positives.cpu().numpy()):
        fit_negatives = negatives.cpu() if is_negative is None else negatives.cpu()[is_negative[fit]]
        estimator.fit(np.vstack([fit_positives, fit_negatives.numpy()]), targets)
        weights.append(estimator.coef_)
        intercepts.append(estimator.intercept_)
    return torch.from_numpy(np.vstack(weights)).to(positives), torch.from_numpy(np.hstack(intercepts)).to(positives)


@torch.no_grad()
def solve_in_batch(
    positives: Tensor, negatives: Tensor, alpha: float = 1.0, is_negative: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Solve all fits on the CPU by dual coordinate ascent (Yu, Huang and Lin, 2011), each on a small active set.

    A clip's dual is its coefficient in the solution. At the optimum it equals the clip's cost times its probability
    of misclassification. Between rounds, one pass over the negatives updates the active sets of all fits.
    """
    fit_count, size, feature_count = positives.shape
    is_included = torch.ones(fit_count, size + len(negatives), dtype=torch.bool)
    if is_negative is not None:
        is_included[:, size:] = is_negative
    negative_count = int(is_included[0].sum()) - size
    clip_count = size + negative_count
    # The intercept is not regularized, so centering preserves the optimum. A large mean would slow convergence.
    # Any point near the mean serves, and each product subtracts it, since a centered copy costs as much as a round.
    cpu_positives, cpu_negatives = positives.cpu().contiguous(), negatives.cpu().contiguous()
    mean = cpu_negatives[:: len(negatives) // MAX_MEAN_NEGATIVES + 1].mean(dim=0)
    signs = torch.tensor([1.0, -1.0]).repeat_interleave(torch.tensor([size, len(negatives)]))
    costs = is_included * (clip_count / alpha / (2 * torch.where(signs > 0, size, negative_count)))
    positive_norms, negative_norms = (
        torch.from_numpy(_compute_squared_distances(rows.numpy(), mean.numpy()))
        for rows in (cpu_positives.flatten(0, 1), cpu_negatives)
    )
    squared_norms = torch.cat([positive_norms.view(fit_count, -1), negative_norms.expand(fit_count, -1)], dim=1)
    intercept_step = INTERCEPT_NORM_FRACTION * float(squared_norms.mean()) + 1
    weights, intercepts = torch.zeros(fit_count, feature_count), torch.zeros(fit_count)
    duals = torch.zeros_like(costs)

    is_active = is_included & (is_included.cumsum(dim=1) <= size + INITIAL_ACTIVE_NEGATIVES)
    tolerances, unsolved = torch.full((fit_count,), RELATIVE_ROUND_TOLERANCE), list(range(fit_count))
    for _ in range(MAX_ROUNDS):
        for fit in unsolved:
            intercepts[fit] = _run_coordinate_ascent(
                cpu_positives[fit].numpy(),
                cpu_negatives.numpy(),
                mean.numpy(),
                costs[fit].numpy(),
                squared_norms[fit].numpy(),
                is_active[fit].nonzero()[:, 0].numpy(),
                duals[fit].numpy(),
                weights[fit].numpy(),
                float(intercepts[fit]),
                intercept_step,
                float(tolerances[fit]),
            )
        # oneDNN repacks the second operand, so it is the smaller one.
        products = [(cpu_positives @ weights[..., None])[..., 0], apply_linear(cpu_negatives, weights).T]
        logits = torch.cat(products, dim=1) + (intercepts - weights @ mean)[:, None]
        # The clamp avoids denormal numbers, which are slow, in the following products.
        residuals = (-logits * signs).clamp(min=-40).sigmoid() * costs * signs
        dual_errors = (residuals * signs - duals).abs()
        if dual_errors[unsolved].amax(dim=1).min() < GRADIENT_CHECK_ERROR:
            gradients = weights - (residuals[:, None, :size] @ cpu_positives)[:, 0]
            gradients -= apply_linear(residuals[:, size:], cpu_negatives.T) - residuals.sum(dim=1, keepdim=True) * mean
            max_gradients = gradients.abs().amax(dim=1).maximum(residuals.sum(dim=1).abs())
            is_solved = max_gradients <= get_gradient_tolerance(clip_count, BATCHED_TOLERANCE)
            unsolved = (~is_solved).nonzero()[:, 0].tolist()
            if not unsolved:
                break
        tolerances = (RELATIVE_ROUND_TOLERANCE * dual_errors.amax(dim=1)).clamp(1e-7, RELATIVE_ROUND_TOLERANCE)
        is_active = (dual_errors > 3 * tolerances[:, None]) | (duals * squared_norms > MIN_ACTIVE_MARGIN_CONTRIBUTION)
    weights, intercepts = weights.to(positives), (intercepts - weights @ mean).to(positives)
    if unsolved:
        # Coordinate ascent converges slowly on classes that are not linearly separable, as with very few features.
        solutions = solve_with_scikit_learn(positives[unsolved], negatives, alpha, is_included[unsolved, size:])
        weights[unsolved], intercepts[unsolved] = solutions
    return weights, intercepts


@compile_function(fastmath=True)
def _compute_squared_distances(rows: NDArray[np.float32], point: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the squared distance of each of `rows` (rows, features) from `point`, with no temporary array."""
    distances = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        total = np.float32(0)
        for index in range(len(point)):
            total += (rows[row, index] - point[index]) ** 2
        distances[row] = total
    return distances


@compile_function(fastmath=True)
def _run_coordinate_ascent(
    positives: NDArray[np.float32],
    negatives: NDArray[np.float32],
    mean: NDArray[np.float32],
    costs: NDArray[np.float32],
    squared_norms: NDArray[np.float32],
    active_clips: NDArray[np.int64],
    duals: NDArray[np.float32],
    weights: NDArray[np.float32],
    intercept: float,
    intercept_step: float,
    tolerance: float,
) -> float:
    """Update `duals` and `weights` in place over `active_clips`, and return the intercept.

    The intercept is the Lagrange multiplier of the constraint that the two classes' duals have equal sums.
    """
    size, rng_state = len(positives), 1
    imbalance = np.sum(duals[:size].astype(np.float64)) - np.sum(duals[size:].astype(np.float64))
    for _ in range(SWEEPS_PER_ROUND):
        rng_state = _shuffle_indices(active_clips, rng_state)
        active_count, max_change = 0, 0.0
        for clip in active_clips:
            row, sign = (positives[clip], 1.0) if clip < size else (negatives[clip - size], -1.0)
            product = np.float32(0)
            for index in range(len(row)):
                product += (row[index] - mean[index]) * weights[index]
            curvature = squared_norms[clip] + intercept_step
            margin = sign * (product + intercept + intercept_step * imbalance)
            probability = 1 / (1 + math.exp(min(margin, 60)))
            slope = 1 + curvature * costs[clip] * probability * (1 - probability)
            change = (costs[clip] * probability - duals[clip]) / slope
            # One Newton step is accurate unless it changes the margin by much.
            if abs(change) * curvature > 0.3:
                change = _solve_dual(margin - curvature * duals[clip], curvature, costs[clip]) - duals[clip]
            if abs(change) > tolerance / 20:
                duals[clip] += change
                imbalance += sign * change
                step = np.float32(sign * change)
                for index in range(len(row)):
                    weights[index] += step * (row[index] - mean[index])
            max_change = max(max_change, abs(change))
            if abs(change) > tolerance or duals[clip] * curvature > MIN_ACTIVE_MARGIN_CONTRIBUTION:
                active_clips[active_count] = clip
                active_count += 1
        active_clips = active_clips[:active_count]
        intercept += intercept_step * imbalance
        if max_change < tolerance:
            break
    return intercept


@compile_function(fastmath=False)
def _shuffle_indices(indices: NDArray[np.int64], rng_state: int) -> int:
    """Shuffle `indices` in place with a Lehmer generator, and return its next state.

    A new order in each sweep speeds up convergence, and an explicit state keeps results reproducible.
    """
    for index in range(len(indices) - 1, 0, -1):
        rng_state = (rng_state * 48_271) % 2_147_483_647
        other_index = rng_state % (index + 1)
        indices[index], indices[other_index] = indices[other_index], indices[index]
    return rng_state


@compile_function(fastmath=True)
def _solve_dual(margin: float, curvature: float, cost: float) -> float:
    """Solve `dual = cost * sigmoid(-margin - curvature * dual)` by a bracketed Newton's method on its logit."""
    bracket_width = curvature * cost
    low, high = -margin - bracket_width, -margin
    logit = max(low, min(high, 1 + math.log(max(-margin, 1) / bracket_width)))
    for _ in range(50):
        probability = 1 / (1 + math.exp(min(-logit, 60)))
        residual = logit + margin + bracket_width * probability
        low, high = (low, logit) if residual > 0 else (logit, high)
        step = residual / (1 + bracket_width * probability * (1 - probability))
        logit = logit - step if low <= logit - step <= high else (low + high) / 2
        if abs(step) < 0.01:
            break
    return cost / (1 + math.exp(min(-logit, 60)))


SOLVERS: dict[str, Callable[[Tensor, Tensor, float, Tensor | None], tuple[Tensor, Tensor]]] = {
    "batched": solve_in_batch,
    "scikit-learn": solve_with_scikit_learn,
}
