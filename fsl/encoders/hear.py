"""A user's module with the HEAR API (Turian et al., 2022): `load_model` and `get_scene_embeddings`."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fsl.encoders.spec import EncoderSpec
from fsl.errors import ShotcallerError
from fsl.files.user_modules import import_user_module, report_user_errors

TENSORFLOW_PACKAGES = ("tensorflow", "tensorflow_hub", "keras", "tf_keras")


class HearModel(Protocol):
    """The result of a HEAR module's `load_model`."""

    sample_rate: int


class HearEncoder(nn.Module):
    """Adapts a HEAR module to the `Encoder` protocol."""

    def __init__(
        self, spec: EncoderSpec, model: HearModel, get_scene_embeddings: Callable[[object, HearModel], object]
    ) -> None:
        super().__init__()
        self._spec = spec
        self._get_scene_embeddings = get_scene_embeddings
        self.model = model
        self.rate = int(model.sample_rate)
        self._uses_tensorflow = _is_tensorflow_model(model, get_scene_embeddings)

    def prepare(self, audio: Tensor) -> Tensor:
        """Return `audio` unchanged: a HEAR module computes its own features."""
        return audio

    def forward(self, audio: Tensor) -> Tensor:
        """Map `audio` of shape (clips, samples) to embeddings of shape (clips, dimensions)."""
        with _report_module_errors(self._spec):
            result = self._get_scene_embeddings(self._convert_audio(audio), self.model)
            embeddings = result if isinstance(result, Tensor) else torch.from_numpy(np.array(result))
        if embeddings.ndim != 2 or len(embeddings) != len(audio):
            raise ShotcallerError(
                f"{self._spec.name} returned the shape {tuple(embeddings.shape)} for {len(audio)} clips. "
                "get_scene_embeddings must return (clips, dimensions)."
            )
        return embeddings

    def _convert_audio(self, audio: Tensor) -> object:
        if self._uses_tensorflow:
            return importlib.import_module("tensorflow").convert_to_tensor(audio.cpu().numpy())
        return audio


def _is_tensorflow_model(model: HearModel, get_scene_embeddings: object) -> bool:
    """Return whether `model` derives from a TensorFlow class, or its function's module imports that and not torch."""
    if isinstance(model, nn.Module):
        return False
    if any(base.__module__.partition(".")[0] in TENSORFLOW_PACKAGES for base in type(model).__mro__):
        return True
    variables = getattr(get_scene_embeddings, "__globals__", {}).values()
    packages = {value.__name__.partition(".")[0] for value in variables if isinstance(value, ModuleType)}
    return "tensorflow" in packages and "torch" not in packages


def _report_module_errors(spec: EncoderSpec) -> AbstractContextManager[None]:
    assert spec.user_module, "resolve_encoder sets user_module for every hear: encoder"
    # `embed_audio` handles an out-of-memory error by halving the batch size.
    return report_user_errors(spec.name, spec.user_module, passthrough=(torch.OutOfMemoryError,))


def create_encoder(spec: EncoderSpec) -> HearEncoder:
    """Import `spec.user_module` and call its `load_model`, with `spec.weights` if that is set."""
    assert spec.user_module, "resolve_encoder sets user_module for every hear: encoder"
    with _report_module_errors(spec):
        module = import_user_module(spec.user_module)
        model = module.load_model(str(spec.weights)) if spec.weights else module.load_model()
        return HearEncoder(spec, model, module.get_scene_embeddings)
