"""Mel spectrograms in torch, with librosa's filters."""

import math

import librosa
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

RATE = 16_000
WINDOW = 400
HOP = 160
HTK_RANGE_DB = 120
KALDI_LOWEST_HERTZ, KALDI_PREEMPHASIS = 20, 0.97


class MelPower(nn.Module):
    """Mel power of 16 kHz audio, with centred 25 ms windows every 10 ms. `htk` selects unnormalized HTK bands."""

    window: Tensor
    filters: Tensor

    def __init__(
        self, *, n_fft: int, n_mels: int, window: int = WINDOW, lowest_hertz: float = 0, htk: bool = False
    ) -> None:
        super().__init__()
        self.n_fft = n_fft
        filters = librosa.filters.mel(
            sr=RATE, n_fft=n_fft, n_mels=n_mels, fmin=lowest_hertz, htk=htk, norm=None if htk else "slaney"
        )
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)
        self.register_buffer("window", torch.hann_window(window), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Map (clips, samples) to (clips, mels, frames)."""
        audio = pad(audio, (0, max(0, self.n_fft - audio.shape[1])))
        spectrum = torch.stft(audio, self.n_fft, HOP, len(self.window), self.window, return_complex=True)
        return self.filters @ (spectrum.real.square() + spectrum.imag.square())


class LogMel(MelPower):
    """The papers' input: 64 bands in decibels, from a 64 ms transform."""

    def __init__(
        self, *, n_fft: int = 1024, window: int = WINDOW, lowest_hertz: float = 0, floor: float = 1e-12
    ) -> None:
        super().__init__(n_fft=n_fft, n_mels=64, window=window, lowest_hertz=lowest_hertz)
        self._floor = floor

    def forward(self, audio: Tensor) -> Tensor:
        return 10 * super().forward(audio).clamp(min=self._floor).log10()


class HtkLogMel(MelPower):
    """The input of CED and Dasheng: `band_count` HTK bands in decibels, from a 32 ms window."""

    def __init__(self, band_count: int) -> None:
        super().__init__(n_fft=512, n_mels=band_count, window=512, htk=True)

    def forward(self, audio: Tensor) -> Tensor:
        decibels = 10 * super().forward(audio).clamp(min=1e-10).log10()
        return decibels.maximum(decibels.amax((1, 2), keepdim=True) - HTK_RANGE_DB)


class KaldiLogMel(nn.Module):
    """Kaldi's `fbank` of audio at `rate` Hz, with `band_count` bands and a 25 ms Hann window every 10 ms."""

    window: Tensor
    filters: Tensor

    def __init__(self, rate: int, band_count: int) -> None:
        super().__init__()
        window_length, self._hop_length = WINDOW * rate // RATE, HOP * rate // RATE
        self._fft_length = 2 ** math.ceil(math.log2(window_length))
        # The triangles are linear in mels, where librosa's are linear in Hz.
        bin_mels = torch.from_numpy(
            librosa.hz_to_mel(librosa.fft_frequencies(sr=rate, n_fft=self._fft_length), htk=True)
        )
        edges = torch.linspace(librosa.hz_to_mel(KALDI_LOWEST_HERTZ, htk=True), float(bin_mels[-1]), band_count + 2)
        filters = (1 - (bin_mels - edges[1:-1, None]).abs() / (edges[1] - edges[0])).clamp(min=0)
        self.register_buffer("filters", filters.float(), persistent=False)
        self.register_buffer("window", torch.hann_window(window_length, periodic=False), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Map (clips, samples) to the natural log of power, shape (clips, bands, frames)."""
        frames = audio.unfold(1, len(self.window), self._hop_length)
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - KALDI_PREEMPHASIS * pad(frames, (1, 0), mode="replicate")[..., :-1]
        spectrum = torch.fft.rfft(frames * self.window, self._fft_length).mT
        power: Tensor = self.filters @ (spectrum.real.square() + spectrum.imag.square())
        return power.clamp(min=torch.finfo(torch.float32).eps).log()


def pad_frames(bands: Tensor, min_frame_count: int) -> Tensor:
    """Repeat the last frame of `bands` (clips, bands, frames) until there are `min_frame_count`, for pooling."""
    missing_count = min_frame_count - bands.shape[2]
    return pad(bands, (0, missing_count), mode="replicate") if missing_count > 0 else bands
