"""Loading the checkpoints of CED, Dasheng, EAT and Bird-MAE into a `PatchTransformer`, without their own code."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from fsl.encoders.checkpoints import load_parameters, read_checkpoint
from fsl.encoders.layers import select_layer_indices
from fsl.encoders.patch_transformer import NORM_EPSILON, PatchStem, PatchTransformer
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import RATE, HtkLogMel, KaldiLogMel
from fsl.errors import ShotcallerError
from fsl.nn.onednn_linear import use_onednn_linear

type State = Mapping[str, Tensor]

KALDI_BAND_COUNT = 128
# The mean and standard deviation of the pretraining spectrograms.
EAT_STATISTICS, BIRD_MAE_STATISTICS = (-4.268, 4.569), (-7.2, 4.43)
BIRD_MAE_RATE = 32_000
BATCH_NORM_EPSILON = 1e-5
# The only value of each option that is implemented. The published checkpoints have these.
SUPPORTED_OPTIONS = {
    "layer_norm_first": False,
    "qk_norm": False,
    "init_values": None,
    "qkv_bias": True,
    "norm_eps": NORM_EPSILON,
    "norm_layer_eps": NORM_EPSILON,
    "n_fft": 512,
    "win_size": 512,
    "hop_size": 160,
    "f_min": 0,
    "f_max": 8_000,
}


def load_patch_transformer(spec: EncoderSpec, family: str, config: Any) -> PatchTransformer:
    """Load `spec.weights`, whose `config.json` holds `config`. `family` is `ced`, `dasheng`, `eat` or `birdmae`."""
    options = config | config.get("encoder_kwargs", {})
    state = {
        name.removeprefix("encoder.").removeprefix("model."): value for name, value in read_checkpoint(spec).items()
    }
    supported_options = SUPPORTED_OPTIONS | dict.fromkeys(("stride", "patch_stride"), options["patch_size"])
    for name, expected in supported_options.items():
        if options.get(name, expected) != expected:
            raise ShotcallerError(f"{spec.name} has {name}={options[name]}, but only {expected} is supported.")
    front_end: nn.Module
    rate = BIRD_MAE_RATE if family == "birdmae" else RATE
    if family in ("ced", "dasheng"):
        stem = _convert_ced_stem(state, "init_bn" if family == "ced" else "init_bn.1")
        front_end = HtkLogMel(len(stem.band_scales))
    else:
        stem = _convert_eat_stem(state) if family == "eat" else _convert_bird_mae_stem(state)
        front_end = KaldiLogMel(rate, KALDI_BAND_COUNT)
    layer_indices = select_layer_indices(spec, options["depth"])
    with torch.device("meta"):
        blocks = nn.ModuleList(
            Block(
                len(stem.bias),
                options["num_heads"],
                options.get("mlp_ratio", 4),
                qkv_bias=True,
                norm_layer=partial(nn.LayerNorm, eps=NORM_EPSILON),  # type: ignore[arg-type]
            )
            for _ in range(layer_indices[-1] + 1)
        )
    load_parameters(blocks, state, spec.name, prefixes=("blocks.",))
    use_onednn_linear(blocks)
    return PatchTransformer(front_end, rate, stem, blocks, layer_indices)


def _convert_ced_stem(state: State, batch_norm: str) -> PatchStem:
    """CED and Dasheng have frequency before time, a batch norm over bands, and a position table for each axis."""
    scales = state[f"{batch_norm}.weight"] * (state[f"{batch_norm}.running_var"] + BATCH_NORM_EPSILON).rsqrt()
    bias = state["patch_embed.proj.bias"]
    has_class_token = "cls_token" in state
    return PatchStem(
        band_scales=scales,
        band_offsets=state[f"{batch_norm}.bias"] - state[f"{batch_norm}.running_mean"] * scales,
        kernels=state["patch_embed.proj.weight"].mT.contiguous(),
        bias=bias,
        positions=(state["time_pos_embed"] + state["freq_pos_embed"])[0].permute(2, 1, 0),
        class_tokens=state["cls_token"][0] + state["token_pos_embed"] if has_class_token else torch.empty(0, len(bias)),
    )


def _convert_eat_stem(state: State) -> PatchStem:
    kernels = state["local_encoder.proj.weight"]
    return PatchStem(
        *_convert_statistics(*EAT_STATISTICS),
        kernels=kernels,
        bias=state["local_encoder.proj.bias"],
        positions=_arrange_positions(state["fixed_positional_encoder.positions"][0], kernels),
        class_tokens=state["extra_tokens"][0],
        token_norm=torch.stack([state["pre_norm.weight"], state["pre_norm.bias"]]),
    )


def _convert_bird_mae_stem(state: State) -> PatchStem:
    kernels, positions = state["patch_embed.proj.weight"], state["pos_embed"][0]
    return PatchStem(
        *_convert_statistics(*BIRD_MAE_STATISTICS),
        kernels=kernels,
        bias=state["patch_embed.proj.bias"],
        positions=_arrange_positions(positions[1:], kernels),
        class_tokens=state["cls_token"][0] + positions[:1],
    )


def _convert_statistics(mean: float, deviation: float) -> tuple[Tensor, Tensor]:
    """Return the band scales and offsets that give a mean of 0 and a standard deviation of 0.5."""
    scales = torch.full((KALDI_BAND_COUNT,), 1 / (2 * deviation))
    return scales, -mean * scales


def _arrange_positions(positions: Tensor, kernels: Tensor) -> Tensor:
    return positions.view(-1, KALDI_BAND_COUNT // kernels.shape[3], len(kernels))
