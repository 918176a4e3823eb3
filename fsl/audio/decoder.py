"""Decoding a local file with PyAV, and accounting for the audio that could not be decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from fsl.audio.concatenation import ByteRangeReader, find_concatenated_parts
from fsl.audio.data_chunk import METADATA_PREFIXES, DataChunk, inspect_data_chunk
from fsl.audio.ogg_pages import find_next_stream, has_last_page
from fsl.errors import ShotcallerError

# Only demuxers that read the one file. Playlists and concat scripts open other files and URLs.
DEMUXERS = "wav,w64,aiff,caf,au,nistsphere,voc,flac,wv,ape,tta,ogg,mp3,aac,ac3,eac3,amr,asf,dss,mov,matroska,avi,mpegts"
OPEN_OPTIONS = {"format_whitelist": DEMUXERS, "protocol_whitelist": "file"}
# Large PCM packets are several times faster, if FFmpeg does not search them for a compressed stream.
WAV_OPTIONS = {"max_size": str(1 << 16), "max_probe_packets": "1", "probesize": "32"}
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 100, 4_000_000
# Encoder delay, padding and rounded timestamps account for smaller differences.
GAP_TOLERANCE_SECONDS = 0.05
DURATION_TOLERANCE_SECONDS = 0.2
# A longer gap is reported but not filled, since a damaged timestamp can have any value.
MAX_FILLED_GAP_SECONDS = 600
ID3V1_BYTES = 128

# A sample rate in Hz, and samples of shape (channels, samples).
type Frame = tuple[int, NDArray[np.float32]]


class BadAudioError(ShotcallerError):
    """A file with no usable sound. The message is the reason alone, without the file's name."""


class FileAccessError(BadAudioError):
    """A failure that does not follow from the file's content, so it must not be cached."""


@dataclass
class _DecodeState:
    seconds: float = 0.0
    gap_seconds: float = 0.0
    damaged_packet_count: int = 0
    first_damage_seconds: float | None = None
    # The end offset of the last packet.
    byte_offset: int = 0
    # Its start offset, which in Ogg is that of its page.
    page_offset: int = 0
    # The offset of the next concatenated MP3 file or chained Ogg stream.
    next_part_offset: int | None = None
    demuxing_failed: bool = False
    # The bytes after each point at which demuxing failed.
    unread_byte_count: int = 0

    def mark_damage(self) -> None:
        if self.first_damage_seconds is None:
            self.first_damage_seconds = self.seconds


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileAccessError(f"unreadable: {error.strerror}") from error
    except av.FFmpegError as error:
        raise BadAudioError("unreadable: damaged, or not a supported audio format") from error


