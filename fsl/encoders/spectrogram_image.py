"""A clip's spectrogram as a grey image, at any sample rate and duration."""

import math

import torch
from torch import Tensor, nn

from fsl.encoders.band_filters import build_filter_bank
from fsl.nn.onednn_linear import apply_linear

# Shorter clips get a proportionally shorter hop, and longer ones a wider image.
REFERENCE_SECONDS = 1.0
# Shorter clips are of brief calls, which a nearly linear frequency scale resolves better.
MIN_SUSTAINED_SECONDS = 0.75
WINDOW_HOPS = 2
# Unlike decibels, a power law does not amplify the fluctuations of quiet bands.
POWER_EXPONENT = 0.15
IMAGE_CONTRAST = 1.2
MIN_POWER = 1e-20


def compute_band_power(
    audio: Tensor, band_count: int, hop_length: int, window_length: int, *, is_sustained: bool
) -> Tensor:
    """Map `audio` (clips, samples) to power (clips, band_count, samples // hop_length + 1). Lengths are in samples."""
    fft_length = 2 ** math.ceil(math.log2(window_length))
    spectrum = torch.stft(
        audio,
        fft_length,
        hop_length,
        window_length,
        torch.hann_window(window_length, device=audio.device),
        pad_mode="reflect" if audio.shape[1] > fft_length else "constant",
        return_complex=True,
    ).mT
    filters = build_filter_bank(band_count, fft_length, is_sustained, audio.device)
    return apply_linear(spectrum.real.square() + spectrum.imag.square(), filters).mT


class SpectrogramImage(nn.Module):
    """Maps audio at `rate` Hz to an image of `size` bands, with `size` columns for up to 1 s.

    The bands cover the whole spectrum, and the image does not depend on the clip's gain.
    """

    def __init__(self, rate: int, size: int) -> None:
        super().__init__()
        self._rate, self._size = rate, size

    def forward(self, audio: Tensor) -> Tensor:
        """Map `audio` (clips, samples) to (clips, 1, bands, columns)."""
        sample_count = audio.shape[1]
        hop_length = max(1, int(min(sample_count, REFERENCE_SECONDS * self._rate) / self._size))
        # A shorter window would have fewer frequency bins than the image has bands.
        window_length = max(WINDOW_HOPS * hop_length, 2 * self._size)
        is_sustained = sample_count >= MIN_SUSTAINED_SECONDS * self._rate
        power = compute_band_power(audio, self._size, hop_length, window_length, is_sustained=is_sustained)
        column_count = max(self._size, sample_count // hop_length)
        levels = power[:, None, :, :column_count].contiguous().add_(MIN_POWER).log_().mul_(POWER_EXPONENT).exp_()
        return IMAGE_CONTRAST * (levels / levels.mean((2, 3), keepdim=True) - 1)
