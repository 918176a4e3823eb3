"""timm's image models on a spectrogram. An embedding has middle layers, pooled over time and groups of bands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, interpolate

from fsl.encoders.checkpoints import format_cause, read_checkpoint, read_model_config
from fsl.encoders.layers import select_layer_indices
from fsl.encoders.resnet import ResNetBlocks, list_stage_blocks
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram_image import SpectrogramImage
from fsl.errors import ShotcallerError

# In bands, and columns per second. A model with a fixed input size gets the larger image, resized.
IMAGE_SIZE, RESIZED_IMAGE_SIZE = 64, 128
FREQUENCY_GROUPS = 4
# The stages with strides of 4, 8 and 16.
DEFAULT_STAGES = (1, 2, 3)
# These run in `ResNetBlocks`, without importing timm.
NATIVE_ARCHITECTURES = ("resnet18", "resnet34")
RESNET_STAGE_COUNT = 4


class ImageEncoder(nn.Module):
    """Pools the feature maps that `network` returns for the spectrogram of audio at `rate` Hz."""

    def __init__(self, network: nn.Module, rate: int) -> None:
        super().__init__()
        self.network, self.rate = network, rate
        is_resized = isinstance(network, TimmLayers) and network.fixed_size
        self.prepare = SpectrogramImage(rate, RESIZED_IMAGE_SIZE if is_resized else IMAGE_SIZE)

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` (clips, 1, bands, columns) to (clips, dimensions)."""
        band_means = [maps.float().mean(dim=3) for maps in self.network(images)]
        return torch.cat([adaptive_avg_pool1d(means, FREQUENCY_GROUPS).flatten(1) for means in band_means], dim=1)


class TimmLayers(nn.Module):
    """Returns the feature maps at `indices` of a timm `network`, for grey images."""

    def __init__(self, network: Any, indices: Sequence[int]) -> None:
        super().__init__()
        self.network, self._indices = network, list(indices)
        config = network.pretrained_cfg
        self._channel_count, *input_size = config["input_size"]
        self.fixed_size = input_size if config.get("fixed_input_size") else None

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map (clips, 1, rows, columns) to a (clips, channels, rows, columns) tensor for each index."""
        if self.fixed_size:
            images = interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        maps: list[Tensor] = self.network.forward_intermediates(
            images.expand(-1, self._channel_count, -1, -1), self._indices, stop_early=True, intermediates_only=True
        )
        return maps


def create_encoder(spec: EncoderSpec) -> ImageEncoder:
    """Load the timm model in the directory `spec.weights`, for audio at `spec.sample_rate` Hz."""
    assert spec.weights and spec.sample_rate, "resolve_encoder sets weights and sample_rate for every timm: encoder"
    config = read_model_config(spec)
    if "architecture" not in config:
        raise ShotcallerError(f"{spec.name} is not a timm model: its config.json has no 'architecture'. Try hf:.")
    is_native = config["architecture"] in NATIVE_ARCHITECTURES and not config.get("model_args")
    try:
        network = _load_resnet(spec) if is_native else _load_timm_model(spec, spec.weights)
    except (RuntimeError, KeyError, OSError, SafetensorError) as error:
        raise ShotcallerError(f"{spec.name} can't be loaded: {format_cause(error)}") from None
    return ImageEncoder(network, spec.sample_rate)


def _load_resnet(spec: EncoderSpec) -> ResNetBlocks:
    state = read_checkpoint(spec)
    stages = [index + 1 for index in select_layer_indices(spec, RESNET_STAGE_COUNT, DEFAULT_STAGES)]
    block_groups = [
        [prefix for stage in range(previous + 1, last + 1) for prefix in list_stage_blocks(state, stage)]
        for previous, last in zip([0, *stages], stages, strict=False)
    ]
    return ResNetBlocks(state, block_groups)


def _load_timm_model(spec: EncoderSpec, directory: Path) -> TimmLayers:
    import timm

    network: Any = timm.create_model(f"local-dir:{directory}", pretrained=True)
    if not hasattr(network, "forward_intermediates"):
        raise ShotcallerError(f"{spec.name} can't be used: timm's {type(network).__name__} exposes no middle layers.")
    strides = [feature["reduction"] for feature in network.feature_info]
    # The stem is not counted, so that layer 1 of every convolutional network has a stride of 4.
    first_index = sum(stride < 4 for stride in strides)
    layer_count = len(strides) - first_index
    is_hierarchical = len(set(strides)) > 1 and max(DEFAULT_STAGES) <= layer_count <= RESNET_STAGE_COUNT + 1
    indices = select_layer_indices(spec, layer_count, DEFAULT_STAGES if is_hierarchical else [(layer_count + 1) // 2])
    return TimmLayers(network, [first_index + index for index in indices])
