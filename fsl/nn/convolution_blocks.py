"""Blocks of a 3x3 convolution, batch norm, 2x2 max pooling and ReLU, trained on all cores of a CPU.

A batch is split into chunks of a fixed size, which fit in the cache. Threads compute the chunks, and their sums are
added in order, so the result does not depend on the number of threads. Pooling precedes the batch norm, which then
has a quarter of the values to scale, and the convolutions and both of their gradients use Winograd's algorithm.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fsl.nn.block_kernels import backpropagate_activation, backpropagate_pooling, extract_patches, pool_with_moments
from fsl.nn.chunk_threads import map_chunks
from fsl.nn.onednn_linear import apply_linear
from fsl.nn.winograd import WinogradConvolution, compute_weight_gradient


def _extract_patches(images: Tensor) -> Tensor:
    """Map one-channel `images` (clips, rows, columns, 1) to 3x3 patches (clips, rows, columns, 9)."""
    patches = torch.empty(*images.shape[:3], 9)
    extract_patches(pad(images[..., 0], (1, 1, 1, 1)).contiguous().numpy(), patches.numpy())
    return patches


def _activate_maps(maps: Tensor, affine: Tensor) -> Tensor:
    return torch.addcmul(affine[1], maps, affine[0]).relu_()


def _create_convolution(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the convolution by `weight`, without a bias, of maps (clips, rows, columns, channels)."""
    if weight.shape[1] == 1:
        return lambda images: apply_linear(_extract_patches(images), weight.flatten(1))
    convolution = WinogradConvolution(weight, torch.zeros(len(weight)), relu=False)
    return lambda maps: convolution.forward(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _PooledConvolution(torch.autograd.Function):
    """Applies the previous block's `affine` (2, channels) and ReLU, unless it is None, then convolves by `weight`.

    It returns the pooled maps, and each channel's sum and sum of squares before pooling, of shape (2, channels).
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, affine: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight, affine = inputs.detach(), weight.detach(), None if affine is None else affine.detach()
        clip_count, row_count, column_count, _ = inputs.shape
        convolve_maps = _create_convolution(weight)
        pooled = torch.empty(clip_count, row_count // 2, column_count // 2, len(weight))
        # The first block's output is large, and faster to compute again than to read from memory.
        saves_outputs = affine is not None and any(ctx.needs_input_grad)
        outputs: dict[int, Tensor] = {}

        def convolve_chunk(chunk: slice) -> Tensor:
            maps = convolve_maps(inputs[chunk] if affine is None else _activate_maps(inputs[chunk], affine))
            moments = torch.zeros(2, len(weight), dtype=torch.float64)
            pool_with_moments(maps.numpy(), pooled.detach()[chunk].numpy(), moments.numpy())
            if saves_outputs:
                outputs[chunk.start] = maps
            return moments

        ctx.state = inputs, affine, weight, outputs
        return pooled, torch.stack(map_chunks(convolve_chunk, (*inputs.shape[:3], len(weight)))).sum(0)

    @staticmethod
    def backward(ctx: Any, pooled_gradient: Tensor, moment_gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, affine, weight, outputs = ctx.state
        del ctx.state
        pooled_gradient, moment_gradient = pooled_gradient.contiguous(), moment_gradient.float().contiguous()
        output_shape = (*inputs.shape[:3], len(weight))

        def compute_output_gradient(maps: Tensor, chunk: slice) -> Tensor:
            gradient = torch.empty_like(maps)
            backpropagate_pooling(
                maps.numpy(), pooled_gradient[chunk].numpy(), moment_gradient.numpy(), gradient.numpy()
            )
            return gradient

        def backpropagate_first_chunk(chunk: slice) -> Tensor:
            patches = _extract_patches(inputs[chunk])
            gradient = compute_output_gradient(apply_linear(patches, weight.flatten(1)), chunk)
            return apply_linear(patches.view(-1, 9).T, gradient.flatten(0, 2).T).T

        if affine is None:
            return None, None, torch.stack(map_chunks(backpropagate_first_chunk, output_shape)).sum(0).view_as(weight)
        convolve_transposed = _create_convolution(weight.transpose(0, 1).flip(2, 3))
        input_gradient = torch.empty_like(inputs)

        def backpropagate_chunk(chunk: slice) -> tuple[Tensor, Tensor]:
            gradient = compute_output_gradient(outputs.pop(chunk.start), chunk)
            affine_gradient = torch.zeros_like(affine)
            flat_inputs, flat_gradient, flat_input_gradient = (
                maps.flatten(0, 2).numpy()
                for maps in (inputs[chunk], convolve_transposed(gradient), input_gradient[chunk])
            )
            backpropagate_activation(
                flat_inputs, affine.numpy(), flat_gradient, flat_input_gradient, affine_gradient.numpy()
            )
            return affine_gradient, compute_weight_gradient(_activate_maps(inputs[chunk], affine), gradient)

        parts = zip(*map_chunks(backpropagate_chunk, output_shape), strict=True)
        return input_gradient, *(torch.stack(chunk_gradients).sum(0) for chunk_gradients in parts)


def apply_blocks(images: Tensor, convolutions: Sequence[nn.Conv2d], norms: Sequence[nn.BatchNorm2d]) -> Tensor:
    """Apply each convolution, its batch norm, 2x2 max pooling and ReLU to float32 CPU `images` (clips, 1, h, w).

    Batch norms in training mode update their statistics, as torch's do. `images` gets no gradient.
    """
    maps, affine = images.permute(0, 2, 3, 1).contiguous(), None
    for convolution, norm in zip(convolutions, norms, strict=True):
        # Negating the channels that the batch norm reverses makes it increasing, so that it commutes with pooling.
        signs = torch.where(norm.weight < 0, -1.0, 1.0)
        value_count = math.prod(maps.shape[:3])
        maps, moments = _PooledConvolution.apply(maps, affine, convolution.weight * signs[:, None, None, None])
        mean, variance = _compute_statistics(convolution, norm, signs, moments, value_count)
        scales = norm.weight * signs * (variance + norm.eps).rsqrt()
        affine = torch.stack([scales, norm.bias - mean * scales])
    assert affine is not None, "convolutions must not be empty"
    return _activate_maps(maps, affine).permute(0, 3, 1, 2)


def _compute_statistics(
    convolution: nn.Conv2d, norm: nn.BatchNorm2d, signs: Tensor, moments: Tensor, value_count: int
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance that `norm` uses, for the convolution's output without its bias, times `signs`."""
    assert convolution.bias is not None and norm.momentum is not None, "the layers must have their default options"
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    if not norm.training:
        return signs * (norm.running_mean - convolution.bias), norm.running_var
    mean, mean_square = moments / value_count
    mean, variance = mean.float(), (mean_square - mean.square()).clamp(min=0).float()
    with torch.no_grad():
        norm.running_mean.lerp_(signs * mean + convolution.bias, norm.momentum)
        norm.running_var.lerp_(variance * value_count / (value_count - 1), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return mean, variance
