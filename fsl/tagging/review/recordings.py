"""The recordings under review, and a disk cache of their decoded audio and embeddings."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader, describe_partial_decoding
from fsl.errors import ShotcallerError
from fsl.files.atomic import write_file_atomically
from fsl.files.hashing import compute_digest, hash_files_cached, verify_unchanged
from fsl.tagging.examples import RECORDING_ID_LENGTH, FeatureSpec
from fsl.tagging.features import SpectrogramEncoder
from fsl.tagging.frame_index import FrameIndex
from fsl.tagging.model import TaughtModel
from fsl.tagging.model_file import decode_references, encode_references
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.projection import Projection
from fsl.tagging.references import ReferenceFeatures
from fsl.tagging.tag import adapt_model

CACHE_RETENTION_SECONDS = 14 * 86_400
SAMPLE_TYPE = np.dtype("<f2")

# Receives a step's name, and its numbers of finished and of all items.
type ProgressCallback = Callable[[str, int, int], object]


@dataclass(frozen=True)
class Recording:
    """A file whose mono samples are in `samples_path`, since a compressed file has no exact random access."""

    path: Path
    sha256: str
    sample_rate: int
    sample_count: int
    samples_path: Path

    @property
    def id(self) -> str:
        return self.sha256[:RECORDING_ID_LENGTH]

    @property
    def seconds(self) -> float:
        return self.sample_count / self.sample_rate

    def read_audio(self, start: float, end: float) -> tuple[NDArray[np.float32], float]:
        """Return the samples from `start` to `end` seconds, clipped to the recording, and the first one's time."""
        first, last = (min(max(0, round(seconds * self.sample_rate)), self.sample_count) for seconds in (start, end))
        samples = np.fromfile(self.samples_path, SAMPLE_TYPE, last - first, offset=first * SAMPLE_TYPE.itemsize)
        return samples.astype(np.float32), first / self.sample_rate


