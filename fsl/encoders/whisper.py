"""Whisper's encoder (Radford et al., 2022), run on short clips without padding them to 30 s.

It is implemented here because importing transformers takes seconds. The layers keep transformers' parameter names.
"""

from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from fsl.encoders.checkpoints import load_parameters, read_checkpoint
from fsl.encoders.layers import select_layer_indices
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import RATE, MelPower
from fsl.nn.onednn_linear import Linear


class WhisperConfig(TypedDict):
    """The keys of `config.json` that describe the encoder."""

    num_mel_bins: int
    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    max_source_positions: int


class _SelfAttention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self._head_count = head_count
        self.q_proj, self.v_proj, self.out_proj = (Linear(width, width) for _ in range(3))
        self.k_proj = Linear(width, width, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        queries, keys, values = (
            projection(states).unflatten(2, (self._head_count, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.out_proj.forward(scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


class _TransformerLayer(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width, hidden_width = config["d_model"], config["encoder_ffn_dim"]
        self.self_attn = _SelfAttention(width, config["encoder_attention_heads"])
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = Linear(width, hidden_width), Linear(hidden_width, width)

    def forward(self, states: Tensor) -> Tensor:
        states = states + self.self_attn(self.self_attn_layer_norm(states))
        return torch.add(states, self.fc2(gelu(self.fc1(self.final_layer_norm(states)))))


class WhisperNetwork(nn.Module):
    """The encoder's layers up to the last of `pooled_indices`, which count from 0."""

    def __init__(self, config: WhisperConfig, pooled_indices: Sequence[int]) -> None:
        super().__init__()
        width = config["d_model"]
        self._pooled_indices, self._final_index = pooled_indices, config["encoder_layers"] - 1
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(torch.empty(config["max_source_positions"], width))
        self.layers = nn.ModuleList(_TransformerLayer(config) for _ in range(pooled_indices[-1] + 1))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, bands: Tensor) -> Tensor:
        """Map `bands` (clips, mels, frames) to the concatenated time means of the pooled layers."""
        states = gelu(self.conv2(gelu(self.conv1(bands)))).transpose(1, 2)
        states = (states + self.embed_positions.weight[: states.shape[1]]).contiguous()
        layer_means = []
        for index, layer in enumerate(self.layers):
            states = layer(states)
            if index in self._pooled_indices:
                layer_means.append((self.layer_norm(states) if index == self._final_index else states).mean(1))
        return torch.cat(layer_means, dim=1)


class Whisper(nn.Module):
    """The checkpoint in `spec.weights`, whose `config.json` holds `config`."""

    rate = RATE

    def __init__(self, spec: EncoderSpec, config: WhisperConfig) -> None:
        super().__init__()
        with torch.device("meta"):
            self.network = WhisperNetwork(config, select_layer_indices(spec, config["encoder_layers"]))
        load_parameters(self.network, read_checkpoint(spec), spec.name, prefixes=("model.encoder.", "encoder."))
        self.mel = MelPower(n_fft=400, n_mels=config["num_mel_bins"])

    def prepare(self, audio: Tensor) -> Tensor:
        """Map `audio` (clips, samples) to Whisper's normalized log-mel input (clips, mels, frames)."""
        bands: Tensor = self.mel(audio)[..., :-1].clamp(min=1e-10).log10()
        return (bands.maximum(bands.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def forward(self, bands: Tensor) -> Tensor:
        """Map `bands` (clips, mels, frames) to (clips, dimensions)."""
        return self.network.forward(bands)
