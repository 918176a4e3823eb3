"""The base model: a head on the embeddings, and a cosine classifier (Gidaris and Komodakis, 2018)."""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import normalize

from fsl.nn.onednn_linear import Linear, apply_linear
from fsl.nn.torch_state import seed_global_rng

MODEL_FILE_NAME = "model.safetensors"
INITIAL_SCALE = 10.0


def save_weights(module: nn.Module, path: Path) -> None:
    """Write `module`'s state dict to `path`, as safetensors."""
    write_tensors(module.state_dict(), path)


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write `tensors` to `path`, as safetensors."""
    # Unlike `save_file`, this raises OSError on a full disk, and follows the umask.
    path.write_bytes(save({name: value.contiguous() for name, value in tensors.items()}))


class CosineClassifier(nn.Module):
    """Computes `scale * (cosine(features, weight) + bias)`, with one scale and one bias for all classes."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(class_count, feature_count) * (2 / feature_count) ** 0.5)
        self.scale = nn.Parameter(torch.tensor(INITIAL_SCALE))
        self.bias = nn.Parameter(torch.tensor(0.0))

    def forward(self, features: Tensor, weight: Tensor | None = None) -> Tensor:
        """Map `features` (..., features) to logits (..., classes). `weight` (classes, features) replaces its own."""
        weight = self.weight if weight is None else weight
        return self.scale * (apply_linear(normalize(features, dim=-1), normalize(weight, dim=-1)) + self.bias)


class Head(nn.Sequential):
    """A batch norm, a linear layer and a ReLU, or no layers."""

    def forward(self, input: Tensor) -> Tensor:
        """Map embeddings (clips, dimensions) to features (clips, features)."""
        is_constant = input.is_cpu and input.dtype == torch.float32 and not input.requires_grad
        match list(self):
            case [nn.BatchNorm1d(training=True) as norm, nn.Linear() as linear, nn.ReLU()] if is_constant:
                # Imported here, so that using a trained model does not import numba.
                from fsl.nn.normalized_linear import apply_normalized_linear

                return apply_normalized_linear(input, norm, linear).relu_()
        features: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return features


class BaseClassifier(nn.Module):
    """A head and a cosine classifier. `feature_count=None` omits the head, for an encoder trained end to end."""

    def __init__(self, dimension_count: int, feature_count: int | None, class_count: int) -> None:
        super().__init__()
        self.head = Head()
        if feature_count:
            self.head.extend([nn.BatchNorm1d(dimension_count), Linear(dimension_count, feature_count), nn.ReLU()])
        self.classifier = CosineClassifier(feature_count or dimension_count, class_count)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Map `embeddings` (clips, dimensions) to logits (clips, classes)."""
        logits: Tensor = self.classifier(self.head(embeddings))
        return logits

    def write_model_file(self, directory: Path) -> None:
        """Write the weights to `model.safetensors` in `directory`."""
        save_weights(self, directory / MODEL_FILE_NAME)

    @classmethod
    def from_directory(cls, directory: Path, device: str = "cpu") -> Self:
        """Read the model that `write_model_file` wrote to `directory`, frozen and on `device`."""
        return cls.from_state(load_file(directory / MODEL_FILE_NAME)).to(device)

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> Self:
        """Build a frozen model from the state dict `state`, whose shapes determine the architecture."""
        class_count, feature_count = state["classifier.weight"].shape
        head_weight = state.get("head.1.weight")
        # The initial weights are discarded, and must not advance the caller's generator.
        with seed_global_rng(0):
            if head_weight is None:
                model = cls(feature_count, None, class_count)
            else:
                model = cls(head_weight.shape[1], feature_count, class_count)
        model.load_state_dict(state)
        return model.eval().requires_grad_(False)
