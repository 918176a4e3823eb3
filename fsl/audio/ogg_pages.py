"""What FFmpeg does not report about an Ogg file: a missing last page, and where a chained stream starts."""

import mmap
from pathlib import Path

PAGE_SIGNATURE = b"OggS\0"
FIRST_PAGE_FLAG = b"\2"
LAST_PAGE_FLAG = 4
HEADER_BYTES = 27


def has_last_page(path: Path) -> bool:
    """Return whether the final page of the non-empty file `path` is complete and marks the end of its stream."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = content.rfind(PAGE_SIGNATURE)
        table_offset = offset + HEADER_BYTES
        if offset < 0 or table_offset > len(content):
            return False
        body_offset = table_offset + content[table_offset - 1]
        is_complete = body_offset + sum(content[table_offset:body_offset]) <= len(content)
        return is_complete and bool(content[offset + len(PAGE_SIGNATURE)] & LAST_PAGE_FLAG)


def find_next_stream(path: Path, byte_offset: int) -> int | None:
    """Return the offset of the first stream that starts after `byte_offset`, or None."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = content.find(PAGE_SIGNATURE + FIRST_PAGE_FLAG, byte_offset + 1)
    return offset if offset >= 0 else None
