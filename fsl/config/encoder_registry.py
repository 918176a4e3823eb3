"""Encoders by name. This module imports no torch; each encoder's own module is imported on use."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from fsl.errors import format_suggestion

EXTERNAL_MODULE = "fsl.encoders.external"
PROFILE_FILE = "profile.json"


class EncoderProfile(TypedDict):
    """The measurements that a run's record stores for each encoder."""

    precision: str
    # The minimum over clips, between float32 and bfloat16. None if bfloat16 was not measured.
    standardised_cosine: float | None
    parameters: int
    dimensions: int
    clips_per_second: float
    device: str


@dataclass(frozen=True)
class EncoderInfo:
    """What the pipeline needs to know about an encoder without importing it."""

    # The module whose `create_encoder(spec)` builds it.
    module: str
    pretraining: str | None = None
    # The part of its name after the colon.
    variant: str = ""
    # The source of its weights: `hub`, `published`, `module`, `file`, or None if it has no pretrained weights.
    origin: str | None = None
    # Whether it is trained end to end on the base classes, and if so whether it still has the head.
    trainable: bool = False
    head: bool = True
    # For the sizes that a dry run reports: an embedding's length, and the values in one second's input.
    dimensions: int = 3_072
    input_values: int = 64 * 101
    # Increment it when the encoder's output changes, so that stored embeddings are not reused.
    version: int = 1
    # The layers after `@` in its name, numbered from 1. Empty selects the encoder's default.
    layers: tuple[int, ...] = ()
    # The names of the encoders that `a+b` concatenates.
    parts: tuple[str, ...] = ()
    # Whether it takes audio at `mix.rate`, instead of at a sample rate of its own.
    uses_mix_rate: bool = False
    # The FILE of `onnx:FILE` or `embeddings:FILE`.
    path: Path | None = None

    @property
    def is_external(self) -> bool:
        """Whether its embeddings are read from a table, instead of computed."""
        return self.module == EXTERNAL_MODULE

    @property
    def takes_weights(self) -> bool:
        return self.origin in ("published", "module")


DEFAULT_ENCODER = "resnet18+texture"
HEAR_MODULES_VARIABLE = "SHOTCALLER_HEAR_MODULES"
AUDIOSET_LABELS = "AudioSet, with its labels"
OPENL3_VARIANTS = {
    f"openl3:{bands}-{content}-{size}": EncoderInfo(
        "fsl.encoders.openl3",
        f"AudioSet videos ({content}), without labels",
        f"{bands}-{content}-{size}",
        "published",
        dimensions=size,
        version=2,
    )
    for bands, content, size in itertools.product(("mel256", "mel128", "linear"), ("music", "env"), (512, 6144))
}
IMAGE_ENCODER = EncoderInfo("fsl.encoders.image", origin="hub", dimensions=1_792, version=2, uses_mix_rate=True)
ENCODERS = {
    "resnet18": replace(IMAGE_ENCODER, variant="timm/resnet18.a1_in1k", dimensions=768, layers=(1, 2)),
    "texture": EncoderInfo("fsl.encoders.texture", dimensions=309, uses_mix_rate=True),
    "logmel": EncoderInfo("fsl.encoders.logmel", dimensions=256),
    "whisper-tiny": EncoderInfo("fsl.encoders.hf", None, "openai/whisper-tiny", "hub", dimensions=1_536, version=2),
    "conv4": EncoderInfo("fsl.encoders.conv4", trainable=True, head=False, version=2),
    "pann": EncoderInfo("fsl.encoders.pann", trainable=True, head=False, dimensions=2_048),
    "pann:audioset": EncoderInfo(
        "fsl.encoders.pann",
        AUDIOSET_LABELS,
        "audioset",
        "published",
        trainable=True,
        head=False,
        dimensions=2_048,
    ),
    "pann:frozen": EncoderInfo(
        "fsl.encoders.pann", AUDIOSET_LABELS, "audioset", "published", head=False, dimensions=2_048
    ),
    "openl3": OPENL3_VARIANTS["openl3:mel256-music-512"],
    "openl3-scratch": EncoderInfo(
        "fsl.encoders.openl3", None, "mel256-none-512", trainable=True, dimensions=512, input_values=256 * 199
    ),
    **OPENL3_VARIANTS,
}
NAME_TEMPLATES = ("hf:NAME", "timm:NAME", "onnx:FILE", "hear:MODULE", "embeddings:FILE")
MAX_LAYER = 200
# A name whose suffix is a path, which may contain `+`.
PATH_NAME = re.compile(r"(hf|timm):([./~]|[^/]*/)|onnx:|embeddings:")
ONNX_OPTIONS = re.compile(r"(?<=\.onnx)@.*", re.IGNORECASE)
MIN_ONNX_RATE, MAX_ONNX_RATE = 1_000, 768_000
LAYER_SUFFIX = re.compile(r"(?:@\d{1,9}(?:-\d{1,9})?)+$")


def get_encoder_info(name: str) -> EncoderInfo:
    """Describe the encoder `name`. If it is unknown, raise a `ValueError` that continues the word "encoders"."""
    part_names = split_encoder_name(name)
    if len(part_names) > 1:
        return _describe_concatenation(name, part_names)
    model_name, options = _split_options(name)
    info = _describe_model(model_name)
    if not options:
        return info
    if name.startswith("onnx:"):
        parse_onnx_options(options)
        return replace(info, variant=options)
    if info.origin != "hub":
        raise ValueError(f"can't include '{name}': only hub models have layers to select")
    return replace(info, layers=_parse_layers(name, options))