class Decoder:
    """The audio track of one file. `AudioReader` documents the attributes."""

    def __init__(self, path: Path) -> None:
        self._path = Path(path)
        self.loss: str | None = None
        with _translate_errors():
            self._file_size = self._path.stat().st_size
            if self._file_size == 0:
                raise BadAudioError("empty")
            data_chunk = inspect_data_chunk(self._path)
            self._data_chunk = data_chunk or DataChunk()
            self._parts = find_concatenated_parts(self._path)
            self._unreadable_parts: set[range] = set()
            with self._open_container(self._parts[0]) as container:
                stream = _select_stream(container)
                self.sample_rate = _check_sample_rate(stream.cctx.sample_rate)
                self.estimated_seconds = _read_duration(container, stream)
                self._is_ogg = container.format.name == "ogg"
                self._track_count = len(container.streams.audio)
                is_exact = data_chunk is None and container.duration_estimation_method != "bitrate"
                self._declared_seconds = self.estimated_seconds if is_exact else None
                if self._data_chunk.continues_to_end and stream.cctx.bit_rate:
                    self.estimated_seconds = 8 * self._file_size / stream.cctx.bit_rate
            for part in self._parts[1:]:
                self._inspect_part(part)

    def _inspect_part(self, part: range) -> None:
        """Add the duration and track count of a later concatenated file, or record that it is unreadable."""
        try:
            with self._open_container(part) as container:
                stream = _select_stream(container)
                _check_sample_rate(stream.cctx.sample_rate)
                seconds = _read_duration(container, stream) or 0
                self._track_count = max(self._track_count, len(container.streams.audio))
        except (av.FFmpegError, BadAudioError) as error:
            if isinstance(error, OSError):
                raise
            self._unreadable_parts.add(part)
            return
        if self.estimated_seconds is not None:
            self.estimated_seconds += seconds
        if self._declared_seconds is not None:
            self._declared_seconds += seconds

    def read_frames(self) -> Iterator[Frame]:
        """Yield every decodable frame, with silence in place of damaged ones so that later times stay correct."""
        state = _DecodeState()
        with _translate_errors():
            for part in self._parts:
                if part not in self._unreadable_parts:
                    yield from self._read_part(part, state)
            self.loss = self._describe_loss(state)
        if not state.seconds:
            raise BadAudioError(f"unreadable: {self.loss}" if self.loss else "empty")

    def _read_part(self, part: range, state: _DecodeState) -> Iterator[Frame]:
        state.next_part_offset = 0
        while (offset := state.next_part_offset) is not None:
            state.next_part_offset = None
            try:
                with self._open_container(part, offset) as container:
                    yield from _fill_gaps(_decode_packets(container, offset, state), state)
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    raise
                # FFmpeg stops at a chained Ogg stream whose sample rate or channel count differs.
                if self._is_ogg and state.byte_offset > offset:
                    state.next_part_offset = find_next_stream(self._path, state.page_offset)
                if state.next_part_offset is None:
                    state.unread_byte_count += max(len(part) - state.byte_offset, 0)
                    state.demuxing_failed = True

    @contextmanager
    def _open_container(self, part: range, byte_offset: int = 0) -> Iterator[InputContainer]:
        options = OPEN_OPTIONS | {"skip_initial_bytes": str(byte_offset)}
        if self._data_chunk.is_wav:
            options |= WAV_OPTIONS | {"ignore_length": str(int(self._data_chunk.continues_to_end))}
        if len(self._parts) == 1:
            # PyAV opens a `Path` as a file whatever its name, whereas a string can select a protocol.
            with av.open(self._path, "r", container_options=options) as container:
                yield container
        else:
            # An MP4 index holds offsets from the start of its own file, so `skip_initial_bytes` is not enough.
            with (
                self._path.open("rb") as file,
                av.open(ByteRangeReader(file, part), "r", container_options=options) as container,
            ):
                yield container

    def _describe_loss(self, state: _DecodeState) -> str | None:
        losses = []
        unread_byte_count = state.unread_byte_count if state.demuxing_failed else self._file_size - state.byte_offset
        if self._data_chunk.missing_byte_count:
            losses.append(
                f"truncated at {state.seconds:.1f} s: {self._data_chunk.missing_byte_count:,} bytes are missing"
            )
        elif state.seconds < (self._declared_seconds or 0) - DURATION_TOLERANCE_SECONDS:
            losses.append(f"truncated: decoded {state.seconds:.1f} s of {self._declared_seconds:.1f} s")
        elif state.demuxing_failed or unread_byte_count >= self._data_chunk.undeclared_byte_count > 0:
            losses.append(f"decoding stopped at {state.seconds:.1f} s: {unread_byte_count:,} bytes were not read")
        elif self._is_ogg and not has_last_page(self._path):
            losses.append(f"truncated at {state.seconds:.1f} s: the stream's last page is missing")
        if state.gap_seconds:
            losses.append(f"{state.gap_seconds:.2f} s damaged or missing, first at {state.first_damage_seconds:.1f} s")
        elif state.damaged_packet_count and not losses:
            losses.append(
                f"{state.damaged_packet_count:,} damaged packet(s), first at {state.first_damage_seconds:.1f} s"
            )
        if self._unreadable_parts:
            losses.append(
                f"{len(self._unreadable_parts)} of {len(self._parts)} concatenated files unreadable: "
                f"{sum(map(len, self._unreadable_parts)):,} bytes were not read"
            )
        if self._track_count > 1:
            losses.append(f"decoded 1 of {self._track_count} audio tracks")
        return "; ".join(losses) or None


