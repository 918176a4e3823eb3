"""Reading a hub model's tensors and config without transformers or timm."""

import json
import pickle
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError


def read_model_config(spec: EncoderSpec) -> Any:
    """Return the parsed `config.json` in `spec.weights`. Its keys depend on the model's family."""
    assert spec.weights, "resolve_encoder sets weights for every hub model"
    return json.loads((spec.weights / "config.json").read_bytes())


def read_checkpoint(spec: EncoderSpec) -> dict[str, Tensor]:
    """Return the tensors of `spec`: from its safetensors, or else from its pickles, of which no code is run."""
    paths = [path for path, _ in spec.weight_files]
    if safetensors_paths := [path for path in paths if path.suffix == ".safetensors"]:
        return {name: value for path in safetensors_paths for name, value in load_file(path).items()}
    try:
        shards = [torch.load(path, map_location="cpu", weights_only=True) for path in paths if path.suffix == ".bin"]
    except pickle.UnpicklingError:
        raise ShotcallerError(
            f"{spec.name} has a pickle that is damaged, or holds more than tensors. Save the model as safetensors."
        ) from None
    return {name: value for shard in shards for name, value in shard.items()}


def load_parameters(
    network: nn.Module, checkpoint: Mapping[str, Tensor], encoder_name: str, *, prefixes: Sequence[str] = ("",)
) -> None:
    """Assign float32 copies of the tensors in `checkpoint` to `network`. Their names may have one of `prefixes`."""
    state = {
        name: checkpoint[prefix + name].to(torch.float32, copy=True)
        for name in network.state_dict()
        for prefix in prefixes
        if prefix + name in checkpoint
    }
    check_missing_weights(encoder_name, network.state_dict().keys() - state.keys())
    network.load_state_dict(state, assign=True)


def check_missing_weights(encoder_name: str, missing_names: Collection[str]) -> None:
    """Raise unless `missing_names`, the tensors that the embedding uses and the checkpoint lacks, is empty."""
    if missing_names:
        raise ShotcallerError(
            f"{encoder_name} lacks {len(missing_names)} of its weights, such as {min(missing_names)}."
        )


def format_cause(error: Exception) -> str:
    """Return the type of a library's `error`, and the start of its message, on one line."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:200]}"
