"""The encoder protocol, and batched embedding of clips."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsl.errors import ShotcallerError
from fsl.nn.torch_state import configure_backends

CPU_BATCH_SECONDS = 32
GPU_BATCH_SECONDS = 512


class Encoder(Protocol):
    """A torch module with a feature stage, `prepare`, and a network. Only the network runs in reduced precision."""

    rate: int

    def prepare(self, audio: Tensor) -> Any:
        """Turn audio of shape (clips, samples) into the network's input."""
        ...

    def __call__(self, inputs: Any) -> Tensor:
        """Return embeddings of shape (clips, dimensions)."""
        ...

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def to(self, device: str | torch.device) -> Self: ...

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> object: ...

    def eval(self) -> Self: ...


def embed_audio(
    encoder: Encoder, clips: Iterable[NDArray[np.float32]], *, device: str = "cpu", precision: str = "float32"
) -> NDArray[np.float32]:
    """Return the embeddings of `clips`, shape (clips, dimensions), with one batch of audio in memory at a time.

    Each clip has shape (samples,) at `encoder.rate` Hz. `encoder` must be on `device`. `precision` is `float32` or
    `bfloat16`. The batch size is halved after each out-of-memory error.
    """
    configure_backends()
    batch_embeddings = []
    with torch.inference_mode():
        for sample_count, equal_length_clips in itertools.groupby(clips, key=len):
            batch_size = _get_batch_size(encoder.rate, sample_count, device)
            while batch := list(itertools.islice(equal_length_clips, batch_size)):
                audio = torch.from_numpy(np.stack(batch))
                while len(audio):
                    try:
                        batch_embeddings.append(_embed_batch(encoder, audio[:batch_size].to(device), precision))
                        audio = audio[batch_size:]
                    except torch.OutOfMemoryError:
                        if batch_size == 1:
                            raise ShotcallerError(
                                f"A batch of one clip ({sample_count:,} samples) "
                                f"does not fit in the memory of {device}."
                            ) from None
                        batch_size = max(1, min(batch_size, len(audio)) // 2)
    embeddings = np.concatenate(batch_embeddings)
    if not np.isfinite(embeddings).all():
        count = np.count_nonzero(~np.isfinite(embeddings))
        raise ShotcallerError(f"The encoder returned {count:,} non-finite values (NaN or inf). Check its weights.")
    return embeddings


def embed_with_encoders(
    encoders: Sequence[Encoder],
    precisions: Sequence[str],
    render_clips: Callable[[int], Iterable[NDArray[np.float32]]],
    *,
    device: str,
) -> list[NDArray[np.float32]]:
    """Return `embed_audio` for each of `encoders` and its precision. `render_clips(rate)` is called once per rate.

    An encoder's batches, and so its rounding, do not depend on the other encoders.
    """
    batches: list[list[NDArray[np.float32]]] = [[] for _ in encoders]
    for rate in dict.fromkeys(encoder.rate for encoder in encoders):
        clips = iter(render_clips(rate))
        for first_clip in clips:
            shared_clips = [first_clip, *itertools.islice(clips, _get_batch_size(rate, len(first_clip), device) - 1)]
            for encoder, precision, embeddings in zip(encoders, precisions, batches, strict=True):
                if encoder.rate == rate:
                    embeddings.append(embed_audio(encoder, shared_clips, device=device, precision=precision))
    return [np.concatenate(embeddings) for embeddings in batches]


def _get_batch_size(rate: int, sample_count: int, device: str) -> int:
    return max(1, (CPU_BATCH_SECONDS if device == "cpu" else GPU_BATCH_SECONDS) * rate // sample_count)


def compute_network_inputs(encoder: Encoder, clips: Iterable[NDArray[np.float32]]) -> NDArray[np.float16]:
    """Return `encoder.prepare` of each clip (samples,) at `encoder.rate` Hz, shape (clips, ...), in half precision."""
    configure_backends()
    with torch.inference_mode():
        return np.stack([encoder.prepare(torch.from_numpy(clip)[None])[0].half().numpy() for clip in clips])


def _embed_batch(encoder: Encoder, audio: Tensor, precision: str) -> NDArray[np.float32]:
    inputs = encoder.prepare(audio)
    use_bfloat16 = precision == "bfloat16"
    with torch.autocast(audio.device.type, torch.bfloat16, enabled=use_bfloat16):
        return encoder(inputs).float().cpu().numpy()
