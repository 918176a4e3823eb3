"""OpenL3's audio network (Cramer et al., 2019), with the official Keras weights or trained from scratch."""

import gzip
import io
import itertools
import zlib
from functools import cached_property
from pathlib import Path
from typing import cast

import h5py
import librosa
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad

from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError
from fsl.nn.onednn_linear import HAS_ONEDNN
from fsl.nn.winograd import WinogradStack

RATE = 48_000
HOP = 242
# The input length of the published networks, and the `openl3` package's default `hop_size` of 0.1 s.
WINDOW_SAMPLES = RATE
WINDOW_HOP_SAMPLES = RATE // 10
CHANNELS = (1, 64, 64, 128, 128, 256, 256, 512, 512)
POOLED_AFTER = (1, 3, 5)
RANGE_DB = 80


class Spectrogram(nn.Module):
    """The front end of the `openl3` package: decibels of the magnitude, below the clip's own maximum."""

    window: Tensor
    filters: Tensor | None

    def __init__(self, bands: str) -> None:
        super().__init__()
        fft_size = 512 if bands == "linear" else 2048
        mel_filters = None if bands == "linear" else librosa.filters.mel(sr=RATE, n_fft=fft_size, n_mels=int(bands[3:]))
        self.register_buffer(
            "filters", None if mel_filters is None else torch.from_numpy(mel_filters), persistent=False
        )
        self.register_buffer("window", torch.hann_window(fft_size), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        fft_size, sample_count = len(self.window), audio.shape[1]
        if self.filters is not None:
            audio = pad(audio, (0, (sample_count - 1) // HOP * HOP + fft_size - sample_count))
        spectrum = torch.stft(audio, fft_size, HOP, window=self.window, center=False, return_complex=True)
        magnitude = (spectrum.real.square() + spectrum.imag.square()).sqrt()
        decibels = 10 * (magnitude if self.filters is None else self.filters @ magnitude).clamp(min=1e-10).log10()
        return (decibels - decibels.amax((1, 2), keepdim=True)).clamp(min=-RANGE_DB)


class WindowedSpectrogram(Spectrogram):
    """The spectrogram of each 1 s window, framed as the `openl3` package does with `center=False`."""

    def forward(self, audio: Tensor) -> Tensor:
        """Map (clips, samples) to (clips, windows, bands, frames). The last window is padded with zeros."""
        excess_samples = audio.shape[1] - WINDOW_SAMPLES
        padding = -excess_samples if excess_samples < 0 else -excess_samples % WINDOW_HOP_SAMPLES
        windows = pad(audio, (0, padding)).unfold(1, WINDOW_SAMPLES, WINDOW_HOP_SAMPLES)
        compute_spectrogram = super().forward
        return torch.stack([compute_spectrogram(window) for window in windows.unbind(1)], dim=1)


class OpenL3(nn.Module):
    """The network on one window. `bands` is `mel256`, `mel128` or `linear`, and `size` is 512 or 6144."""

    rate = RATE

    def __init__(self, bands: str = "mel256", size: int = 512) -> None:
        super().__init__()
        self.prepare = Spectrogram(bands)
        self._pool_size = None if size == 512 else (4 if bands == "mel128" else 8, 8)
        # Each convolution follows a batch norm, and each batch norm but the first is followed by a ReLU.
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels, eps=1e-3) for channels in CHANNELS[:-1])
        self.convs = nn.ModuleList(nn.Conv2d(*sizes, 3, padding=1) for sizes in itertools.pairwise(CHANNELS))

    def forward(self, bands: Tensor) -> Tensor:
        maps = self.norms[0](bands[:, None])
        is_cpu_inference = maps.is_cpu and torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")
        maps = self._winograd(maps) if is_cpu_inference and HAS_ONEDNN else self.convolve_directly(maps)
        if self._pool_size is None:
            return maps.amax((2, 3))
        return max_pool2d(maps, self._pool_size).permute(0, 2, 3, 1).flatten(1)

    def convolve_directly(self, maps: Tensor) -> Tensor:
        """Apply the convolution blocks to `maps` (clips, 1, bands, frames) with torch's layers."""
        for index, conv in enumerate(self.convs):
            maps = conv(maps).contiguous(memory_format=torch.channels_last)
            if index + 1 < len(self.norms):
                maps = self.norms[index + 1](maps)
                maps = (max_pool2d(maps, 2) if index in POOLED_AFTER else maps).relu()
        return maps

    @cached_property
    def _winograd(self) -> WinogradStack:
        convolutions = cast("list[nn.Conv2d]", list(self.convs))
        norms = cast("list[nn.BatchNorm2d]", list(self.norms))
        return WinogradStack(convolutions, norms[1:], POOLED_AFTER)

    def load_keras(self, path: Path) -> None:
        """Copy the weights from the Keras file `path` (`.h5` or `.h5.gz`) into this network."""
        targets: list[Tensor] = []
        for norm, conv in zip(self.norms, self.convs, strict=True):
            norm_state, conv_state = norm.state_dict(), conv.state_dict()
            targets += [norm_state[name] for name in ("weight", "bias", "running_mean", "running_var")]
            targets += [conv_state["weight"].permute(2, 3, 1, 0), conv_state["bias"]]
        try:
            arrays = _read_keras_arrays(path)
        except OSError, EOFError, KeyError, zlib.error:
            arrays = []
        if [array.shape for array in arrays] != [tuple(target.shape) for target in targets]:
            raise ShotcallerError(f"{path} is damaged, or is not an OpenL3 audio model's weights of version 0.4.0.")
        with torch.no_grad():
            for target, array in zip(targets, arrays, strict=True):
                target.copy_(torch.from_numpy(array))


class WindowedOpenL3(OpenL3):
    """The pretrained encoder. A clip's embedding is the mean over its windows, so its size is fixed."""

    def __init__(self, bands: str = "mel256", size: int = 512) -> None:
        super().__init__(bands, size)
        self.prepare = WindowedSpectrogram(bands)

    def forward(self, bands: Tensor) -> Tensor:
        """Map (clips, windows, bands, frames) to (clips, size)."""
        # One window index at a time, so that the activations' memory does not grow with the clips' length.
        embed_window = super().forward
        return torch.stack([embed_window(window).float() for window in bands.unbind(1)]).mean(dim=0)


def _read_keras_arrays(path: Path) -> list[NDArray[np.float32]]:
    """Return the arrays in file order, because layer names differ between files and do not encode the order."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    with h5py.File(io.BytesIO(content)) as file:
        layers = [file[name] for name in file.attrs["layer_names"]]
        return [layer[name][()] for layer in layers for name in layer.attrs["weight_names"]]


def create_encoder(spec: EncoderSpec) -> OpenL3:
    """Return the variant that `spec` names: with its Keras weights, or randomly initialized if trainable."""
    bands, _, size = spec.info.variant.split("-")
    if spec.info.trainable:
        return OpenL3(bands, int(size))
    assert spec.weights, "resolve_encoder sets weights for every pretrained encoder"
    network = WindowedOpenL3(bands, int(size))
    network.load_keras(spec.weights)
    return network
