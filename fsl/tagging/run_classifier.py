"""The part of a model that comes from a run: its base classes, and the prototypes that formats 1 and 2 stored."""

import heapq
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from fsl.audio.reader import resample_audio
from fsl.encoders.base import Encoder, embed_audio
from fsl.errors import ShotcallerError
from fsl.store.artifacts import Store
from fsl.tagging.events import EventShape
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.windowing import Background, Window, WindowReader
from fsl.training.model import BaseClassifier

# In standard deviations of the cohort's scores.
PROTOTYPE_THRESHOLD = 2.75
BACKGROUND_SUBTRACTION = 0.5
WINDOWS_PER_BATCH = 64
SMOOTHING_WINDOWS = 2
MAX_PAUSE_SECONDS = 1.0
MAX_EXAMPLE_WINDOWS = 20
EXAMPLE_RANGE_DB = 10


class RunMetadata(TypedDict):
    """Stored in the model file under these keys."""

    run: str
    encoder: str
    weights: str
    weights_sha256: str | None
    encoder_version: NotRequired[int]
    rate: int
    # Formats 1 and 2 lack it, and have clips of 1 s.
    clip_seconds: NotRequired[float]
    background_lufs: float
    base_classes: list[str]
    cautions: list[str]


@dataclass
class RunClassifier:
    """A detector on the run's encoder. Its frames are windows of the run's clip duration."""

    metadata: RunMetadata
    # `base.*`, `encoder.*` if the run trained it, and with prototypes `space.centre`, `space.projection` and `cohort`.
    tensors: dict[str, Tensor]
    home: Path
    # Unit vectors in the whitened space, by label and example id.
    prototypes: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    # Some encoders keep buffers between calls.
    _encoder_lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def labels(self) -> list[str]:
        return [*self.metadata["base_classes"], *self.prototypes]

    @property
    def shapes(self) -> list[EventShape]:
        return [EventShape(max_pause=MAX_PAUSE_SECONDS)] * len(self.labels)

    @property
    def sample_rate(self) -> int:
        return self.metadata["rate"]

    @property
    def frame_seconds(self) -> float:
        return self.metadata.get("clip_seconds", 1.0) / 2

    def score_frames(self, blocks: Iterable[NDArray[np.float32]], pool: WorkerPool) -> Iterator[NDArray[np.float32]]:
        """Yield relative scores of shape (windows, labels, 1). Windows at the background level score 0."""
        batches = itertools.batched(self._read_windows(blocks), WINDOWS_PER_BATCH, strict=False)
        results = [([window.index for window in batch], self._compute_logits(batch)) for batch in batches]
        if not results:
            return
        indices = np.concatenate([batch_indices for batch_indices, _ in results])
        totals = np.pad(np.concatenate([logits for _, logits in results]).cumsum(axis=0, dtype=float), ((1, 0), (0, 0)))
        starts = np.searchsorted(indices, indices - SMOOTHING_WINDOWS)
        ends = np.searchsorted(indices, indices + SMOOTHING_WINDOWS, side="right")
        scores = np.zeros((indices[-1] + 1, len(self.labels)), np.float32)
        # This makes an event's final score the sigmoid of its logit.
        scores[indices] = np.exp(((totals[ends] - totals[starts]) / (ends - starts)[:, None] / 2).clip(max=20))
        yield scores[..., None]

    def compute_prototype(self, blocks: Iterable[NDArray[np.float32]], start: float, end: float) -> Tensor | None:
        """Return the prototype of the loudest windows from `start` to `end` seconds, or None if none is active."""
        first_index, last_index = start / self.frame_seconds - 0.5, end / self.frame_seconds + 0.5
        windows = (window for window in self._read_windows(blocks) if first_index <= window.index <= last_index)
        loudest = heapq.nlargest(MAX_EXAMPLE_WINDOWS, windows, key=lambda window: window.lufs)
        loudest = [window for window in loudest if window.lufs >= loudest[0].lufs - EXAMPLE_RANGE_DB]
        if not loudest:
            return None
        return normalize(normalize(self._whiten_embeddings(self._embed_windows(loudest))).mean(dim=0), dim=0)

    def _read_windows(self, blocks: Iterable[NDArray[np.float32]]) -> Iterator[Window]:
        reader = WindowReader(self.sample_rate, self.metadata["background_lufs"], self.frame_seconds)
        return reader.read_active_windows(blocks)

    @torch.no_grad()
    def _compute_logits(self, windows: Sequence[Window]) -> NDArray[np.float32]:
        embeddings = self._embed_windows(windows)
        logits = [self._base_classifier(embeddings)]
        if self.prototypes:
            means = [torch.stack(list(examples.values())).mean(dim=0) for examples in self.prototypes.values()]
            directions = normalize(torch.stack(means)).T
            spread, mean = torch.std_mean(self.tensors["cohort"].float() @ directions, dim=0)
            logits.append(
                2 * ((self._whiten_embeddings(embeddings) @ directions - mean) / spread - PROTOTYPE_THRESHOLD)
            )
        return torch.cat(logits, dim=1).numpy()

    def _whiten_embeddings(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.tensors["space.centre"]) @ self.tensors["space.projection"].T

    def _embed_windows(self, windows: Sequence[Window]) -> Tensor:
        """Embed windows, and subtract part of the difference between their background and the mixtures'."""

        @lru_cache
        def compute_shift(background: Background) -> Tensor:
            expected, observed = self._embed_clips([background.expected, *background.observed]).tensor_split([1])
            return (observed.mean(dim=0) if len(observed) else expected[0]) - expected[0]

        shifts = torch.stack([compute_shift(window.background) * window.background_fraction for window in windows])
        return self._embed_clips([window.audio for window in windows]) - BACKGROUND_SUBTRACTION * shifts

    def _embed_clips(self, clips: Sequence[NDArray[np.float32]]) -> Tensor:
        with self._encoder_lock:
            encoder = self._encoder
            resampled = (resample_audio(clip, self.sample_rate, encoder.rate) for clip in clips)
            return torch.from_numpy(embed_audio(encoder, resampled))

    @cached_property
    def _base_classifier(self) -> BaseClassifier:
        return BaseClassifier.from_state(self._get_state("base"))

    @cached_property
    def _encoder(self) -> Encoder:
        # Most models have no run, and should not import the HTTP client.
        from fsl.encoders.spec import build_encoder
        from fsl.encoders.weights import obtain_encoder

        name, weights = self.metadata["encoder"], Path(self.metadata["weights"]).expanduser()
        weights_path = weights if self.metadata["weights"] and weights.exists() else None
        spec = obtain_encoder(name, Store(self.home), weights_path, sample_rate=self.sample_rate)
        trained_state = self._get_state("encoder")
        if not spec.info.trainable and spec.weights_hash != self.metadata["weights_sha256"]:
            raise ShotcallerError(
                f"The weights of {name} have the hash {spec.weights_hash}, "
                f"but the model was made with {self.metadata['weights_sha256']}."
            )
        # The base classifier needs the embeddings of the version that it was trained on.
        info = replace(spec.info, version=self.metadata.get("encoder_version", 1))
        encoder = build_encoder(replace(spec, info=info))
        if trained_state:
            cast(nn.Module, encoder).load_state_dict(trained_state)
        return encoder.eval()

    def _get_state(self, prefix: str) -> dict[str, Tensor]:
        return {name.partition(".")[2]: value for name, value in self.tensors.items() if name.startswith(f"{prefix}.")}
