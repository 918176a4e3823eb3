"""Sources decoded once, to mono at the mixing rate, so that rendering can slice them."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import soundfile
from numpy.typing import NDArray

from fsl.audio.decoder import BadAudioError, FileAccessError
from fsl.audio.fingerprints import compute_fingerprint
from fsl.audio.reader import AudioReader, compute_frame_powers, find_active_spans, get_frame_length
from fsl.files.hashing import FileChangedError, verify_unchanged
from fsl.sources.intervals import convert_to_samples, merge_ranges
from fsl.sources.listing import Trim
from fsl.sources.silence_trimming import find_nonsilent_interval
from fsl.store.schemas import ID, REAL, TEXT, Table

DECODED_CACHE_KIND = "bank"
SAMPLES = "samples.f16"
# Half precision keeps the rounding noise over 60 dB below the sound at any level, in half the space.
SAMPLE_TYPE = np.dtype("<f2")
BANK_INDEX = Table(
    "decoded",
    pa.schema(
        {
            "sha256": TEXT,
            "start": REAL,
            "end": REAL,
            "offset": ID,
            "frames": ID,
            "span_starts": pa.list_(REAL),
            "span_ends": pa.list_(REAL),
            "problem": TEXT,
            "decode_loss": TEXT,
        }
    ),
)
FINGERPRINTS = Table("fingerprints", pa.schema({"sha256": TEXT, "fingerprint": pa.binary()}))
FRAMES_PER_BLOCK = 6_000
# Annotation tools round times, so an interval may end slightly after its file.
END_TOLERANCE_SECONDS = 0.05
HEADER_SAMPLE_SIZE = 32
ENTIRE_FILE_INTERVAL = (math.nan, math.nan)


@dataclass(frozen=True)
class SourceFile:
    """A file to decode, and the intervals of it to store."""

    path: Path
    # (start, end) in seconds, both NaN for the whole file.
    intervals: Sequence[tuple[float, float]] = (ENTIRE_FILE_INTERVAL,)


class _IndexRow(NamedTuple):
    start: float
    end: float
    offset: int = 0
    frames: int = 0
    span_starts: Sequence[float] = ()
    span_ends: Sequence[float] = ()
    problem: str | None = None
    decode_loss: str | None = None


@dataclass(frozen=True)
class _DecodedFile:
    path: Path
    channel: int | None
    rate: int
    samples: NDArray[np.float16]
    loss: str | None


def decode_files(
    destination: Path,
    *,
    files: Mapping[str, SourceFile],
    rate: int,
    trim: Trim,
    channel: int | None = None,
    with_fingerprints: bool = False,
) -> None:
    """Decode `files`, given by SHA-256, once each into one bank, with a `BANK_INDEX` row for each interval.

    Spans are in seconds from the interval's start. An unusable interval gets a `problem`. A file that can't
    be read, or that does not match its hash, raises `FileChangedError`: that outcome must not be cached.
    `with_fingerprints` fills `FINGERPRINTS`, from the whole files.
    """
    rows, fingerprints = [], []
    with (destination / SAMPLES).open("wb") as bank:
        for sha256, file in sorted(files.items()):
            with verify_unchanged(file.path, sha256), TemporaryFile(dir=destination) as buffer:
                try:
                    decoded = _decode_to_buffer(file.path, channel, rate, buffer)
                    rows += [(sha256, *row) for row in _append_intervals(decoded, file.intervals, trim, bank)]
                    if with_fingerprints:
                        fingerprints.append((sha256, compute_fingerprint(decoded.samples, rate).tobytes()))
                except FileAccessError as error:
                    raise FileChangedError(file.path, str(error)) from error
                except BadAudioError as error:
                    rows += [(sha256, *_IndexRow(*interval, problem=str(error))) for interval in file.intervals]
    BANK_INDEX.write_rows(pd.DataFrame(rows, columns=BANK_INDEX.columns), destination)
    FINGERPRINTS.write_rows(pd.DataFrame(fingerprints, columns=FINGERPRINTS.columns), destination)


def estimate_decoded_bytes(files: Sequence[SourceFile], rate: int) -> int:
    """Estimate the size of a bank, from the intervals' lengths and a sample of the whole files' headers."""
    lengths = [np.diff(file.intervals).sum() for file in files]
    entire_file_paths = [file.path for file, length in zip(files, lengths, strict=True) if np.isnan(length)]
    sample = entire_file_paths[:: -(-len(entire_file_paths) // HEADER_SAMPLE_SIZE) or 1]
    entire_file_seconds = sum(map(_estimate_seconds, sample)) * len(entire_file_paths) / max(len(sample), 1)
    return round(float(np.nansum(lengths) + entire_file_seconds) * rate) * SAMPLE_TYPE.itemsize


def _estimate_seconds(path: Path) -> float:
    try:
        return AudioReader(path).estimated_seconds or 0
    except BadAudioError:
        return 0


def _decode_to_buffer(path: Path, channel: int | None, rate: int, buffer: BinaryIO) -> _DecodedFile:
    """Decode into the temporary file `buffer` and map it, so that memory use does not grow with the duration."""
    reader = AudioReader(path, channel)
    buffer.writelines(block.astype(SAMPLE_TYPE).data for block in reader.read_blocks(rate))
    buffer.flush()
    if not buffer.tell():
        raise BadAudioError("empty")
    return _DecodedFile(path, channel, rate, np.asarray(np.memmap(buffer, SAMPLE_TYPE, "r")), reader.loss)


def _append_intervals(
    decoded: _DecodedFile, intervals: Sequence[tuple[float, float]], trim: Trim, bank: BinaryIO
) -> Iterator[_IndexRow]:
    """Store the union of a file's intervals, and yield their rows."""
    ranges = [convert_to_samples(*interval, decoded.rate) for interval in intervals]
    stored_ranges, stored_offsets = merge_ranges(ranges), []
    for first, stop in stored_ranges:
        stored_offsets.append(bank.tell() // SAMPLE_TYPE.itemsize)
        bank.write(decoded.samples[first:stop].data)
    file_seconds = len(decoded.samples) / decoded.rate
    for (start, end), (first, stop) in zip(intervals, ranges, strict=True):
        samples = decoded.samples[first:stop]
        try:
            if first >= len(decoded.samples):
                raise BadAudioError("starts after the end of the audio")
            spans = _find_spans(decoded, samples, trim)
        except FileAccessError:
            raise
        except BadAudioError as error:
            yield _IndexRow(start, end, problem=f"{error} ({decoded.loss})" if decoded.loss else str(error))
            continue
        losses = [decoded.loss] if decoded.loss else []
        if end > file_seconds + END_TOLERANCE_SECONDS:
            losses.append(f"the interval ends at {end:.2f} s, but the audio at {file_seconds:.2f} s")
        index = bisect_right(stored_ranges, first, key=attrgetter("start")) - 1
        offset = stored_offsets[index] + first - stored_ranges[index].start
        span_starts, span_ends = spans.T.tolist()
        yield _IndexRow(start, end, offset, len(samples), span_starts, span_ends, None, "; ".join(losses) or None)


def _find_spans(decoded: _DecodedFile, samples: NDArray[np.float16], trim: Trim) -> NDArray[np.float64]:
    """Return the start and end in seconds of each part of `samples` that may be mixed, shape (spans, 2)."""
    rate = decoded.rate
    if trim == "none":
        return np.array([[0, len(samples) / rate]])
    step = FRAMES_PER_BLOCK * get_frame_length(rate)
    blocks = np.split(samples, range(step, len(samples), step))
    powers = np.concatenate([compute_frame_powers(block.astype(np.float32), rate) for block in blocks])
    spans: NDArray[np.float64] = find_active_spans(powers) * get_frame_length(rate) / rate
    return np.array([find_nonsilent_interval(decoded.path, decoded.channel)]) if trim == "edges" else spans


class SourceAudioReader:
    """The audio behind a catalog: from its banks, or from the original files once those are pruned.

    Times are in seconds from the start of a source, which is a whole file or an interval of one.
    """

    def __init__(
        self, catalog: pd.DataFrame, *, root: Path, banks: Path, rate: int, channel: int | None = None
    ) -> None:
        columns = ["source_id", "path", "sha256", "bank", "offset", "frames", "start", "end", "decode_loss"]
        self._rows = {row.source_id: row for row in catalog[columns].itertuples(index=False)}
        self._root, self._banks, self.rate, self._channel = root, banks, rate, channel
        self._decode_source_cached = lru_cache(maxsize=64)(self._decode_source)

    def read_excerpt(self, source_id: int, start: float, seconds: float) -> NDArray[np.float32]:
        """Return up to `seconds` of the source `source_id` from `start` seconds, shape (samples,) at `rate` Hz."""
        row = self._rows[source_id]
        first = min(round(start * self.rate), row.frames - 1)
        count = min(round(seconds * self.rate), row.frames - first)
        try:
            with Path(self._banks, row.bank, SAMPLES).open("rb") as bank:
                bank.seek((row.offset + first) * SAMPLE_TYPE.itemsize)
                samples = np.frombuffer(bank.read(count * SAMPLE_TYPE.itemsize), SAMPLE_TYPE)
        except FileNotFoundError:
            samples = self._decode_source_cached(source_id)[first : first + count]
        return samples.astype(np.float32)

    def verify_original(self, source_id: int) -> AbstractContextManager[Path]:
        """Yield the source's file. Raises `FileChangedError` unless it has the catalog's hash throughout the block."""
        row = self._rows[source_id]
        return verify_unchanged(self._root / row.path, row.sha256)

    def is_original_equivalent(self, source_id: int) -> bool:
        """Return whether libsndfile, and so Scaper, reads the same audio from the source's file as we decoded."""
        row = self._rows[source_id]
        path = self._root / row.path
        if not math.isnan(row.start) or path.suffix.lower() not in (".wav", ".flac"):
            return False
        try:
            with self.verify_original(source_id), soundfile.SoundFile(path) as file:
                has_same_length = abs(file.frames / file.samplerate * self.rate - row.frames) <= 1
                return bool(file.channels == 1 and has_same_length and pd.isna(row.decode_loss))
        except soundfile.LibsndfileError:
            return False

    def write_excerpt(self, source_id: int, path: Path, start: float = 0, seconds: float = math.inf) -> None:
        """Write decoded audio, by default the whole source, as a mono WAV file."""
        seconds = min(seconds, self._rows[source_id].frames / self.rate)
        soundfile.write(path, self.read_excerpt(source_id, start, seconds), self.rate, "FLOAT")

    def _decode_source(self, source_id: int) -> NDArray[np.float16]:
        row = self._rows[source_id]
        first, stop = convert_to_samples(row.start, row.end, self.rate)
        parts, offset = [], 0
        with self.verify_original(source_id) as path:
            for block in AudioReader(path, self._channel).read_blocks(self.rate):
                parts.append(block[max(first - offset, 0) : stop - offset].astype(SAMPLE_TYPE))
                offset += len(block)
                if offset >= stop:
                    break
        return np.concatenate(parts)
