"""Results are the same on a torch release that lacks one of the private operators."""

from types import SimpleNamespace

import pytest
import torch

from fsl.encoders.openl3 import POOLED_AFTER, OpenL3
from fsl.encoders.profile import has_bfloat16
from fsl.nn.onednn_linear import apply_linear
from fsl.nn.torch_state import seed_global_rng
from fsl.nn.winograd import WinogradStack

OPERATORS = ("_linear_pointwise", "_reorder_convolution_weight", "_convolution_pointwise")


def remove_operator(monkeypatch, removed_name):
    names = [name for name in OPERATORS if name != removed_name and hasattr(torch.ops.mkldnn, name)]
    remaining = SimpleNamespace(**{name: getattr(torch.ops.mkldnn, name) for name in names})
    monkeypatch.setattr(torch.ops, "mkldnn", remaining)


def test_linear_is_unchanged_without_private_operator(monkeypatch):
    rng = torch.Generator().manual_seed(0)
    arguments = [torch.randn(shape, generator=rng, requires_grad=True) for shape in ((2, 5, 7), (3, 7), (3,))]

    def compute_output_with_gradients():
        output = apply_linear(*arguments)
        return output, *torch.autograd.grad(output.square().sum(), arguments)

    expected = compute_output_with_gradients()
    remove_operator(monkeypatch, "_linear_pointwise")
    torch.testing.assert_close(compute_output_with_gradients(), expected)


@pytest.mark.parametrize("operator", OPERATORS[1:])
@pytest.mark.slow
def test_winograd_is_unchanged_without_private_operator(monkeypatch, operator):
    with seed_global_rng(0):
        network, maps = OpenL3().eval(), torch.randn(2, 1, 21, 34)

    @torch.inference_mode()
    def apply_stack():
        return WinogradStack(list(network.convs), list(network.norms)[1:], POOLED_AFTER)(maps)

    expected = apply_stack()
    remove_operator(monkeypatch, operator)
    torch.testing.assert_close(apply_stack(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("capabilities", "expected"), [({"avx512_bf16": True}, True), ({"neon": True}, False)])
def test_bfloat16_detection_needs_no_private_function(monkeypatch, capabilities, expected):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert has_bfloat16("cpu") == expected