def split_encoder_name(name: str) -> list[str]:
    """Return the parts of `a+b`, or `[name]`. A `+` in a path separates parts only if an encoder's name follows."""
    part_names: list[str] = []
    for piece in name.split("+"):
        starts_encoder = _split_options(piece)[0] in ENCODERS or re.match(r"\w+:", piece)
        if part_names and PATH_NAME.match(part_names[-1]) and not starts_encoder:
            part_names[-1] += f"+{piece}"
        else:
            part_names.append(piece)
    return part_names


def list_encoder_parts(names: Iterable[str]) -> list[str]:
    """Return the distinct encoders in `names`, with each `a+b` replaced by its parts."""
    return list(dict.fromkeys(part for name in names for part in split_encoder_name(name)))


def resolve_encoder_paths(name: str, resolve_path: Callable[[str], Path]) -> str:
    """Return `name` with each local file or directory in it replaced by the absolute path from `resolve_path`."""

    def resolve_part(part_name: str) -> str:
        model_name, options = _split_options(part_name)
        prefix, _, location = model_name.partition(":")
        if prefix not in ("hf", "timm", "onnx", "embeddings") or not location:
            return part_name
        path = resolve_path(location)
        is_local = prefix in ("onnx", "embeddings") or location.startswith((".", "~")) or path.is_dir()
        return f"{prefix}:{path}{options}" if is_local else part_name

    return "+".join(map(resolve_part, split_encoder_name(name)))


def parse_onnx_options(options: str) -> tuple[int | None, str | None]:
    """Return the sample rate in Hz and the tensor name in `options`, such as `@48000@embedding`, or None for each."""
    items = options.split("@")[1:]
    rates = [item for item in items if re.fullmatch(r"\d{4,6}", item) and MIN_ONNX_RATE <= int(item) <= MAX_ONNX_RATE]
    tensor_names = [item for item in items if item not in rates]
    if len(rates) > 1 or len(tensor_names) > 1 or "" in tensor_names:
        raise ValueError(f"can't include '{options}' after onnx:FILE, which takes one @RATE in Hz and one @OUTPUT")
    return next(map(int, rates), None), next(iter(tensor_names), None)


def _split_options(name: str) -> tuple[str, str]:
    """Return `name` without its `@` options, and those options."""
    match = (ONNX_OPTIONS if name.startswith("onnx:") else LAYER_SUFFIX).search(name)
    return (name[: match.start()], match[0]) if match else (name, "")


def _parse_layers(name: str, layer_suffix: str) -> tuple[int, ...]:
    layers: set[int] = set()
    for selection in layer_suffix[1:].split("@"):
        bounds = [int(bound) for bound in selection.split("-")]
        if not 1 <= bounds[0] <= bounds[-1] <= MAX_LAYER:
            raise ValueError(f"can't include '{name}': layers are 1 to {MAX_LAYER}, in ascending ranges such as @2-3")
        layers.update(range(bounds[0], bounds[-1] + 1))
    return tuple(sorted(layers))


def _describe_model(name: str) -> EncoderInfo:
    if name in ENCODERS:
        return ENCODERS[name]
    prefix, _, suffix = name.partition(":")
    if prefix == "hf" and suffix:
        return EncoderInfo("fsl.encoders.hf", None, suffix, "hub", version=2)
    if prefix == "timm" and suffix:
        model_id = suffix if "/" in suffix else f"timm/{suffix}"
        return replace(IMAGE_ENCODER, variant=model_id)
    if prefix in ("onnx", "embeddings") and suffix:
        module = "fsl.encoders.onnx_model" if prefix == "onnx" else EXTERNAL_MODULE
        return EncoderInfo(module, "unknown", origin="file", path=Path(suffix))
    if prefix == "hear" and re.fullmatch(r"\w+(\.\w+)*", suffix):
        return EncoderInfo("fsl.encoders.hear", "unknown", suffix, "module")
    if "/" in name and not suffix:
        corrected_name = name.replace("/", ":", 1) if name.startswith("timm/") else f"hf:{name}"
        raise ValueError(f"can't include '{name}'. Did you mean '{corrected_name}'?")
    raise ValueError(f"can't include '{name}'. {format_suggestion(name, [*NAME_TEMPLATES, *ENCODERS])}")


def _describe_concatenation(name: str, part_names: list[str]) -> EncoderInfo:
    if "" in part_names or len(set(part_names)) < len(part_names):
        raise ValueError(f"can't include '{name}': each + must join two different encoders")
    parts = {part_name: get_encoder_info(part_name) for part_name in part_names}
    for part_name, part in parts.items():
        if part.trainable:
            raise ValueError(f"can't include '{name}': + joins frozen encoders, and {part_name} is trained in the run")
    return EncoderInfo(
        "fsl.encoders.concatenation",
        dimensions=sum(part.dimensions for part in parts.values()),
        parts=tuple(part_names),
        uses_mix_rate=True,
    )


def check_encoder_name(name: str) -> str:
    """Return `name`, or raise as `get_encoder_info` does."""
    get_encoder_info(name)
    return name
