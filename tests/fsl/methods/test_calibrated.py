import numpy as np
import pandas as pd
import pytest
import torch

from fsl.methods.self_training import solve_ridge
from fsl.methods.whitening import compute_group_means
from tests.helpers import get_computed_counts, make_tiny_overrides, run_pipeline_in_process

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_group_means_equal_sequential_sums_exactly(device):
    rng = np.random.default_rng(0)
    points, groups = rng.standard_normal((5_000, 33), np.float32), rng.choice(list("abcdefg"), 5_000)
    means, group_indices = compute_group_means(torch.from_numpy(points).to(device), pd.Series(groups))
    expected = {name: sum(points[groups == name]) / np.float32((groups == name).sum()) for name in set(groups)}
    np.testing.assert_array_equal(means[group_indices].cpu(), [expected[name] for name in groups])


def test_duplicate_positives_share_one_weight():
    points = torch.eye(2)[[0, 0, 0, 0, 1]][None]
    weights = solve_ridge(points, torch.full((5,), 1e-3))
    torch.testing.assert_close(weights, torch.full((1, 2), 0.5**0.5), atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def runs(sounds, tmp_path_factory):
    """Runs in one home, by their number of base test soundscapes."""
    home = tmp_path_factory.mktemp("home")
    return {
        count: run_pipeline_in_process(
            home, make_tiny_overrides(sounds, "methods=calibrated,prototype", f"mix.soundscapes.base_test={count}")
        )
        for count in (40, 80)
    }


@pytest.mark.slow
def test_fit_is_independent_of_test_queries(runs):
    assert "fit" in get_computed_counts(runs[40])
    assert "fit" not in get_computed_counts(runs[80])


@pytest.mark.slow
def test_novel_hits_are_independent_of_base_queries(runs):
    first, second = (run.counts.query("method == 'calibrated' and classes == 'novel'").hits for run in runs.values())
    assert first.sum() > 0
    assert first.tolist() == second.tolist()


@pytest.mark.slow
def test_calibrated_outperforms_prototype_on_novel_classes(runs):
    rows = runs[80].summary.query("stratum == 'all' and metric == 'f_measure' and classes == 'novel'")
    scores = rows.groupby("method")["mean"].mean()
    assert scores["calibrated"] > scores["prototype"]
