"""`WinogradConvolution` against `conv2d`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.functional import conv2d

from fsl.nn.winograd import WinogradConvolution

# The first call compiles the kernels.
pytestmark = pytest.mark.slow


def make_inputs(shape, output_channel_count=24, seed=0):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(output_channel_count, shape[1], 3, 3, generator=generator) / (3 * shape[1] ** 0.5)
    bias = torch.randn(output_channel_count, generator=generator)
    maps = torch.randn(shape, generator=generator).contiguous(memory_format=torch.channels_last)
    return maps, weight, bias


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(1, 3, 1, 1), (1, 8, 4, 4), (1, 5, 2, 9), (2, 16, 13, 7), (1, 64, 32, 550), (1, 128, 16, 276), (1, 256, 8, 138)],
)
def test_output_equals_conv2d(shape, relu):
    maps, weight, bias = make_inputs(shape, output_channel_count=max(shape[1], 6))
    expected = conv2d(maps, weight, bias, padding=1)
    actual = WinogradConvolution(weight, bias, relu=relu)(maps)
    torch.testing.assert_close(actual, expected.relu() if relu else expected, rtol=0, atol=2e-4)


def test_output_is_channels_last():
    maps, weight, bias = make_inputs((1, 8, 6, 10))
    assert WinogradConvolution(weight, bias, relu=True)(maps).is_contiguous(memory_format=torch.channels_last)


def test_threads_share_instance_across_input_sizes():
    _, weight, bias = make_inputs((1, 16, 1, 1))
    convolution = WinogradConvolution(weight, bias, relu=False)
    inputs = [make_inputs((1, 16, 9, 40 + seed % 5), seed=seed)[0] for seed in range(24)]
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(convolution, inputs))
    torch.testing.assert_close(actual, [conv2d(maps, weight, bias, padding=1) for maps in inputs], rtol=0, atol=2e-4)


def test_wrong_channel_count_is_rejected():
    maps, weight, bias = make_inputs((1, 8, 6, 10))
    with pytest.raises(ValueError, match=r"\(batch, 8, rows, columns\)"):
        WinogradConvolution(weight, bias, relu=True)(maps[:, :4])
