"""The segments of recordings at one resolution, embedded once and stored in a directory: 7 kB for each frame."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from fsl.audio.reader import AudioReader
from fsl.store.schemas import ID, INTEGER, REAL, TEXT, Table
from fsl.tagging.features import SpectrogramEncoder, compute_band_levels
from fsl.tagging.spectrogram import Resolution, split_segments

# Consecutive arrays in the NPY format: each segment's embeddings, then the band levels of its core.
ARRAYS_FILE = "segments.bin"
SEGMENTS = Table(
    "segments",
    pa.schema(
        {
            "path": TEXT,
            "sample_rate": INTEGER,
            "end_seconds": REAL,
            "image_digest": TEXT,
            "offset": ID,
            "core_start": INTEGER,
        }
    ),
)


@dataclass(frozen=True)
class StoredSegment:
    # Shapes (frames, dimensions), with the margins, and (core frames, steps, bands).
    embeddings: Tensor
    band_levels: Tensor
    core: slice


@dataclass(frozen=True)
class StoredRecording:
    """`sample_rate` is that of the file, in Hz. `segments` are read one at a time."""

    path: str
    sample_rate: int
    seconds: float
    segments: Iterator[StoredSegment]


def write_embeddings(
    directory: Path, readers: Iterator[tuple[str, AudioReader]], encoder: SpectrogramEncoder, resolution: Resolution
) -> None:
    """Embed each of `readers`, which are paired with distinct paths. One segment is in memory at a time."""
    rows = []
    with (directory / ARRAYS_FILE).open("wb") as file:
        for path, reader in readers:
            for segment in split_segments(reader.read_blocks(resolution.sample_rate), resolution):
                embeddings, image = encoder.embed_audio(segment.audio, resolution)
                seconds = (segment.first_frame * resolution.frame_length + len(segment.audio)) / resolution.sample_rate
                rows.append((path, reader.sample_rate, seconds, _hash_image(image), file.tell(), segment.core.start))
                for values in (embeddings, compute_band_levels(image, len(embeddings))[segment.core]):
                    np.save(file, values.half().cpu().contiguous().numpy())
    SEGMENTS.write_rows(pd.DataFrame(rows, columns=SEGMENTS.columns), directory)


def read_recordings(directory: Path) -> Iterator[StoredRecording]:
    """Yield the recordings that `write_embeddings` stored in `directory`."""

    def read_segments(rows: pd.DataFrame) -> Iterator[StoredSegment]:
        with (directory / ARRAYS_FILE).open("rb") as file:
            file.seek(rows.offset.iloc[0])
            for core_start in rows.core_start:
                embeddings, band_levels = _read_tensor(file), _read_tensor(file)
                yield StoredSegment(embeddings, band_levels, slice(core_start, core_start + len(band_levels)))

    for path, rows in SEGMENTS.read_rows(directory).groupby("path", sort=False):
        yield StoredRecording(path, rows.sample_rate.iloc[0], rows.end_seconds.iloc[-1], read_segments(rows))


class ReplayingEncoder(SpectrogramEncoder):
    """Returns the embeddings that `write_embeddings` stored in `directories`, and computes those of other images."""

    def __init__(self, directories: Sequence[Path], device: str, expected_sha256: str) -> None:
        super().__init__(device, expected_sha256)
        self._locations = {
            row.image_digest: (directory / ARRAYS_FILE, row.offset)
            for directory in directories
            for row in SEGMENTS.read_rows(directory, columns=["image_digest", "offset"]).itertuples()
        }

    def embed_image(self, image: Tensor) -> Tensor:
        if (location := self._locations.get(_hash_image(image))) is None:
            return super().embed_image(image)
        path, offset = location
        with path.open("rb") as file:
            file.seek(offset)
            return _read_tensor(file).to(self.device)


def _hash_image(image: Tensor) -> str:
    return hashlib.sha256(image.cpu().contiguous().numpy()).hexdigest()


def _read_tensor(file: BinaryIO) -> Tensor:
    return torch.from_numpy(np.load(file)).float()