def _select_stream(container: InputContainer) -> av.AudioStream:
    if not container.streams.audio:
        raise BadAudioError("has no audio track")
    for stream in container.streams.audio:
        if stream.cctx is not None:
            return stream
    raise BadAudioError("unreadable: its audio codec is not supported")


def _check_sample_rate(sample_rate: int) -> int:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise BadAudioError(f"unreadable: damaged, with a sample rate of {sample_rate:,} Hz")
    return sample_rate


def _read_duration(container: InputContainer, stream: av.AudioStream) -> float | None:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # With several streams, the container's duration may be that of the video.
    if container.duration and len(container.streams) == 1:
        return (container.duration - max(container.start_time or 0, 0)) / av.time_base
    return None


def _decode_packets(container: InputContainer, byte_offset: int, state: _DecodeState) -> Iterator[av.AudioFrame]:
    stream = _select_stream(container)
    stream.cctx.thread_count = 1
    is_mp3 = container.format.name == "mp3"
    for packet in container.demux(stream):
        if packet.size and packet.pos is not None:
            # Another file's ID3v2 tag, after this file's ID3v1 tag if it has one.
            tag_index = bytes(packet).find(b"ID3") if is_mp3 and bytes(packet).startswith((b"ID3", b"TAG")) else -1
            if tag_index in (0, ID3V1_BYTES) and packet.pos > byte_offset:
                state.next_part_offset = packet.pos + tag_index
                return
            state.page_offset, state.byte_offset = packet.pos, packet.pos + packet.size
        try:
            yield from packet.decode()
        except av.FFmpegError:
            content = bytes(packet).lstrip(b"\0")
            if not is_mp3 or (content and not content.startswith(METADATA_PREFIXES)):
                state.damaged_packet_count += 1
                state.mark_damage()


def _fill_gaps(frames: Iterator[av.AudioFrame], state: _DecodeState) -> Iterator[Frame]:
    expected_time: float | None = None
    damaged_packet_count = state.damaged_packet_count
    for frame in frames:
        if not frame.samples:
            continue
        sample_rate, samples = _check_sample_rate(frame.sample_rate), _convert_to_float(frame)
        gap_seconds = 0 if expected_time is None or frame.time is None else frame.time - expected_time
        follows_damage = state.damaged_packet_count > damaged_packet_count
        if gap_seconds > (0 if follows_damage else GAP_TOLERANCE_SECONDS):
            state.mark_damage()
            state.gap_seconds += gap_seconds
            gap_length = round(gap_seconds * sample_rate) if gap_seconds <= MAX_FILLED_GAP_SECONDS else 0
            state.seconds += gap_length / sample_rate
            for start in range(0, gap_length, sample_rate):
                yield sample_rate, np.zeros((len(samples), min(sample_rate, gap_length - start)), np.float32)
        damaged_packet_count = state.damaged_packet_count
        expected_time = None if frame.time is None else frame.time + frame.samples / sample_rate
        state.seconds += frame.samples / sample_rate
        yield sample_rate, samples


def _convert_to_float(frame: av.AudioFrame) -> NDArray[np.float32]:
    """Return the samples with a full scale of 1, shape (channels, samples)."""
    raw = frame.to_ndarray()
    samples = (raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T).astype(np.float32, order="C")
    if raw.dtype.kind != "f":
        samples *= np.float32(2.0 ** (1 - 8 * raw.itemsize))
    if raw.dtype.kind == "u":
        samples -= 1
    return samples
