"""Audio models that transformers implements. Most embeddings concatenate the time means of several layers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from fsl.encoders.checkpoints import check_missing_weights, format_cause
from fsl.encoders.hub import TRUSTED_MODELS_VARIABLE
from fsl.encoders.layers import select_layer_indices
from fsl.encoders.spec import EncoderSpec
from fsl.encoders.spectrogram import HOP, WINDOW
from fsl.encoders.windows import split_windows
from fsl.errors import ShotcallerError
from fsl.nn.onednn_linear import use_onednn_linear

# Used only in pretraining, so that published checkpoints often leave it out.
UNUSED_WEIGHTS = ("masked_spec_embed",)
AST_SPECIAL_TOKEN_COUNT = 2
# The encoder version whose AST averaged over its padding. Models that were taught with it still need that.
PADDED_AST_VERSION = 1
CODEC_TYPES = ("encodec", "dac", "mimi")

type Features = Mapping[str, Tensor]


class HiddenStateEncoder(nn.Module):
    """Any model that has a feature extractor and returns its hidden states. Subclasses adapt other families."""

    has_layers = True
    # The lengths in samples that the network accepts. A longer clip's embedding is the mean over its windows.
    min_length, max_length = 1, 2**31

    def __init__(self, network: Any, extractor: Any, spec: EncoderSpec) -> None:
        super().__init__()
        if spec.info.layers and not self.has_layers:
            raise ShotcallerError(f"{spec.name} has one embedding, and no layers to select. Remove its @ suffix.")
        self.network, self._extractor, self._spec = network, extractor, spec
        self.rate = int(extractor.sampling_rate)

    def prepare(self, audio: Tensor) -> list[Features]:
        """Map `audio` (clips, samples) to the network's inputs for each window."""
        windows = split_windows(audio.cpu(), min_length=self.min_length, max_length=self.max_length).unbind(1)
        with self._report_model_errors():
            features = [self._extract_features(window) for window in windows]
            return [{name: value.to(audio.device) for name, value in inputs.items()} for inputs in features]

    def forward(self, windows: list[Features]) -> Tensor:
        """Return embeddings of shape (clips, dimensions)."""
        with self._report_model_errors():
            return torch.stack([self._embed_window(inputs).float() for inputs in windows]).mean(0)

    def _extract_features(self, audio: Tensor) -> Features:
        return dict(self._extractor(list(audio.numpy()), sampling_rate=self.rate, return_tensors="pt"))

    def _embed_window(self, inputs: Features) -> Tensor:
        states = self.network(**inputs, output_hidden_states=True).hidden_states[1:]
        return torch.cat([states[index].mean(1) for index in select_layer_indices(self._spec, len(states))], dim=1)

    @contextmanager
    def _report_model_errors(self) -> Iterator[None]:
        try:
            yield
        except ShotcallerError, torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise ShotcallerError(
                f"{self._spec.name} can't embed these clips through transformers ({format_cause(error)}). "
                "Wrap it as hear:MODULE."
            ) from None


