"""Locating and downloading Hugging Face models. An untrusted model is limited to its configs and weights."""

import contextlib
import json
import re
from pathlib import Path

from fsl.config.encoder_registry import AUDIOSET_LABELS, EncoderInfo
from fsl.errors import ShotcallerError, format_suggestion

CONFIGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
SAFE_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"]
# These are read by torch's restricted unpickler, which builds only tensors.
PICKLED_WEIGHTS = ["pytorch_model*.bin", "pytorch_model.bin.index.json"]
CODE_AND_PICKLES = ["*.py", *PICKLED_WEIGHTS]
TRUSTED_MODELS_VARIABLE = "SHOTCALLER_TRUSTED_MODELS"
KNOWN_PRETRAINING = {
    r"openai/whisper-(tiny|base|small|medium|large|large-v2)(\.en)?": "680,000 hours of transcribed speech",
    r"facebook/wav2vec2-(base|large)(-960h)?": "LibriSpeech, 960 hours of read speech",
    r"timm/[^.]+\.([a-z0-9]+_)?in1k": "ImageNet-1k photographs",
    r"laion/.*clap.*|.*audioset.*|mispeech/ced-.*|.*eat-.*finetune_as.*": AUDIOSET_LABELS,
    r".*eat-.*_pretrain": "AudioSet, without labels",
}
AUDIOSET_CLASS_COUNT = 527


def get_model_id(info: EncoderInfo) -> str:
    """Return the hub id or directory of `info`. A timm architecture without a tag gets timm's default weights."""
    owner, _, architecture = info.variant.partition("/")
    if owner != "timm" or "." in architecture:
        return info.variant
    import timm

    config = timm.get_pretrained_cfg(architecture)
    if config is None or not config.hf_hub_id:
        suggestion = format_suggestion(architecture, timm.list_models(pretrained=True, include_tags=False))
        raise ShotcallerError(f"timm has no pretrained model '{architecture}'. {suggestion}")
    return str(config.hf_hub_id)


def get_file_patterns(*, trusted: bool) -> list[str]:
    """Return the glob patterns of the files to use. `trusted` adds code and pickles."""
    return CONFIGS + SAFE_WEIGHTS + CODE_AND_PICKLES * trusted


def list_model_files(directory: Path, *, trusted: bool) -> list[Path]:
    """Return the sorted files in `directory` that match `get_file_patterns`, with pickles if it has no safetensors."""
    patterns = get_file_patterns(trusted=trusted) + ([] if _has_safetensors(directory) else PICKLED_WEIGHTS)
    return sorted({path for pattern in patterns for path in directory.glob(pattern)})


def _has_safetensors(directory: Path) -> bool:
    return any(any(directory.glob(pattern)) for pattern in SAFE_WEIGHTS)


def find_local_model(name: str, *, trusted: bool) -> Path | None:
    """Return the directory of the model `name`, an absolute path or a hub id, or None if it is not cached.

    The hub is not queried, so a rerun uses the same weights.
    """
    if Path(name).is_absolute():
        return _validate_model_directory(name, Path(name), trusted=trusted)
    from huggingface_hub import snapshot_download

    with contextlib.suppress(OSError, ValueError, ShotcallerError):
        directory = snapshot_download(name, allow_patterns=get_file_patterns(trusted=trusted), local_files_only=True)
        return _validate_model_directory(name, Path(directory), trusted=trusted)
    return None


def download_model(name: str, *, trusted: bool) -> Path:
    """Download the hub model `name` to Hugging Face's cache, and return its directory."""
    from huggingface_hub import snapshot_download

    try:
        directory = snapshot_download(name, allow_patterns=get_file_patterns(trusted=trusted))
        if not _has_safetensors(Path(directory)):
            directory = snapshot_download(name, allow_patterns=get_file_patterns(trusted=trusted) + PICKLED_WEIGHTS)
    except Exception as error:
        # The hub client raises its own errors, and those of whichever HTTP library it uses.
        raise ShotcallerError(
            f"Could not download the model {name} from Hugging Face ({type(error).__name__}).\n"
            "Check its name and the connection, or specify a local directory: hf:./DIRECTORY"
        ) from None
    return _validate_model_directory(name, Path(directory), trusted=trusted)


def _validate_model_directory(name: str, directory: Path, *, trusted: bool) -> Path:
    if not (directory / "config.json").is_file():
        raise ShotcallerError(f"The model {name} has no config.json. Specify a model saved by transformers.")
    files = list_model_files(directory, trusted=trusted)
    if not any(path.suffix in (".safetensors", ".bin") for path in files):
        raise ShotcallerError(f"The model {name} has neither model.safetensors nor pytorch_model.bin.")
    for path in files:
        shard_match = re.search(r"-of-(\d+)", path.name)
        if shard_match and sum(other.suffix == path.suffix for other in files) < int(shard_match[1]):
            raise ShotcallerError(f"The model {name} lacks some of its {int(shard_match[1])} weight files.")
    return directory


def infer_pretraining(name: str, directory: Path) -> str:
    """Describe the training data of the model `name` in `directory`, or return `unknown`."""
    try:
        labels = json.loads((directory / "config.json").read_bytes()).get("id2label") or {}
    except ValueError:
        raise ShotcallerError(f"{directory / 'config.json'} is not valid JSON.") from None
    if len(labels) == AUDIOSET_CLASS_COUNT:
        return AUDIOSET_LABELS
    public_name = name.casefold() if not Path(name).is_absolute() else directory.name.casefold()
    return next(
        (pretraining for pattern, pretraining in KNOWN_PRETRAINING.items() if re.fullmatch(pattern, public_name)),
        "unknown",
    )
