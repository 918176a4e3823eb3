"""Statistics of sound texture, after McDermott and Simoncelli (2011). It has no weights.

They describe what a small spectrogram image cannot resolve: fast amplitude modulation, and fine spectral structure.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram_image import MIN_POWER, POWER_EXPONENT, compute_band_power

# A longer clip's statistics are the mean over segments of this duration.
SEGMENT_SECONDS = 1.0
ENVELOPE_BANDS, ENVELOPE_FRAMES = 16, 500
# In cycles per segment.
MODULATION_EDGES = (1, 3, 5, 9, 17, 33, 65, 129, 251)
# The distances in bands at which envelopes are correlated.
CORRELATION_OFFSETS = (1, 2, 4, 8)
SPECTRUM_FRAMES, MIN_FFT_LENGTH = 9, 2_048
SPECTRUM_SCALES = 5
# As fractions of the Nyquist frequency.
OCTAVE_EDGES = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
EPSILON = 1e-6


class TextureStatistics(nn.Module):
    """Embeds audio at `rate` Hz. The embedding does not depend on gain."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.rate = rate

    def prepare(self, audio: Tensor) -> Tensor:
        """Map `audio` (clips, samples) to the statistics of each segment, shape (clips, segments, dimensions)."""
        audio = pad(audio, (0, max(0, 2 * ENVELOPE_FRAMES - audio.shape[1])))
        segment_count = max(1, round(audio.shape[1] / (SEGMENT_SECONDS * self.rate)))
        segment_length = audio.shape[1] // segment_count
        segments = audio.unfold(1, segment_length, segment_length).flatten(0, 1)
        segments = segments / segments.abs().amax(1, keepdim=True).clamp(min=MIN_POWER)
        statistics = torch.cat([_describe_envelopes(segments), _describe_spectra(segments)], dim=1)
        return statistics.view(len(audio), segment_count, -1)

    def forward(self, statistics: Tensor) -> Tensor:
        """Map (clips, segments, dimensions) to (clips, dimensions)."""
        return statistics.mean(1)


def _describe_envelopes(audio: Tensor) -> Tensor:
    """Return each band's modulation spectrum, skewness and kurtosis, and the correlations between bands."""
    hop_length = audio.shape[1] // ENVELOPE_FRAMES
    power = compute_band_power(audio, ENVELOPE_BANDS, hop_length, 2 * hop_length, is_sustained=True)
    envelopes = power[..., :ENVELOPE_FRAMES].contiguous().add_(EPSILON**2).log_().mul_(POWER_EXPONENT).exp_()
    deviations = envelopes / envelopes.mean(2, keepdim=True) - 1
    spectrum = torch.fft.rfft(deviations * torch.hann_window(ENVELOPE_FRAMES, device=audio.device))
    modulation = spectrum.real.square() + spectrum.imag.square()
    scores = deviations / (deviations.square().mean(2, keepdim=True) + EPSILON).sqrt()
    squares = scores.square()
    statistics = [
        *((modulation[..., low:high].mean(2) + EPSILON).log() for low, high in itertools.pairwise(MODULATION_EDGES)),
        (squares * scores).mean(2).asinh(),
        (squares.square().mean(2) + EPSILON).log(),
        *((scores[:, offset:] * scores[:, :-offset]).mean(2) for offset in CORRELATION_OFFSETS),
    ]
    return torch.cat(statistics, dim=1)


def _describe_spectra(audio: Tensor) -> Tensor:
    """Return the strength and the stability over time of the log spectrum's ripple, by octave and ripple scale."""
    window_length = 2 ** round(math.log2(audio.shape[1] / (SPECTRUM_FRAMES - 1)))
    frames = audio.unfold(1, window_length, (audio.shape[1] - window_length) // (SPECTRUM_FRAMES - 1))
    window = torch.hann_window(window_length, device=audio.device)
    spectrum = torch.fft.rfft(frames * window, max(window_length, MIN_FFT_LENGTH))[..., :-1]
    levels = (spectrum.real.square() + spectrum.imag.square() + EPSILON**2).log()
    statistics = []
    for _ in range(SPECTRUM_SCALES):
        slopes = pad(levels.diff(dim=2), (1, 0))
        for low, high in itertools.pairwise(round(edge * slopes.shape[2]) for edge in OCTAVE_EDGES):
            octave = slopes[..., low:high]
            frame_energies = octave.square().mean(2) + EPSILON
            energy = frame_energies.mean(1)
            steady_energy = octave.mean(1).square().mean(1) + EPSILON
            persistence = (octave[:, 1:] * octave[:, :-1]).mean((1, 2)) / energy
            statistics += [energy.log(), steady_energy.log(), frame_energies.amax(1).log(), persistence]
        levels = (levels[..., 0::2] + levels[..., 1::2]) / 2
    return torch.stack(statistics, dim=1)


def create_encoder(spec: EncoderSpec) -> TextureStatistics:
    """Return the encoder for audio at `spec.sample_rate` Hz."""
    assert spec.sample_rate, "resolve_encoder sets sample_rate if info.uses_mix_rate"
    return TextureStatistics(spec.sample_rate)
