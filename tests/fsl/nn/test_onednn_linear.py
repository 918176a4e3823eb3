import pytest
import torch

from fsl.nn.onednn_linear import apply_linear


@pytest.fixture
def operands():
    rng = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=rng, requires_grad=True) for shape in ((2, 5, 7), (3, 7), (3,))]


def test_apply_linear_matches_torch_output(operands):
    torch.testing.assert_close(apply_linear(*operands), torch.nn.functional.linear(*operands))


def test_apply_linear_matches_torch_gradients(operands):
    actual, expected = (
        torch.autograd.grad(function(*operands).square().sum(), operands)
        for function in (apply_linear, torch.nn.functional.linear)
    )
    torch.testing.assert_close(actual, expected)
