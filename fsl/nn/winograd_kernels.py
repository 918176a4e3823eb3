"""Compiled transforms of Winograd's F(4x4, 3x3). Images are C-contiguous float32 (rows, columns, channels).

`border` is the width, 0 or 1, of a margin of zeros that an image array includes on each side.
"""

import numpy as np
from numpy.typing import NDArray

from fsl.core.compilation import compile_function

OUTPUT_TILE_SIZE = 4
INPUT_TILE_SIZE = 6
POINT_COUNT = INPUT_TILE_SIZE**2
type FloatArray = NDArray[np.float32]


@compile_function(fastmath=True)
def convolve_single_channel(bands: FloatArray, kernels: FloatArray, bias: FloatArray, output: FloatArray) -> None:
    """Convolve the padded `bands` (rows + 2, columns + 2) directly with `kernels` (9, channels), then apply ReLU.

    `output` has a border of 1.
    """
    for row in range(bands.shape[0] - 2):
        for column in range(bands.shape[1] - 2):
            a, b, c = bands[row, column], bands[row, column + 1], bands[row, column + 2]
            d, e, f = bands[row + 1, column], bands[row + 1, column + 1], bands[row + 1, column + 2]
            g, h, i = bands[row + 2, column], bands[row + 2, column + 1], bands[row + 2, column + 2]
            for k in range(len(bias)):
                value = bias[k] + a * kernels[0, k] + b * kernels[1, k] + c * kernels[2, k]
                value += d * kernels[3, k] + e * kernels[4, k] + f * kernels[5, k]
                value += g * kernels[6, k] + h * kernels[7, k] + i * kernels[8, k]
                output[row + 1, column + 1, k] = max(value, np.float32(0))


@compile_function(fastmath=True, inline="always")
def _apply_input_transform(
    source: FloatArray, start: int, stride: int, target: FloatArray, offset: int, step: int, count: int
) -> None:
    """Transform six vectors of `count` values, at `start + n * stride`, into six at `offset + n * step`."""
    two, four, five = np.float32(2), np.float32(4), np.float32(5)
    # An unsigned index needs no wraparound check, which would prevent vectorization.
    unsigned = np.uint64
    for k in range(count):
        a, b = source[unsigned(start + k)], source[unsigned(start + stride + k)]
        c, d = source[unsigned(start + 2 * stride + k)], source[unsigned(start + 3 * stride + k)]
        e, f = source[unsigned(start + 4 * stride + k)], source[unsigned(start + 5 * stride + k)]
        target[unsigned(offset + k)] = four * a - five * c + e
        target[unsigned(offset + step + k)] = (e - four * c) + (d - four * b)
        target[unsigned(offset + 2 * step + k)] = (e - four * c) - (d - four * b)
        target[unsigned(offset + 3 * step + k)] = (e - c) + two * (d - b)
        target[unsigned(offset + 4 * step + k)] = (e - c) - two * (d - b)
        target[unsigned(offset + 5 * step + k)] = four * b - five * d + f


@compile_function(fastmath=True, inline="always")
def _apply_output_transform(
    source: FloatArray, start: int, stride: int, target: FloatArray, offset: int, step: int, count: int
) -> None:
    """Transform six vectors of `count` values, at `start + n * stride`, into four at `offset + n * step`."""
    unsigned = np.uint64
    for k in range(count):
        a, b = source[unsigned(start + k)], source[unsigned(start + stride + k)]
        c, d = source[unsigned(start + 2 * stride + k)], source[unsigned(start + 3 * stride + k)]
        e, f = source[unsigned(start + 4 * stride + k)], source[unsigned(start + 5 * stride + k)]
        target[unsigned(offset + k)] = a + (b + c) + (d + e)
        target[unsigned(offset + step + k)] = (b - c) + np.float32(2) * (d - e)
        target[unsigned(offset + 2 * step + k)] = (b + c) + np.float32(4) * (d + e)
        target[unsigned(offset + 3 * step + k)] = (b - c) + np.float32(8) * (d - e) + f


