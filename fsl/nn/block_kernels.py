"""Compiled steps of training on a CPU. Maps are C-contiguous float32 (clips, rows, columns, channels)."""

import numpy as np
from numpy.typing import NDArray

from fsl.core.compilation import compile_function
from fsl.nn.winograd_kernels import INPUT_TILE_SIZE, OUTPUT_TILE_SIZE, FloatArray


@compile_function(fastmath=True)
def pool_with_moments(maps: FloatArray, pooled: FloatArray, moments: NDArray[np.float64]) -> None:
    """Write the 2x2 maxima of `maps` to `pooled`, and add each channel's sum and sum of squares to `moments` (2, c)."""
    clip_count, row_count, column_count, channel_count = maps.shape
    for clip in range(clip_count):
        for row in range(row_count):
            sums, squares = np.zeros(channel_count, np.float32), np.zeros(channel_count, np.float32)
            for column in range(column_count):
                for k in range(channel_count):
                    value = maps[clip, row, column, k]
                    sums[k] += value
                    squares[k] += value * value
            for k in range(channel_count):
                moments[0, k] += sums[k]
                moments[1, k] += squares[k]
        for row in range(row_count // 2):
            upper, lower, target = maps[clip, 2 * row], maps[clip, 2 * row + 1], pooled[clip, row]
            for column in range(column_count // 2):
                a, b, c, d = upper[2 * column], upper[2 * column + 1], lower[2 * column], lower[2 * column + 1]
                for k in range(channel_count):
                    target[column, k] = max(max(a[k], b[k]), max(c[k], d[k]))


@compile_function(fastmath=True)
def backpropagate_pooling(
    maps: FloatArray, pooled_gradient: FloatArray, moment_gradient: FloatArray, gradient: FloatArray
) -> None:
    """Write to `gradient` that of `maps`, from those of the two outputs of `pool_with_moments`."""
    clip_count, row_count, column_count, channel_count = maps.shape
    offsets, slopes, zero = moment_gradient[0], np.float32(2) * moment_gradient[1], np.float32(0)
    for clip in range(clip_count):
        for row in range(row_count):
            source, target = maps[clip, row], gradient[clip, row]
            for column in range(column_count):
                for k in range(channel_count):
                    target[column, k] = offsets[k] + slopes[k] * source[column, k]
            if row % 2 == 0:
                continue
            upper, upper_target, incoming = (
                maps[clip, row - 1],
                gradient[clip, row - 1],
                pooled_gradient[clip, row // 2],
            )
            for column in range(column_count // 2):
                left, right = 2 * column, 2 * column + 1
                a, b, c, d = upper[left], upper[right], source[left], source[right]
                to_a, to_b, to_c, to_d = upper_target[left], upper_target[right], target[left], target[right]
                for k in range(channel_count):
                    # As in torch, the first of equal maxima gets the gradient.
                    value = incoming[column, k]
                    top = value if max(a[k], b[k]) >= max(c[k], d[k]) else zero
                    top_left, bottom_left = top if a[k] >= b[k] else zero, value - top if c[k] >= d[k] else zero
                    to_a[k] += top_left
                    to_b[k] += top - top_left
                    to_c[k] += bottom_left
                    to_d[k] += value - top - bottom_left


@compile_function(fastmath=True)
def backpropagate_activation(
    inputs: FloatArray,
    affine: FloatArray,
    gradient: FloatArray,
    input_gradient: FloatArray,
    affine_gradient: FloatArray,
) -> None:
    """Backpropagate `gradient` through `relu(inputs * affine[0] + affine[1])`. Maps are (positions, channels)."""
    scales, offsets, scale_gradient, offset_gradient = affine[0], affine[1], affine_gradient[0], affine_gradient[1]
    for position in range(len(inputs)):
        for k in range(len(scales)):
            value, incoming = inputs[position, k], gradient[position, k]
            active = incoming if value * scales[k] + offsets[k] > 0 else np.float32(0)
            input_gradient[position, k] = active * scales[k]
            scale_gradient[k] += active * value
            offset_gradient[k] += active


@compile_function(fastmath=True, inline="always")
def _apply_gradient_transform(source: FloatArray, target: FloatArray) -> None:
    """Map `source` (4, values) to `target` (6, values) by the transpose of Winograd's output transform."""
    two, four = np.float32(2), np.float32(4)
    for k in range(source.shape[1]):
        a, b, c, d = source[0, k], source[1, k], source[2, k], source[3, k]
        target[0, k], target[5, k] = a, d
        target[1, k], target[2, k] = (a + c) + (b + d), (a + c) - (b + d)
        even, odd = a + four * c, two * (b + four * d)
        target[3, k], target[4, k] = even + odd, even - odd


@compile_function(fastmath=True)
def transform_gradient_tiles(gradient: FloatArray, tiles: FloatArray) -> None:
    """Transform one image's output `gradient` (rows, columns, c) into `tiles` (tile rows, tile columns, 6, 6, c)."""
    row_count, column_count, channel_count = gradient.shape
    tile = np.empty((OUTPUT_TILE_SIZE, OUTPUT_TILE_SIZE * channel_count), np.float32)
    partial = np.empty((INPUT_TILE_SIZE, OUTPUT_TILE_SIZE * channel_count), np.float32)
    partial_rows = partial.reshape(INPUT_TILE_SIZE, OUTPUT_TILE_SIZE, channel_count)
    rows = gradient.reshape(row_count, column_count * channel_count)
    for tile_row in range(tiles.shape[0]):
        for tile_column in range(tiles.shape[1]):
            top, left = tile_row * OUTPUT_TILE_SIZE, tile_column * OUTPUT_TILE_SIZE * channel_count
            tile[:] = 0
            for row in range(min(OUTPUT_TILE_SIZE, row_count - top)):
                source = rows[top + row, left : left + tile.shape[1]]
                for k in range(len(source)):
                    tile[row, k] = source[k]
            _apply_gradient_transform(tile, partial)
            for row in range(INPUT_TILE_SIZE):
                _apply_gradient_transform(partial_rows[row], tiles[tile_row, tile_column, row])


@compile_function(fastmath=True)
def extract_patches(padded_images: FloatArray, patches: FloatArray) -> None:
    """Fill `patches` (clips, rows, columns, 9) from `padded_images` (clips, rows + 2, columns + 2)."""
    for clip in range(patches.shape[0]):
        for row in range(patches.shape[1]):
            for column in range(patches.shape[2]):
                for k in range(9):
                    patches[clip, row, column, k] = padded_images[clip, row + k // 3, column + k % 3]


@compile_function(fastmath=True)
def split_weight_gradient(
    products: FloatArray,
    sums: FloatArray,
    affine: FloatArray,
    weight: FloatArray,
    weight_gradient: FloatArray,
    affine_gradient: FloatArray,
) -> None:
    """For `y = (x * affine[0] + affine[1]) @ weight.T`, write `weight_gradient`, and add to `affine_gradient`.

    With `g` the gradient of `y`, `products` is `g.T @ x` and `sums` is `g.sum(0)`.
    """
    scales, offsets, scale_gradient, offset_gradient = affine[0], affine[1], affine_gradient[0], affine_gradient[1]
    for row in range(len(weight)):
        total = sums[row]
        for k in range(len(scales)):
            product, value = products[row, k], weight[row, k]
            weight_gradient[row, k] = product * scales[k] + total * offsets[k]
            scale_gradient[k] += product * value
            offset_gradient[k] += total * value
