"""Matrix products through oneDNN, which on AMD processors is about twice as fast as torch's default."""

from typing import Any

import torch
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def has_onednn_operators(*names: str) -> bool:
    """Return whether `torch.ops.mkldnn` has each of `names`. They are private, so any torch release may drop them."""
    return HAS_ONEDNN and all(hasattr(torch.ops.mkldnn, name) for name in names)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`: map `inputs` (..., n) to (..., m), with `weight` (m, n) and `bias` (m,)."""
    is_cpu_float32 = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (is_cpu_float32 and inputs.numel() and has_onednn_operators("_linear_pointwise")):
        return nn.functional.linear(inputs, weight, bias)
    flat_outputs: Tensor = _OneDnnLinear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return flat_outputs.view(*inputs.shape[:-1], -1)


def _multiply_matrices(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN falls back to a very slow loop unless the weight is row-major or column-major.
    dense_weight = weight if weight.T.is_contiguous() else weight.contiguous()
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), dense_weight, bias, "none", [], "")
    return outputs


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _multiply_matrices(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_input_gradient, needs_weight_gradient, needs_bias_gradient = ctx.needs_input_grad
        return (
            _multiply_matrices(gradient, weight.T) if needs_input_gradient else None,
            _multiply_matrices(gradient.T, inputs.T) if needs_weight_gradient else None,
            gradient.sum(0) if needs_bias_gradient else None,
        )


class Linear(nn.Linear):
    """`nn.Linear`, computed by `apply_linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


def use_onednn_linear(network: nn.Module) -> None:
    """Turn each `nn.Linear` of `network` into a `Linear`, in place."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
