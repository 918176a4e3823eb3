"""Conv4 (Wang et al., WASPAA 2021, section 3.1): four convolution blocks, trained on the base classes."""

import itertools

import torch
from torch import Tensor, nn

from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import RATE, LogMel, pad_frames
from fsl.nn.convolution_blocks import apply_blocks

CHANNELS = (1, 64, 64, 128, 128)
MIN_FRAME_COUNT = 16


class Conv4(nn.Module):
    rate = RATE

    def __init__(self) -> None:
        super().__init__()
        self.prepare = LogMel()
        layers: list[nn.Module] = []
        for input_channels, output_channels in itertools.pairwise(CHANNELS):
            # Pooling before the ReLU gives the same values for a quarter of the work.
            layers += [
                nn.Conv2d(input_channels, output_channels, 3, padding=1),
                nn.BatchNorm2d(output_channels),
                nn.MaxPool2d(2),
                nn.ReLU(),
            ]
        self.blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, bands: Tensor) -> Tensor:
        """Map log-mel `bands` in dB (clips, mels, frames) to (clips, dimensions)."""
        if not bands.is_cpu or torch.is_autocast_enabled("cpu"):
            return self.apply_torch_layers(bands)
        convolutions = [layer for layer in self.blocks if isinstance(layer, nn.Conv2d)]
        norms = [layer for layer in self.blocks if isinstance(layer, nn.BatchNorm2d)]
        return apply_blocks(_convert_to_images(bands), convolutions, norms).flatten(1)

    def apply_torch_layers(self, bands: Tensor) -> Tensor:
        """As `forward`, on any device and in any precision."""
        maps: Tensor = self.blocks(_convert_to_images(bands))
        return maps.flatten(1)


def _convert_to_images(bands: Tensor) -> Tensor:
    # Decibels near -60 would lose their detail in reduced precision. The batch norm undoes any scale.
    return (pad_frames(bands, MIN_FRAME_COUNT)[:, None] + 60) / 20


def create_encoder(spec: EncoderSpec) -> Conv4:
    """Return a randomly initialized Conv4."""
    return Conv4()
