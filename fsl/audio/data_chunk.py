"""Checking the declared size of a WAV, RF64, Wave64, AIFF or CAF file's audio data against the file's size.

FFmpeg reports neither a size field that is too small nor one that is too large.
"""

import os
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

# What programs that cannot seek write in place of the size: SoX's values, and the largest integers.
PLACEHOLDER_SIZES = frozenset({0x7F000008, 0x7FFFF000, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1})
MAX_CHUNK_COUNT = 1_000
MAX_METADATA_BYTES = 1 << 16
CHUNK_ID = re.compile(rb"[A-Za-z0-9_][ -~]{3}")
METADATA_PREFIXES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS", b"LIST", b"id3 ")
RF64_DATA_SIZE_OFFSET = 28


@dataclass(frozen=True)
class _ChunkLayout:
    first_offset: int
    # The `struct` format of a chunk's id and size.
    header_format: str
    data_id: bytes
    alignment: int
    size_includes_header: bool = False


_RIFF = _ChunkLayout(12, "<4sI", b"data", 2)
_LAYOUTS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _ChunkLayout(12, ">4sI", b"data", 2),
    b"FORM": _ChunkLayout(12, ">4sI", b"SSND", 2),
    b"caff": _ChunkLayout(8, ">4sQ", b"data", 1),
    b"riff": _ChunkLayout(40, "<4s12xQ", b"data", 8, size_includes_header=True),
}


@dataclass(frozen=True)
class DataChunk:
    """How a file's audio data differs from its size field."""

    # Declared bytes that the file does not have.
    missing_byte_count: int = 0
    # Bytes after the declared end that are not metadata.
    undeclared_byte_count: int = 0
    # Whether those bytes are more samples, as opposed to another file.
    continues_to_end: bool = False
    is_wav: bool = False


def inspect_data_chunk(path: Path) -> DataChunk | None:
    """Return the state of the audio data chunk of `path`, or None if its format has no such chunk."""
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        signature = file.read(4)
        if (layout := _LAYOUTS.get(signature)) is None:
            return None
        offset = layout.first_offset
        for _ in range(MAX_CHUNK_COUNT):
            if (header := _read_chunk_header(file, offset, layout)) is None:
                break
            chunk_id, size, end = header
            if chunk_id == layout.data_id:
                if signature in (b"RF64", b"BW64"):
                    file.seek(RF64_DATA_SIZE_OFFSET)
                    start, size = end - size, int.from_bytes(file.read(8), "little")
                    end = start + size
                if end <= file_size:
                    chunk = _inspect_trailing_bytes(file, end, file_size, layout)
                elif size in PLACEHOLDER_SIZES:
                    chunk = DataChunk()
                else:
                    chunk = DataChunk(missing_byte_count=end - file_size)
                return replace(chunk, is_wav=layout is _RIFF)
            offset = end + -end % layout.alignment
    return None


def _read_chunk_header(file: BinaryIO, offset: int, layout: _ChunkLayout) -> tuple[bytes, int, int] | None:
    """Return the id, size field and end offset of the chunk at `offset`, or None at the end of the file."""
    header_size = struct.calcsize(layout.header_format)
    if offset + header_size > os.fstat(file.fileno()).st_size:
        return None
    file.seek(offset)
    chunk_id, size = struct.unpack(layout.header_format, file.read(header_size))
    return chunk_id, size, offset + size + (0 if layout.size_includes_header else header_size)


def _inspect_trailing_bytes(file: BinaryIO, data_end: int, file_size: int, layout: _ChunkLayout) -> DataChunk:
    offset = data_end
    for _ in range(MAX_CHUNK_COUNT):
        # Some writers omit the padding after a chunk of odd size.
        for start in (offset + -offset % layout.alignment, offset):
            if (header := _read_chunk_header(file, start, layout)) is None:
                return DataChunk()
            chunk_id, _, end = header
            if chunk_id in _LAYOUTS:
                return DataChunk(undeclared_byte_count=file_size - start)
            if CHUNK_ID.fullmatch(chunk_id) and start < end <= file_size:
                offset = end
                break
            file.seek(start)
            if file.read(8).startswith(METADATA_PREFIXES):
                return DataChunk()
        else:
            break
    # Samples can resemble the header of a large chunk by chance. A small one is metadata, and padding follows it.
    if 0 < offset - data_end < MAX_METADATA_BYTES and file_size - offset < MAX_METADATA_BYTES:
        return DataChunk()
    return DataChunk(undeclared_byte_count=file_size - data_end, continues_to_end=True)
