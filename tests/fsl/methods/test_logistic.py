import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import softplus

from fsl.methods.logistic_solvers import solve_in_batch, solve_with_scikit_learn
from tests.helpers import make_tiny_overrides, run_pipeline_in_process

# The first call compiles the solver.
pytestmark = pytest.mark.slow


@settings(max_examples=20)
@given(
    size=st.integers(1, 30),
    negative_count=st.integers(1, 400),
    scale=st.sampled_from([0.05, 1, 8]),
    separation=st.floats(0, 2),
    alpha=st.sampled_from([1.0, 0.1, 100.0]),
    seed=st.integers(0, 99),
)
def test_batched_solver_matches_scikit_learn(size, negative_count, scale, separation, alpha, seed):
    torch.manual_seed(seed)
    positives = (torch.randn(3, size, 40) + separation * torch.randn(3, 1, 40)).relu() * scale
    negatives, queries = (torch.randn(count, 40).relu() * scale for count in (negative_count, 200))

    def predict_probabilities(solver):
        weights, intercepts = solver(positives, negatives, alpha)
        return (queries @ weights.T + intercepts).sigmoid()

    assert (predict_probabilities(solve_in_batch) - predict_probabilities(solve_with_scikit_learn)).abs().mean() < 0.01


@pytest.mark.parametrize(("size", "negative_count"), [(1, 10), (5, 100), (30, 1_500)])
def test_batched_solver_converges_without_fallback(size, negative_count, monkeypatch):
    monkeypatch.delattr("fsl.methods.logistic_solvers.solve_with_scikit_learn")
    torch.manual_seed(0)
    mixing = torch.randn(50, 1_024) / 5
    positives, negatives = ((torch.randn(*shape, 50) @ mixing).relu() for shape in ((2, size), (negative_count,)))
    weights, intercepts = (tensor.requires_grad_() for tensor in solve_in_batch(positives, negatives))
    positive_loss = softplus(-(positives @ weights[..., None])[..., 0] - intercepts[:, None]).mean(dim=1)
    negative_loss = softplus(weights @ negatives.T + intercepts[:, None]).mean(dim=1)
    ((positive_loss + negative_loss).sum() * (size + negative_count) / 2 + weights.square().sum() / 2).backward()
    # scikit-learn's default tolerance is 1e-4 per clip. The margin is for rounding.
    assert max(weights.grad.abs().max(), intercepts.grad.abs().max()) < min(1e-4 * (size + negative_count), 0.05) + 0.01


@pytest.mark.parametrize("solver", [solve_in_batch, solve_with_scikit_learn])
def test_negative_mask_equals_separate_fits(solver):
    torch.manual_seed(0)
    positives, negatives = torch.randn(2, 4, 60) + 1, torch.randn(150, 60)
    is_negative = torch.stack([torch.arange(150) >= 30, torch.arange(150) < 120])
    weights, _ = solver(positives, negatives, 1.0, is_negative)
    expected = [solver(positives[[fit]], negatives[is_negative[fit]])[0] for fit in range(2)]
    torch.testing.assert_close(weights, torch.cat(expected), atol=0.01, rtol=0)


def test_batched_solver_returns_zero_for_constant_features():
    weights, intercepts = solve_in_batch(torch.zeros(2, 3, 8), torch.zeros(20, 8))
    assert weights.abs().max() == 0
    assert intercepts.abs().max() < 1e-3


def test_solvers_give_equivalent_run_scores(sounds, tmp_path):
    def compute_scores(solver):
        overrides = make_tiny_overrides(sounds, "methods=logistic", f"logistic={{solver='{solver}', negatives=[100]}}")
        return run_pipeline_in_process(tmp_path, overrides).summary.query("stratum == 'all'")["mean"]

    actual, expected = compute_scores("batched"), compute_scores("scikit-learn")
    assert not actual.equals(expected)
    np.testing.assert_allclose(actual, expected, atol=0.005)


def test_tuning_selects_best_negative_count(finished_run):
    cells = finished_run.tuning.query("method == 'logistic'").groupby(["protocol", "n_support", "support"])
    assert len(cells) == 8
    for _, cell in cells:
        assert cell.value.tolist() == [30, 100]
        assert cell.f_measure[cell.chosen].item() == cell.f_measure.max()