class AstEncoder(HiddenStateEncoder):
    """AST on the clip's own frames. Its feature extractor pads a 1 s clip to 10 s."""

    def __init__(self, network: Any, extractor: Any, spec: EncoderSpec) -> None:
        super().__init__(network, extractor, spec)
        self._layer_indices = select_layer_indices(spec, len(network.layers))
        self.min_length = WINDOW + HOP * (network.config.patch_size - 1)
        self.max_length = WINDOW + HOP * (min(network.config.max_length, extractor.max_length) - 1)

    def _extract_features(self, audio: Tensor) -> Features:
        frame_count = 1 + (audio.shape[1] - WINDOW) // HOP
        return {"input_values": super()._extract_features(audio)["input_values"][:, :frame_count]}

    def _embed_window(self, inputs: Features) -> Tensor:
        embeddings = self.network.embeddings
        patches = embeddings.patch_embeddings(inputs["input_values"])
        row_count, _ = embeddings.get_shape(self.network.config)
        special_positions, positions = embeddings.position_embeddings.tensor_split([AST_SPECIAL_TOKEN_COUNT], dim=1)
        positions = positions.unflatten(1, (row_count, -1))[:, :, : patches.shape[1] // row_count].flatten(1, 2)
        special_tokens = torch.cat([embeddings.cls_token, embeddings.distillation_token], dim=1) + special_positions
        states = torch.cat([special_tokens.expand(len(patches), -1, -1), patches + positions], dim=1)
        layer_means = []
        for layer in self.network.layers[: self._layer_indices[-1] + 1]:
            states = layer(states, None)
            layer_means.append(states[:, AST_SPECIAL_TOKEN_COUNT:].mean(1))
        return torch.cat([layer_means[index] for index in self._layer_indices], dim=1)


class ClapEncoder(HiddenStateEncoder):
    """CLAP's projected embedding. Its feature extractor would crop a long clip at random, so it gets windows."""

    has_layers = False

    def __init__(self, network: Any, extractor: Any, spec: EncoderSpec) -> None:
        super().__init__(network, extractor, spec)
        self.max_length = extractor.nb_max_samples

    def _extract_features(self, audio: Tensor) -> Features:
        features = super()._extract_features(audio)
        # For a fused model, the extractor marks a random clip of the batch as longer than 10 s.
        return {**features, "is_longer": torch.zeros_like(features["is_longer"])}

    def _embed_window(self, inputs: Features) -> Tensor:
        embeddings: Tensor = self.network(**inputs).audio_embeds
        return embeddings


class CodecEncoder(HiddenStateEncoder):
    """The mean and standard deviation over time of a neural codec's latents, before quantization."""

    has_layers = False

    def _extract_features(self, audio: Tensor) -> Features:
        config = self.network.config
        if getattr(config, "normalize", False):
            audio = audio / (audio.square().mean(1, keepdim=True).sqrt() + 1e-8)
        return {"input_values": audio[:, None].expand(-1, getattr(config, "audio_channels", 1), -1)}

    def _embed_window(self, inputs: Features) -> Tensor:
        latents = self.network.encoder(inputs["input_values"])
        return torch.cat([latents.mean(2), latents.std(2, correction=0)], dim=1)


def load_transformers_model(spec: EncoderSpec, config: Mapping[str, object]) -> HiddenStateEncoder:
    """Load the model in `spec.weights`, whose `config.json` holds `config`."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model_type = config.get("model_type")
    model_class, extractor_class = transformers.AutoModel, transformers.AutoFeatureExtractor
    encoder_class = CodecEncoder if model_type in CODEC_TYPES else HiddenStateEncoder
    options = {"local_files_only": True, "trust_remote_code": spec.trusted}
    model_options = {"dtype": torch.float32, "weights_only": True, "output_loading_info": True}
    if model_type in ("clap", "clap_audio_model"):
        model_class, encoder_class = transformers.ClapAudioModelWithProjection, ClapEncoder
    elif model_type == "audio-spectrogram-transformer" and spec.info.version != PADDED_AST_VERSION:
        encoder_class = AstEncoder
    elif model_type == "mert_model":
        model_class, extractor_class = transformers.HubertModel, transformers.Wav2Vec2FeatureExtractor
        model_options["config"] = _convert_mert_config(spec.name, config)
    try:
        network, loading_info = model_class.from_pretrained(spec.weights, **model_options, **options)
        extractor = extractor_class.from_pretrained(spec.weights, **options)
    except Exception as error:
        # transformers and safetensors raise many exception types for an unreadable model.
        raise _build_load_error(spec, error) from None
    # transformers initializes a missing tensor randomly.
    missing_names = [name for name in loading_info["missing_keys"] if not name.endswith(UNUSED_WEIGHTS)]
    check_missing_weights(spec.name, [name for name in missing_names if not name.startswith("decoder.")])
    if not hasattr(extractor, "sampling_rate"):
        raise ShotcallerError(f"{spec.name} is not an audio model: its feature extractor has no sampling_rate.")
    use_onednn_linear(network)
    return encoder_class(network.get_encoder() if config.get("is_encoder_decoder") else network, extractor, spec)


def _convert_mert_config(encoder_name: str, config: Mapping[str, object]) -> object:
    """MERT is HuBERT unless it uses one of two extensions, so its own code is not needed."""
    for extension in ("feature_extractor_cqt", "deepnorm"):
        if config.get(extension):
            raise ShotcallerError(f"{encoder_name} sets {extension}, which is not supported. Wrap it as hear:MODULE.")
    return transformers.HubertConfig(**{key: config[key] for key in config.keys() - {"model_type", "auto_map"}})


def _build_load_error(spec: EncoderSpec, error: Exception) -> ShotcallerError:
    if "trust_remote_code" in str(error):
        return ShotcallerError(
            f"{spec.name} needs to run its own code. If you trust it, set {TRUSTED_MODELS_VARIABLE}={spec.info.variant}"
        )
    return ShotcallerError(f"{spec.name} can't be loaded as an audio model: {format_cause(error)}")
