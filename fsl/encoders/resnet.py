"""ResNet-18 and ResNet-34 (He et al., 2016) for inference on a one-channel image, such as a spectrogram."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d
from torch.nn.utils import fuse_conv_bn_weights

from fsl.nn.winograd import WinogradConvolution

BATCH_NORM_EPSILON = 1e-5


class _FoldedConvolution(nn.Module):
    """A convolution and its batch normalization. Unlike `nn.Conv2d`, it initializes no weights."""

    def __init__(self, state: Mapping[str, Tensor], convolution: str, batch_norm: str, stride: int) -> None:
        super().__init__()
        mean, variance = (state[f"{batch_norm}.{name}"] for name in ("running_mean", "running_var"))
        scale, shift = (state[f"{batch_norm}.{name}"] for name in ("weight", "bias"))
        self.weight, self.bias = fuse_conv_bn_weights(
            state[f"{convolution}.weight"], None, mean, variance, BATCH_NORM_EPSILON, scale, shift
        )
        self.stride = stride

    def forward(self, maps: Tensor) -> Tensor:
        return conv2d(maps, self.weight, self.bias, self.stride, self.weight.shape[-1] // 2)


class _BlockConvolution(nn.Module):
    """A 3x3 convolution, computed by Winograd's algorithm if its stride is 1 and its input is float32 on the CPU."""

    def __init__(self, layer: _FoldedConvolution, *, relu: bool) -> None:
        super().__init__()
        self.layer, self._relu = layer, relu

    @cached_property
    def _winograd(self) -> WinogradConvolution:
        return WinogradConvolution(self.layer.weight, self.layer.bias, relu=self._relu)

    def forward(self, maps: Tensor) -> Tensor:
        is_cpu_float32 = maps.is_cpu and not torch.is_autocast_enabled("cpu")
        if is_cpu_float32 and self.layer.stride == 1:
            return self._winograd.forward(maps)
        output: Tensor = self.layer(maps)
        return output.relu_() if self._relu else output


class _ResidualBlock(nn.Module):
    def __init__(self, state: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()
        is_strided = f"{prefix}.downsample.0.weight" in state
        first = _FoldedConvolution(state, f"{prefix}.conv1", f"{prefix}.bn1", 2 if is_strided else 1)
        self.first = _BlockConvolution(first, relu=True)
        self.second = _BlockConvolution(_FoldedConvolution(state, f"{prefix}.conv2", f"{prefix}.bn2", 1), relu=False)
        self.shortcut = (
            _FoldedConvolution(state, f"{prefix}.downsample.0", f"{prefix}.downsample.1", 2)
            if is_strided
            else nn.Identity()
        )

    def forward(self, maps: Tensor) -> Tensor:
        output: Tensor = self.second(self.first(maps))
        return output.add_(self.shortcut(maps)).relu_()


def list_stage_blocks(state: Mapping[str, Tensor], stage: int) -> list[str]:
    """Return the prefixes of the residual blocks of `stage`, from 1, in `state`."""
    prefixes = (f"layer{stage}.{index}" for index in itertools.count())
    return list(itertools.takewhile(lambda prefix: f"{prefix}.conv1.weight" in state, prefixes))


class ResNetBlocks(nn.Module):
    """The stem, then each group of residual blocks in `block_groups`. `state` has timm's parameter names."""

    def __init__(self, state: Mapping[str, Tensor], block_groups: Sequence[Sequence[str]]) -> None:
        super().__init__()
        # Summing the RGB kernels equals repeating a grey image three times.
        grey_state = {**state, "conv1.weight": state["conv1.weight"].sum(dim=1, keepdim=True)}
        self.stem = _FoldedConvolution(grey_state, "conv1", "bn1", 2)
        self.groups = nn.ModuleList(
            nn.Sequential(*(_ResidualBlock(state, prefix) for prefix in prefixes)) for prefixes in block_groups
        )
        self.to(memory_format=torch.channels_last).requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map (batch, 1, h, w) to the output of each group, of shape (batch, channels, rows, columns)."""
        maps = max_pool2d(self.stem(images).contiguous(memory_format=torch.channels_last), 3, 2, 1).relu_()
        return tuple(maps := group(maps) for group in self.groups)


class ResNetStages(ResNetBlocks):
    """ResNet-18 up to the first block of stage 3, on `device`.

    It maps (batch, 1, h, w) to (batch, 128, h / 8, w / 8) and (batch, 256, h / 16, w / 16).
    """

    def __init__(self, state: Mapping[str, Tensor], device: str) -> None:
        super().__init__(state, [list_stage_blocks(state, 1) + list_stage_blocks(state, 2), ["layer3.0"]])
        self.to(device)