class RecordingCache:
    """Decodes `paths` on construction, and embeds them on request. Entries in `directory` are keyed by content.

    Attributes:
        recordings: The usable files by id, in the order of `paths`.
        notices: The files that are left out or were decoded only in part, each with the reason.

    Raises:
        ShotcallerError: If no file can be decoded.
    """

    def __init__(
        self, paths: Sequence[Path], directory: Path, channel: int | None, report_progress: ProgressCallback
    ) -> None:
        self._paths, self._directory, self._channel, self._report_progress = paths, directory, channel, report_progress
        self._versions = [distribution.version for distribution in metadata.distributions(name="shotcaller")]
        self.recordings: dict[str, Recording] = {}
        self.notices: list[str] = []
        # The entries hold the user's audio.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        report_progress("decode", 0, len(paths))
        self._hashes = hash_files_cached(paths, self._locate_entry("hashes.json", list(map(str, paths))))
        for index, (path, sha256) in enumerate(zip(paths, self._hashes, strict=True)):
            try:
                self._add_recording(path, sha256)
            except BadAudioError as error:
                self.notices.append(f"{path} can't be used: {error}.")
            report_progress("decode", index + 1, len(paths))
        if not self.recordings:
            raise ShotcallerError(self.notices[0])

    def load_references(self, model: TaughtModel) -> dict[FeatureSpec, ReferenceFeatures]:
        """Return the references that `tag` uses on these files: the model's own, or else adapted to the files."""
        files = [(path.name, sha256) for path, sha256 in zip(self._paths, self._hashes, strict=True)]
        entries = {
            spec: self._locate_entry("references.safetensors", files, astuple(spec), model.encoder.weights_sha256)
            for spec in model.specs
            if not model.has_background(spec)
        }
        if not all(path.exists() for path in entries.values()):
            self._report_progress("sample background", 0, 1)
            adapted = adapt_model(model, self._paths, self._channel)
            self._report_progress("sample background", 1, 1)
            for spec, path in entries.items():
                _write_tensors(path, encode_references(adapted.references[spec], "adapted"))
        adapted_references = {spec: decode_references(load_file(path), "adapted") for spec, path in entries.items()}
        return {spec: adapted_references.get(spec) or model.references[spec] for spec in model.specs}

    def load_indexes(
        self, encoder: SpectrogramEncoder, spec: FeatureSpec, projection: Projection
    ) -> dict[str, FrameIndex]:
        """Return a memory-mapped index for each recording id, embedding the recordings that have none."""
        key = (astuple(spec), encoder.weights_sha256, hash_projection(projection))

        def load_index(recording: Recording) -> FrameIndex:
            path = self._locate_entry("index.safetensors", recording.sha256, key)
            if not path.exists():
                with verify_unchanged(recording.path, recording.sha256):
                    blocks = AudioReader(recording.path, self._channel).read_blocks(spec.resolution.sample_rate)
                    index = FrameIndex.from_audio(blocks, encoder, spec, projection, pool)
                seconds = torch.tensor(index.seconds, dtype=torch.float64)
                _write_tensors(path, {"points": index.points, "band_levels": index.band_levels, "seconds": seconds})
            tensors = load_file(path)
            return FrameIndex(tensors["points"], tensors["band_levels"], float(tensors["seconds"]))

        indexes: dict[str, FrameIndex] = {}
        self._report_progress("embed", 0, len(self.recordings))
        # The pool exits first, which cancels the readers' remaining work if this thread is interrupted.
        with ThreadPoolExecutor() as readers, WorkerPool() as pool:
            results = readers.map(load_index, self.recordings.values(), buffersize=pool.worker_count)
            for recording_id, index in zip(self.recordings, results, strict=True):
                indexes[recording_id] = index
                self._report_progress("embed", len(indexes), len(self.recordings))
        return indexes

    def remove_expired_entries(self) -> None:
        """Delete the entries that no review has opened for `CACHE_RETENTION_SECONDS`."""
        for path in self._directory.iterdir():
            # Another process may be removing them too.
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > CACHE_RETENTION_SECONDS:
                    path.unlink()

    def _locate_entry(self, suffix: str, *key: object) -> Path:
        """Return the path of an entry, and mark it as used if it exists."""
        path = self._directory / f"{compute_digest(self._versions, self._channel, *key)}.{suffix}"
        if path.exists():
            path.touch()
        return path

    def _add_recording(self, path: Path, sha256: str | None) -> None:
        if sha256 is None:
            raise BadAudioError("missing or unreadable")
        if original := self.recordings.get(sha256[:RECORDING_ID_LENGTH]):
            raise BadAudioError(f"it is a copy of {original.path}")
        samples_path, info_path = (self._locate_entry(suffix, sha256) for suffix in ("samples", "info.json"))
        if not (samples_path.exists() and info_path.exists()):
            reader = AudioReader(path, self._channel)
            with write_file_atomically(samples_path) as file, verify_unchanged(path, sha256):
                for block in reader.read_blocks():
                    file.write(block.astype(SAMPLE_TYPE).tobytes())
            with write_file_atomically(info_path) as file:
                file.write(json.dumps([reader.sample_rate, reader.loss]).encode())
        sample_rate, loss = json.loads(info_path.read_bytes())
        if loss:
            self.notices.append(describe_partial_decoding(path, loss))
        sample_count = samples_path.stat().st_size // SAMPLE_TYPE.itemsize
        recording = Recording(path, sha256, sample_rate, sample_count, samples_path)
        self.recordings[recording.id] = recording


def hash_projection(projection: Projection) -> str:
    """Return a digest that identifies the feature space of an index."""
    return hashlib.sha256(projection.mean.numpy().tobytes() + projection.matrix[0].numpy().tobytes()).hexdigest()


def _write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    with write_file_atomically(path) as file:
        file.write(save({name: value.contiguous() for name, value in tensors.items()}))
