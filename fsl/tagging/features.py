"""Frame embeddings of spectrogram segments, from a pretrained image network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import avg_pool1d, avg_pool2d, interpolate, pad

from fsl.config.tagger import TAGGER_MODEL
from fsl.encoders import hub
from fsl.encoders.resnet import ResNetStages
from fsl.errors import ShotcallerError
from fsl.files.hashing import hash_file
from fsl.nn.torch_state import configure_backends
from fsl.tagging.spectrogram import (
    COLUMNS_PER_FRAME,
    MARGIN_FRAMES,
    Resolution,
    compute_band_power,
    convert_to_image,
    estimate_noise_floor,
)

ENCODER_NAME = TAGGER_MODEL
IMAGE_SCALE_DB = 10
IMAGE_OFFSET = 1
PADDING_FRAMES = 4
ENVELOPE_STEPS = 4
NEIGHBOR_WIDTH_RATIO, NEIGHBOR_SHARE = 9, 0.4
MAX_NEIGHBOR_FRAMES = 2 * MARGIN_FRAMES - 1
# The widths in frames of the context view's maximum and of its mean, for short, then sustained sounds.
CONTEXT_WIDTHS = ((5, 41), (7, 1))
# Adjacent frequency rows of each stage that are averaged.
SECOND_STAGE_ROWS, THIRD_STAGE_ROWS = 2, 1


class SpectrogramEncoder:
    """Embeds audio at any resolution. `expected_sha256` is that of the weights that a model was taught with."""

    def __init__(self, device: str = "cpu", expected_sha256: str | None = None) -> None:
        directory: Path = hub.find_local_model(ENCODER_NAME, trusted=False) or hub.download_model(
            ENCODER_NAME, trusted=False
        )
        weights_path = directory / "model.safetensors"
        self.weights_sha256, self.device = hash_file(weights_path), device
        if expected_sha256 not in (None, self.weights_sha256):
            raise ShotcallerError(
                f"{weights_path} has SHA-256 {self.weights_sha256}, but the model was taught with {expected_sha256}."
            )
        configure_backends()
        self._network = ResNetStages(load_file(weights_path), device)

    def compute_power(self, audio: NDArray[np.float32], resolution: Resolution) -> tuple[Tensor, Tensor]:
        """Return band power, shape (bands, columns), and its noise floor, shape (bands, 1)."""
        power = compute_band_power(torch.from_numpy(audio).to(self.device), resolution)
        return power, estimate_noise_floor(power, is_sustained=resolution.is_sustained)

    def embed_audio(self, audio: NDArray[np.float32], resolution: Resolution) -> tuple[Tensor, Tensor]:
        """Return frame embeddings, shape (frames, dimensions), and the image, shape (bands, columns)."""
        image = convert_to_image(*self.compute_power(audio, resolution))
        return self.embed_image(image), image

    @torch.inference_mode()
    def embed_image(self, image: Tensor) -> Tensor:
        """Map decibels of shape (bands, columns) to (frames, dimensions). Frame i is centered on column 8 i."""
        column_count = image.shape[1]
        margin = PADDING_FRAMES * COLUMNS_PER_FRAME
        # Mirroring hides the ends of a recording, where zero padding would look like an onset.
        indices = np.pad(np.arange(column_count), (margin, margin + -column_count % 64), "symmetric")
        padded = image[:, torch.from_numpy(indices)] / IMAGE_SCALE_DB - IMAGE_OFFSET
        second, third = self._network(padded[None, None])
        second, third = avg_pool2d(second, (SECOND_STAGE_ROWS, 1)), avg_pool2d(third, (THIRD_STAGE_ROWS, 1))
        third = interpolate(third, (third.shape[2], 2 * third.shape[3] - 1), mode="bilinear", align_corners=True)
        frames = slice(PADDING_FRAMES, PADDING_FRAMES + -(-column_count // COLUMNS_PER_FRAME))
        return _concatenate_stages([maps[0, :, :, frames] for maps in (second, third)])


def _concatenate_stages(stages: Sequence[Tensor]) -> Tensor:
    flat = [maps.permute(2, 1, 0).flatten(1) for maps in stages]
    return torch.cat([values.sqrt() / values.shape[1] ** 0.5 for values in flat], dim=1)


def pool_frames(frames: Tensor, resolution: Resolution, width: int) -> Tensor:
    """Map (frames, dimensions) to (frames, 2, dimensions): the local view, then the context view."""
    return torch.stack([compute_local_view(frames, resolution, width), compute_context_view(frames, resolution)], dim=1)


def compute_local_view(frames: Tensor, resolution: Resolution, width: int) -> Tensor:
    """Average each frame of (frames, dimensions) over `width` frames, which is odd.

    A short call is recognized better together with its neighbors, so a longer average is mixed in for it.
    """
    weights = _build_average(len(frames), width)
    if not resolution.is_sustained:
        neighbor_width = min(NEIGHBOR_WIDTH_RATIO * width, MAX_NEIGHBOR_FRAMES)
        weights.lerp_(_build_average(len(frames), neighbor_width), NEIGHBOR_SHARE)
    return weights.to(frames) @ frames


def _build_average(frame_count: int, width: int) -> Tensor:
    """Return a banded matrix. For a segment's few hundred frames, its product is faster than cumulative sums."""
    band = torch.ones(frame_count, frame_count).triu_(-(width // 2)).tril_(width // 2)
    return band / band.sum(dim=1, keepdim=True)


def compute_context_view(frames: Tensor, resolution: Resolution) -> Tensor:
    """Return the mean of the local maxima around each of (frames, dimensions), which describes the frame's phrase."""
    width, mean_width = CONTEXT_WIDTHS[resolution.is_sustained]
    # Embeddings are not negative, so the padding is never the maximum.
    maxima, span = pad(frames, (0, 0, width // 2, width // 2)), 1
    while span < width:
        step = min(span, width - span)
        maxima, span = maxima[:-step].maximum(maxima[step:]), span + step
    return _build_average(len(frames), mean_width).to(frames) @ maxima if mean_width > 1 else maxima


def measure_frame_levels(image: Tensor) -> Tensor:
    """Return each frame's highest local level in decibels above the noise floor, shape (frames,)."""
    peaks = avg_pool2d(image[None], (4, 1)).amax(dim=1)
    return avg_pool1d(peaks, min(COLUMNS_PER_FRAME, image.shape[1]), COLUMNS_PER_FRAME, ceil_mode=True)[0]


def compute_band_levels(image: Tensor, frame_count: int) -> Tensor:
    """Map an image to its levels at equal steps within each frame, shape (frames, `ENVELOPE_STEPS`, bands)."""
    padded = pad(image, (1, COLUMNS_PER_FRAME + 1), mode="replicate")
    levels = avg_pool1d(padded, 3, COLUMNS_PER_FRAME // ENVELOPE_STEPS)
    return levels.T[: frame_count * ENVELOPE_STEPS].reshape(frame_count, ENVELOPE_STEPS, -1)
