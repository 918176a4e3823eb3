"""Training a batch norm and a linear layer on constant inputs, on all cores of a CPU.

The batch norm's gradients follow from the linear weight's, so the inputs' gradient, a third of the work, is skipped.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from fsl.nn.block_kernels import split_weight_gradient
from fsl.nn.chunk_threads import map_chunks
from fsl.nn.onednn_linear import apply_linear


class _AffineLinear(torch.autograd.Function):
    """Computes `(inputs * affine[0] + affine[1]) @ weight.T`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, affine: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, affine, weight)
        scaled_inputs, weight = torch.addcmul(affine[1], inputs, affine[0]), weight.detach()
        return torch.cat(map_chunks(lambda chunk: apply_linear(scaled_inputs, weight[chunk]), weight.shape), dim=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        inputs, affine, weight = (tensor.detach() for tensor in ctx.saved_tensors)
        weight_gradient, output_gradient = torch.empty_like(weight), gradient.T.contiguous()

        def backpropagate_chunk(chunk: slice) -> Tensor:
            products, sums = apply_linear(output_gradient[chunk], inputs.T), output_gradient[chunk].sum(1)
            affine_gradient = torch.zeros_like(affine)
            tensors = (products, sums, affine, weight[chunk], weight_gradient[chunk], affine_gradient)
            split_weight_gradient(*(tensor.numpy() for tensor in tensors))
            return affine_gradient

        return None, torch.stack(map_chunks(backpropagate_chunk, weight.shape)).sum(0), weight_gradient


def apply_normalized_linear(inputs: Tensor, norm: nn.BatchNorm1d, linear: nn.Linear) -> Tensor:
    """Return `linear(norm(inputs))` in training mode. `inputs` (clips, dimensions) are float32 and get no gradient."""
    assert norm.momentum is not None and norm.num_batches_tracked is not None, "norm must have its default options"
    norm.num_batches_tracked.add_(1)
    normalized = batch_norm(inputs, norm.running_mean, norm.running_var, None, None, True, norm.momentum, norm.eps)
    outputs: Tensor = _AffineLinear.apply(normalized, torch.stack([norm.weight, norm.bias]), linear.weight)
    return outputs + linear.bias
