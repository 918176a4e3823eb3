"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), with a quarter of the multiplications.

An image is split into overlapping 6x6 tiles. Each is transformed, multiplied by the transformed kernels at each of its
36 points, and transformed back into 4x4 outputs. numba compiles the transforms.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from fsl.nn.block_kernels import transform_gradient_tiles
from fsl.nn.onednn_linear import has_onednn_operators
from fsl.nn.winograd_kernels import (
    INPUT_TILE_SIZE,
    OUTPUT_TILE_SIZE,
    POINT_COUNT,
    FloatArray,
    convolve_single_channel,
    transform_input_tiles,
    transform_output_tiles,
)

KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
# The number of transformed values in one matrix product. A larger block exceeds the CPU cache.
BLOCK_VALUE_COUNT = 2**19
# The lower bound of a layer without ReLU. It is finite because the kernels are compiled with `fastmath`.
LOWEST_VALUE = -3e38


class WinogradConvolution(nn.Module):
    """One 3x3 convolution with stride 1 and padding 1, for inference on the CPU. Threads may share an instance.

    `weight` has shape (output channels, input channels, 3, 3) and `bias` (output channels,). Both are copied, and
    are not parameters. With `relu`, the output is rectified.
    """

    def __init__(self, weight: Tensor, bias: Tensor, *, relu: bool) -> None:
        super().__init__()
        if weight.shape[2:] != (3, 3) or bias.shape != weight.shape[:1]:
            raise ValueError(
                f"expected weight of shape (n, m, 3, 3) and bias of shape (n,), "
                f"got {tuple(weight.shape)} and {tuple(bias.shape)}"
            )
        self._input_channel_count = weight.shape[1]
        self._layer = _WinogradLayer(weight, bias, pool=False, relu=relu)

    def forward(self, maps: Tensor) -> Tensor:
        """Map float32 `maps` (batch, input channels, rows, columns) to (batch, output channels, rows, columns).

        The output is channels-last. Channels-last input is read in place, and any other is copied once.
        """
        if maps.ndim != 4 or maps.shape[1] != self._input_channel_count or maps.dtype != torch.float32:
            raise ValueError(
                f"expected float32 maps of shape (batch, {self._input_channel_count}, rows, columns), "
                f"got {maps.dtype} of shape {tuple(maps.shape)}"
            )
        batch_size, _, row_count, column_count = maps.shape
        images = maps.detach().permute(0, 2, 3, 1).contiguous()
        outputs = maps.new_empty(batch_size, row_count, column_count, len(self._layer.bias))
        self._layer.convolve_batch(images.numpy(), outputs.numpy())
        return outputs.permute(0, 3, 1, 2)


def compute_weight_gradient(maps: Tensor, gradient: Tensor) -> Tensor:
    """Return the gradient (output channels, input channels, 3, 3) of a convolution's weight.

    `maps` is its input and `gradient` that of its output. Both are contiguous (batch, rows, columns, channels).
    """
    tile_shape = (len(maps), _count_tiles(maps.shape[1]), _count_tiles(maps.shape[2]))
    input_tiles = torch.empty(*tile_shape, POINT_COUNT * maps.shape[3])
    gradient_tiles = torch.empty(*tile_shape, INPUT_TILE_SIZE, INPUT_TILE_SIZE, gradient.shape[3])
    for index in range(len(maps)):
        transform_input_tiles(maps[index].numpy(), 0, 0, input_tiles[index].numpy())
        transform_gradient_tiles(gradient[index].numpy(), gradient_tiles[index].numpy())
    tile_count = math.prod(tile_shape)
    products = torch.bmm(
        gradient_tiles.view(tile_count, POINT_COUNT, -1).permute(1, 2, 0),
        input_tiles.view(tile_count, POINT_COUNT, -1).transpose(0, 1),
    )
    kernel_gradients = _get_kernel_transform().float().T @ products.flatten(1)
    return kernel_gradients.T.view(*products.shape[1:], 3, 3)


