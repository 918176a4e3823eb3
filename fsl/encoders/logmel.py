"""Statistics of a log-mel spectrogram over time: the baseline for encoders with weights."""

import torch
from torch import Tensor, nn

from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import RATE, LogMel


class LogMelStatistics(nn.Module):
    rate = RATE

    def __init__(self) -> None:
        super().__init__()
        self.prepare = LogMel()

    def forward(self, bands: Tensor) -> Tensor:
        """Map `bands` in dB (clips, mels, frames) to (clips, 4 * mels)."""
        mean_absolute_delta = bands.diff(dim=2).abs().mean(2)
        return torch.cat([bands.mean(2), bands.std(2), bands.amax(2), mean_absolute_delta], dim=1)


def create_encoder(spec: EncoderSpec) -> LogMelStatistics:
    """Return the encoder, which has no weights."""
    return LogMelStatistics()
