"""CNN14 of the PANNs (Kong et al., 2020). Its layers keep the published checkpoint's names."""

import hashlib
import io
import itertools
import pickle
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, dropout

from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import RATE, LogMel, pad_frames
from fsl.errors import ShotcallerError
from fsl.files.hashing import compute_digest
from fsl.store.artifacts import Store

CHANNELS = (1, 64, 128, 256, 512, 1024, 2048)
MIN_FRAME_COUNT = 32
CONVERTED_FILE = "cnn14.safetensors"


class FrontEndOptions(TypedDict):
    """The keyword arguments of `LogMel`."""

    n_fft: int
    window: int
    lowest_hertz: float
    floor: float


CHECKPOINT_FRONT_END = FrontEndOptions(n_fft=512, window=512, lowest_hertz=50, floor=1e-10)


class _ConvolutionBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            nn.Conv2d(size, output_channels, 3, padding=1, bias=False) for size in (input_channels, output_channels)
        )
        self.bn1, self.bn2 = nn.BatchNorm2d(output_channels), nn.BatchNorm2d(output_channels)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.bn1(self.conv1(maps)).relu()
        return torch.relu(self.bn2(self.conv2(maps)))


class Cnn14(nn.Module):
    """Maps the output of `front_end`, shape (clips, 64, frames), to embeddings of shape (clips, 2048)."""

    rate = RATE

    def __init__(self, front_end: LogMel) -> None:
        super().__init__()
        self.prepare = front_end
        self.bn0 = nn.BatchNorm1d(64)
        self._blocks = [_ConvolutionBlock(*sizes) for sizes in itertools.pairwise(CHANNELS)]
        for number, block in enumerate(self._blocks, start=1):
            self.add_module(f"conv_block{number}", block)
        self.fc1 = nn.Linear(CHANNELS[-1], CHANNELS[-1])

    def forward(self, bands: Tensor) -> Tensor:
        maps = self.bn0(pad_frames(bands, MIN_FRAME_COUNT)).transpose(1, 2)[:, None]
        for block in self._blocks:
            maps = block(maps) if block is self._blocks[-1] else avg_pool2d(block(maps), 2)
            maps = dropout(maps, 0.2, self.training)
        frames = maps.mean(dim=3)
        pooled = dropout(frames.amax(dim=2) + frames.mean(dim=2), 0.5, self.training)
        embeddings: Tensor = self.fc1(pooled).relu()
        return embeddings


def create_encoder(spec: EncoderSpec) -> Cnn14:
    """Return CNN14 with the checkpoint at `spec.weights`, or randomly initialized if that is None."""
    network = Cnn14(LogMel(**CHECKPOINT_FRONT_END) if spec.weights else LogMel())
    if spec.weights and not spec.trained:
        try:
            checkpoint = (
                _load_converted_checkpoint(spec, spec.conversion_store)
                if spec.conversion_store
                else _read_checkpoint(spec.weights)
            )
            network.load_state_dict({name: checkpoint[name] for name in network.state_dict()})
        except pickle.UnpicklingError, RuntimeError, LookupError, EOFError, TypeError:
            raise ShotcallerError(f"{spec.weights} is not the published 16 kHz CNN14 checkpoint.") from None
    return network


def _load_converted_checkpoint(spec: EncoderSpec, store: Store) -> dict[str, Tensor]:
    """Convert the published checkpoint to safetensors once. The restricted loader rejects its pre-zip format."""

    def convert_checkpoint(output_directory: Path) -> None:
        assert spec.weights
        # The same bytes are verified and unpickled, so the file cannot be replaced in between.
        content = spec.weights.read_bytes()
        if (actual := hashlib.sha256(content).hexdigest()) != spec.weights_hash:
            raise ShotcallerError(f"{spec.weights}: checksum mismatch: expected {spec.weights_hash}, got {actual}.")
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)["model"]
        (output_directory / CONVERTED_FILE).write_bytes(
            save({name: value.contiguous() for name, value in state.items()})
        )

    directory = store.get_artifact_directory("weights", compute_digest("safetensors", spec.weights_hash))
    store.build_artifact(directory, convert_checkpoint)
    return load_file(directory / CONVERTED_FILE)


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read with torch's restricted loader, which builds tensors and plain arrays but runs no code."""
    reconstruct_array: Any = np.empty(0).__reduce__()[0]
    safe_globals: list[Any] = [
        (reconstruct_array, "numpy.core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
        np.dtypes.Int64DType,
    ]
    with torch.serialization.safe_globals([*safe_globals, reconstruct_array]):
        state: dict[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)["model"]
    return state