def _get_kernel_transform() -> Tensor:
    """Return the float64 matrix (36, 9) that maps a flat 3x3 kernel to its transform."""
    transform = torch.tensor(KERNEL_TRANSFORM, dtype=torch.float64)
    return torch.kron(transform, transform)


class WinogradStack:
    """A sequence of convolutions that starts from one channel. Threads must not share an instance.

    `norms[i]` and a ReLU follow `convolutions[i]`, except the last. A 2x2 max pool follows the indices in
    `pooled_after`.
    """

    def __init__(
        self, convolutions: Sequence[nn.Conv2d], norms: Sequence[nn.BatchNorm2d], pooled_after: Collection[int]
    ) -> None:
        parameters: list[tuple[Tensor, Tensor]] = [
            _fuse_batch_norm(convolution, norm) for convolution, norm in zip(convolutions, norms, strict=False)
        ]
        last_convolution = convolutions[-1]
        assert last_convolution.bias is not None, "the last convolution must have a bias"
        parameters.append((last_convolution.weight, last_convolution.bias))
        # With one input channel the transforms cost more than they save, so the first layer is direct.
        first_weight, first_bias = parameters[0]
        self._first_kernels = first_weight.detach().reshape(-1, 9).T.contiguous().numpy()
        self._first_bias = first_bias.detach().numpy()
        self._layers = [
            _PackedLayer(weight, bias, pool=index in pooled_after, relu=index < len(norms))
            for index, (weight, bias) in enumerate(parameters[1:], start=1)
        ]
        self._buffers: dict[int, tuple[tuple[int, int], FloatArray]] = {}

    def __call__(self, maps: Tensor) -> Tensor:
        """Map (clips, 1, rows, columns) to (clips, channels, pooled rows, pooled columns)."""
        return torch.stack([self._convolve_clip(clip[0].numpy()) for clip in maps]).permute(0, 3, 1, 2)

    def _convolve_clip(self, bands: FloatArray) -> Tensor:
        row_count, column_count = bands.shape
        image = self._get_buffer(0, row_count, column_count, len(self._first_bias))
        convolve_single_channel(np.pad(bands, 1), self._first_kernels, self._first_bias, image)
        for index, layer in enumerate(self._layers, start=1):
            if layer.pool:
                row_count, column_count = row_count // 2, column_count // 2
            output = self._get_buffer(index, row_count, column_count, len(layer.bias))
            layer.convolve_image(image, output, row_count, column_count, border=1)
            image = output
        return torch.from_numpy(image[1 : row_count + 1, 1 : column_count + 1].copy())

    def _get_buffer(self, layer_index: int, row_count: int, column_count: int, channel_count: int) -> FloatArray:
        """Return the layer's reusable output array. Its border of zeros is never written."""
        size = (row_count, column_count)
        if layer_index not in self._buffers or self._buffers[layer_index][0] != size:
            padded_size = [_count_tiles(length) * OUTPUT_TILE_SIZE + 2 for length in size]
            # torch aligns its allocations to a cache line, and numpy does not.
            self._buffers[layer_index] = size, torch.zeros(*padded_size, channel_count).numpy()
        return self._buffers[layer_index][1]