@compile_function(fastmath=True)
def _copy_padded_tile(image: FloatArray, top: int, left: int, tile: FloatArray) -> None:
    """Copy the 6x6 tile at (`top`, `left`) into the flat array `tile`, with zeros outside `image`."""
    row_count, column_count, channel_count = image.shape
    source = image.ravel()
    first_column = max(left, 0)
    value_count = (min(left + INPUT_TILE_SIZE, column_count) - first_column) * channel_count
    tile[:] = 0
    for row in range(max(top, 0), min(top + INPUT_TILE_SIZE, row_count)):
        start = (row * column_count + first_column) * channel_count
        offset = ((row - top) * INPUT_TILE_SIZE + first_column - left) * channel_count
        for k in range(value_count):
            tile[np.uint64(offset + k)] = source[np.uint64(start + k)]


@compile_function(fastmath=True)
def transform_input_tiles(image: FloatArray, border: int, first_tile_row: int, tiles: FloatArray) -> None:
    """Fill `tiles` (tile rows, tile columns, 36 * channels) with transformed tiles, from `first_tile_row` on."""
    row_count, column_count, channel_count = image.shape
    image_stride = column_count * channel_count
    tile_stride = INPUT_TILE_SIZE * channel_count
    source, target = image.ravel(), tiles.ravel()
    padded = np.empty(POINT_COUNT * channel_count, np.float32)
    partial = np.empty(POINT_COUNT * channel_count, np.float32)
    for tile_row in range(tiles.shape[0]):
        top = (first_tile_row + tile_row) * OUTPUT_TILE_SIZE + border - 1
        for tile_column in range(tiles.shape[1]):
            left = tile_column * OUTPUT_TILE_SIZE + border - 1
            if 0 <= top <= row_count - INPUT_TILE_SIZE and 0 <= left <= column_count - INPUT_TILE_SIZE:
                start = top * image_stride + left * channel_count
                _apply_input_transform(source, start, image_stride, partial, 0, tile_stride, tile_stride)
            else:
                _copy_padded_tile(image, top, left, padded)
                _apply_input_transform(padded, 0, tile_stride, partial, 0, tile_stride, tile_stride)
            tile_offset = (tile_row * tiles.shape[1] + tile_column) * POINT_COUNT * channel_count
            for row in range(INPUT_TILE_SIZE):
                start = row * tile_stride
                _apply_input_transform(
                    partial, start, channel_count, target, tile_offset + start, channel_count, channel_count
                )


@compile_function(fastmath=True)
def transform_output_tiles(
    products: FloatArray,
    first_tile_row: int,
    bias: FloatArray,
    minimum: np.float32,
    pool: bool,
    output: FloatArray,
    border: int,
    row_count: int,
    column_count: int,
) -> None:
    """Invert the transform of `products` (tile rows, tile columns, 36 * channels), into `output`.

    Each tile is max-pooled 2x2 if `pool` is set, offset by `bias` and clamped to `minimum`. Only the `row_count` by
    `column_count` values inside `border` are written.
    """
    channel_count, source = len(bias), products.ravel()
    tile_stride = INPUT_TILE_SIZE * channel_count
    size = OUTPUT_TILE_SIZE // 2 if pool else OUTPUT_TILE_SIZE
    partial = np.empty(OUTPUT_TILE_SIZE * tile_stride, np.float32)
    tile = np.empty((OUTPUT_TILE_SIZE, OUTPUT_TILE_SIZE, channel_count), np.float32)
    flat_tile = tile.ravel()
    for tile_row in range(products.shape[0]):
        top = (first_tile_row + tile_row) * size
        for tile_column in range(products.shape[1]):
            start = (tile_row * products.shape[1] + tile_column) * POINT_COUNT * channel_count
            _apply_output_transform(source, start, tile_stride, partial, 0, tile_stride, tile_stride)
            for row in range(OUTPUT_TILE_SIZE):
                offset = row * OUTPUT_TILE_SIZE * channel_count
                _apply_output_transform(
                    partial, row * tile_stride, channel_count, flat_tile, offset, channel_count, channel_count
                )
            for i in range(min(size, row_count - top)):
                for j in range(min(size, column_count - tile_column * size)):
                    y, x = border + top + i, border + tile_column * size + j
                    if pool:
                        for k in range(channel_count):
                            upper = max(tile[2 * i, 2 * j, k], tile[2 * i, 2 * j + 1, k])
                            lower = max(tile[2 * i + 1, 2 * j, k], tile[2 * i + 1, 2 * j + 1, k])
                            output[y, x, k] = max(max(upper, lower) + bias[k], minimum)
                    else:
                        for k in range(channel_count):
                            output[y, x, k] = max(tile[i, j, k] + bias[k], minimum)
