"""Audio models from Hugging Face: choosing the implementation of a checkpoint's family."""

from safetensors import SafetensorError
from torch import nn

from fsl.encoders.checkpoints import format_cause, read_model_config
from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError

# These are published with custom code, which is not run. Each is the start of its `model_type` or class name.
PATCH_FAMILIES = ("ced", "dasheng", "eat", "birdmae")


def create_encoder(spec: EncoderSpec) -> nn.Module:
    """Load the model in the directory `spec.weights`. Its own code is run only if `spec.trusted`."""
    config = read_model_config(spec)
    names = [str(name).casefold() for name in (config.get("model_type"), *(config.get("architectures") or ()))]
    family = next((family for family in PATCH_FAMILIES if any(name.startswith(family) for name in names)), None)
    # Each implementation is imported on use, because transformers and timm take seconds to import.
    try:
        if names[0] == "whisper":
            from fsl.encoders.whisper import Whisper

            return Whisper(spec, config)
        if family:
            from fsl.encoders.patch_checkpoints import load_patch_transformer

            return load_patch_transformer(spec, family, config)
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise ShotcallerError(f"{spec.name} can't be loaded as an audio model: {format_cause(error)}") from None
    from fsl.encoders.transformers_models import load_transformers_model

    return load_transformers_model(spec, config)
