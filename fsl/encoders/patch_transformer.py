"""A vision transformer on patches of a spectrogram, which CED, Dasheng, EAT and Bird-MAE all are."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm

from fsl.encoders.windows import split_windows

NORM_EPSILON = 1e-6
FRAMES_PER_SECOND = 100
# A frame spans at most this many hops.
FRAME_HOPS = 4


@dataclass(frozen=True)
class PatchStem:
    """The tensors that turn a spectrogram into tokens, with time before frequency in every shape."""

    # Shape (bands,). The spectrogram is multiplied by the scales, and the offsets are added.
    band_scales: Tensor
    band_offsets: Tensor
    # Shapes (width, 1, frames, bands) and (width,). Patches do not overlap.
    kernels: Tensor
    bias: Tensor
    # Shape (time patches, frequency patches, width).
    positions: Tensor
    # Shape (tokens, width): zero or one class token, with its position added.
    class_tokens: Tensor
    # Shape (2, width): the weight and bias of a layer norm. Only networks with post-norm blocks have one.
    token_norm: Tensor | None = None


class PatchTransformer(nn.Module):
    """Concatenates the means of the patch tokens at `layer_indices` of `blocks`, which are timm's.

    `front_end` maps audio (clips, samples) at `rate` Hz to (clips, bands, frames). A clip is not padded to the
    duration of pretraining: it uses the first positions, and a longer one is split into windows.
    """

    def __init__(
        self, front_end: nn.Module, rate: int, stem: PatchStem, blocks: nn.ModuleList, layer_indices: Sequence[int]
    ) -> None:
        super().__init__()
        self.front_end, self.rate, self.blocks, self._layer_indices = front_end, rate, blocks, layer_indices
        self.stem = nn.ParameterDict(
            {name: value.to(torch.float32, copy=True) for name, value in vars(stem).items() if value is not None}
        )

    def prepare(self, audio: Tensor) -> Tensor:
        """Map `audio` (clips, samples) to normalized spectrograms (clips, windows, frames, bands)."""
        hop_length, patch_frames = self.rate // FRAMES_PER_SECOND, self.stem["kernels"].shape[2]
        max_length = hop_length * patch_frames * len(self.stem["positions"])
        windows = split_windows(audio, min_length=hop_length * (patch_frames + FRAME_HOPS), max_length=max_length)
        bands: Tensor = self.front_end(windows.flatten(0, 1)).mT * self.stem["band_scales"] + self.stem["band_offsets"]
        return torch.unflatten(bands, 0, windows.shape[:2])

    def forward(self, bands: Tensor) -> Tensor:
        """Map (clips, windows, frames, bands) to (clips, dimensions)."""
        return torch.stack([self._embed_window(window).float() for window in bands.unbind(1)]).mean(0)

    def _embed_window(self, bands: Tensor) -> Tensor:
        stem, is_post_norm = self.stem, "token_norm" in self.stem
        patches = conv2d(bands[:, None], stem["kernels"], stem["bias"], stem["kernels"].shape[2:]).permute(0, 2, 3, 1)
        patches = (patches + stem["positions"][: patches.shape[1]]).flatten(1, 2)
        states = torch.cat([stem["class_tokens"].expand(len(patches), -1, -1), patches], dim=1)
        if is_post_norm:
            states = layer_norm(states, states.shape[2:], stem["token_norm"][0], stem["token_norm"][1], NORM_EPSILON)
        layer_means = []
        for block in self.blocks:
            states = _apply_post_norm_block(block, states) if is_post_norm else block(states)
            layer_means.append(states[:, len(stem["class_tokens"]) :].mean(1))
        return torch.cat([layer_means[index] for index in self._layer_indices], dim=1)


def _apply_post_norm_block(block: nn.Module, states: Tensor) -> Tensor:
    for branch_name, norm_name in (("attn", "norm1"), ("mlp", "norm2")):
        states = block.get_submodule(norm_name)(states + block.get_submodule(branch_name)(states))
    return states
