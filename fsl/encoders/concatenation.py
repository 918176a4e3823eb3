"""`a+b` on audio, for use outside a run. A run concatenates the parts' stored embeddings instead."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fsl.audio.reader import resample_audio
from fsl.encoders.base import Encoder
from fsl.encoders.part_scaling import PartScaling
from fsl.encoders.spec import EncoderSpec, build_encoder


class ConcatenatedEncoder:
    """Concatenates `parts` on audio at `rate` Hz. They are unscaled until `load_state_dict` is called."""

    def __init__(self, parts: Sequence[Encoder], rate: int) -> None:
        self._parts, self.rate = parts, rate
        self._scaling = PartScaling(np.zeros(1, np.float32), np.ones(1, np.float32))

    def prepare(self, audio: Tensor) -> list[object]:
        """Map `audio` (clips, samples) to the input of each part."""

        def resample_clips(rate: int) -> Tensor:
            clips = [resample_audio(clip, self.rate, rate) for clip in audio.cpu().numpy()]
            return torch.from_numpy(np.stack(clips)).to(audio.device)

        return [part.prepare(resample_clips(part.rate)) for part in self._parts]

    def __call__(self, inputs: Sequence[object]) -> Tensor:
        """Return embeddings of shape (clips, dimensions of all parts), on the CPU."""
        embeddings = [part(item).float().cpu().numpy() for part, item in zip(self._parts, inputs, strict=True)]
        return torch.from_numpy(self._scaling.concatenate_parts(embeddings))

    def parameters(self) -> Iterator[nn.Parameter]:
        return itertools.chain.from_iterable(part.parameters() for part in self._parts)

    def to(self, device: str | torch.device) -> Self:
        self._parts = [part.to(device) for part in self._parts]
        return self

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Set the scaling from the tensors of a `PartScaling` file. The parts keep their own weights."""
        self._scaling = PartScaling(**{name: value.cpu().numpy() for name, value in state_dict.items()})

    def eval(self) -> Self:
        self._parts = [part.eval() for part in self._parts]
        return self


def create_encoder(spec: EncoderSpec) -> ConcatenatedEncoder:
    """Build each of `spec.parts`."""
    assert spec.sample_rate, "concatenate_specs sets sample_rate"
    return ConcatenatedEncoder([build_encoder(part) for part in spec.parts], spec.sample_rate)
