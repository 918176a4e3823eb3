"""Splitting concatenated files in the formats of which FFmpeg reads only the first, without reporting the rest."""

import io
import mmap
import struct
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# For ASF, VOC, TTA and APE: the first four bytes, and how many leading bytes are equal in files of one encoder.
SIGNATURE_LENGTHS = {b"\x30\x26\xb2\x75": 16, b"Crea": 20, b"TTA1": 6, b"MAC ": 6}
BOX_HEADER = struct.Struct(">I4s")
# This value of an MP4 box's size field means that a 64-bit size follows the header.
EXTENDED_SIZE_MARKER = 1


def find_concatenated_parts(path: Path) -> list[range]:
    """Return the byte range of each file in the non-empty file `path`. An ordinary file has one."""
    with path.open("rb") as file:
        header = file.read(BOX_HEADER.size)
        file_size = file.seek(0, io.SEEK_END)
        if header[4:] == b"ftyp":
            offsets = _find_file_type_boxes(file, file_size)
        elif header[:4] in SIGNATURE_LENGTHS:
            offsets = _find_signatures(file, SIGNATURE_LENGTHS[header[:4]])
        else:
            offsets = []
    return [range(start, stop) for start, stop in pairwise(sorted({0, *offsets, file_size}))]


def _find_file_type_boxes(file: BinaryIO, file_size: int) -> list[int]:
    """Return the offsets of the top-level `ftyp` boxes, each of which starts an MP4 file."""
    offsets = []
    offset = 0
    while offset + BOX_HEADER.size <= file_size:
        file.seek(offset)
        box_size, box_type = BOX_HEADER.unpack(file.read(BOX_HEADER.size))
        if box_size == EXTENDED_SIZE_MARKER:
            box_size = int.from_bytes(file.read(8))
        if box_size < BOX_HEADER.size:
            break
        if box_type == b"ftyp":
            offsets.append(offset)
        offset += box_size
    return offsets


def _find_signatures(file: BinaryIO, signature_length: int) -> list[int]:
    """Return the offsets at which the file's first `signature_length` bytes recur."""
    offsets = []
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        signature = content[:signature_length]
        offset = 0
        while (offset := content.find(signature, offset + signature_length)) >= 0:
            offsets.append(offset)
    return offsets


class ByteRangeReader(io.RawIOBase):
    """A seekable, read-only view of `byte_range` in `file`, whose offsets start at 0."""

    def __init__(self, file: BinaryIO, byte_range: range) -> None:
        self._file = file
        self._byte_range = byte_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._byte_range)}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer)
        requested_range = self._byte_range[self._position : self._position + len(target)]
        self._file.seek(requested_range.start)
        content = self._file.read(len(requested_range))
        target[: len(content)] = content
        self._position += len(content)
        return len(content)