def _fuse_batch_norm(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None, "track_running_stats must be set"
    return fuse_conv_bn_weights(
        convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def _count_tiles(length: int) -> int:
    return math.ceil(length / OUTPUT_TILE_SIZE)


class _WinogradLayer:
    """The transformed kernels of one convolution. It holds no per-call state."""

    def __init__(self, weight: Tensor, bias: Tensor, *, pool: bool, relu: bool) -> None:
        kernels = (_get_kernel_transform() @ weight.detach().double().reshape(-1, 9).T).float()
        self._kernels = kernels.reshape(-1, weight.shape[1], 1, 1)
        self._minimum = np.float32(0.0 if relu else LOWEST_VALUE)
        self.bias = bias.detach().float().numpy().copy()
        self.pool = pool

    def convolve_batch(self, images: FloatArray, outputs: FloatArray) -> None:
        """Convolve `images` (batch, rows, columns, channels) into `outputs`. Small images share a matrix product."""
        _, row_count, column_count, channel_count = images.shape
        tile_shape = (_count_tiles(row_count), _count_tiles(column_count), POINT_COUNT * channel_count)
        # Each product reads all the kernels, so a block is at least as large as they are.
        images_per_block = max(BLOCK_VALUE_COUNT, self._kernels.numel()) // math.prod(tile_shape)
        if images_per_block < 2 or len(images) == 1:
            for image, output in zip(images, outputs, strict=True):
                self.convolve_image(image, output, row_count, column_count, border=0)
            return
        for start in range(0, len(images), images_per_block):
            block = slice(start, start + images_per_block)
            tiles = torch.empty(len(images[block]), *tile_shape)
            for image, image_tiles in zip(images[block], tiles.numpy(), strict=True):
                transform_input_tiles(image, 0, 0, image_tiles)
            products = self._multiply_tiles(tiles.flatten(0, 1)).unflatten(0, (len(tiles), -1)).numpy()
            for image_products, output in zip(products, outputs[block], strict=True):
                transform_output_tiles(
                    image_products, 0, self.bias, self._minimum, self.pool, output, 0, row_count, column_count
                )

    def convolve_image(
        self, image: FloatArray, output: FloatArray, row_count: int, column_count: int, *, border: int
    ) -> None:
        """Write `row_count` by `column_count` results to `output`. Both arrays have a margin of `border` zeros."""
        tile_row_count = _count_tiles(image.shape[0] - 2 * border)
        tile_column_count = _count_tiles(image.shape[1] - 2 * border)
        values_per_tile = POINT_COUNT * image.shape[2]
        if self._kernels.numel() > 2 * BLOCK_VALUE_COUNT:
            # The kernels are larger than a block, so read them once for the entire image.
            rows_per_block = tile_row_count
        else:
            rows_per_block = max(1, BLOCK_VALUE_COUNT // (tile_column_count * values_per_tile))
        for first_row in range(0, tile_row_count, rows_per_block):
            tiles = torch.empty(min(rows_per_block, tile_row_count - first_row), tile_column_count, values_per_tile)
            transform_input_tiles(image, border, first_row, tiles.numpy())
            products = self._multiply_tiles(tiles).numpy()
            transform_output_tiles(
                products, first_row, self.bias, self._minimum, self.pool, output, border, row_count, column_count
            )

    def _multiply_tiles(self, tiles: Tensor) -> Tensor:
        """Compute the 36 matrix products of `tiles` (rows, columns, 36 * input channels)."""
        points = tiles.view(-1, POINT_COUNT, self._kernels.shape[1]).transpose(0, 1)
        products = tiles.new_empty(points.shape[1], POINT_COUNT, len(self.bias))
        torch.bmm(points, self._point_kernels, out=products.transpose(0, 1))
        return products.view(*tiles.shape[:2], -1)

    @cached_property
    def _point_kernels(self) -> Tensor:
        return self._kernels.view(POINT_COUNT, len(self.bias), -1).mT.contiguous()


class _PackedLayer(_WinogradLayer):
    """A layer for inputs of few shapes. Converting its kernels to oneDNN's layout for a shape can take 100 products."""

    @cached_property
    def _packed_kernels(self) -> dict[torch.Size, Tensor]:
        return {}

    @override
    def _multiply_tiles(self, tiles: Tensor) -> Tensor:
        if not has_onednn_operators("_reorder_convolution_weight", "_convolution_pointwise"):
            return super()._multiply_tiles(tiles)
        # The products are one grouped 1x1 convolution.
        maps, geometry = tiles[None].permute(0, 3, 1, 2), ([0, 0], [1, 1], [1, 1], POINT_COUNT)
        operators, packed = torch.ops.mkldnn, self._packed_kernels
        if maps.shape not in packed:
            packed[maps.shape] = operators._reorder_convolution_weight(self._kernels, *geometry, list(maps.shape))
        products: Tensor = operators._convolution_pointwise(maps, packed[maps.shape], None, *geometry, "none", [], "")
        return products[0].permute(1, 2, 0).contiguous()
