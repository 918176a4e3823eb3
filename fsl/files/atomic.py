"""Atomic writes: a reader sees the previous content or the complete new content, never a partial write."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# At 4 bytes per character, this keeps a temporary name within the usual limit of 255 bytes.
MAX_PREFIX_LENGTH = 60


def make_temporary_path(path: Path) -> Path:
    """Return a unique hidden sibling of `path`. It is on the same file system, so renaming it is atomic."""
    return path.with_name(f".{path.name[:MAX_PREFIX_LENGTH]}.{uuid.uuid4().hex[:8]}")


@contextmanager
def write_file_atomically(path: Path, *, fsync: bool = False, permissions: int | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds, and is deleted if it raises.

    Args:
        path: The destination. Missing parent directories are created, and a symbolic link's target is replaced.
        fsync: Flush the content to disk before the rename, for data that can't be recomputed after a power failure.
        permissions: Mode bits, which apply from the file's creation. By default an existing file keeps its own,
            and a new file follows the umask.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if permissions is None and path.exists():
        permissions = stat.S_IMODE(path.stat().st_mode)
    temporary_path = make_temporary_path(path)
    creation_mode = 0o666 if permissions is None else permissions
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, creation_mode)) as file:
            # The umask may have cleared bits. File systems without modes, such as FAT, reject a needless chmod.
            if permissions not in (None, stat.S_IMODE(temporary_path.stat().st_mode)):
                temporary_path.chmod(creation_mode)
            yield file
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(directory: Path, *, fsync: bool = False) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `directory` if the block succeeds, and is deleted if it raises.

    Args:
        directory: The destination, which must be absent or empty. Missing parent directories are created.
        fsync: Flush every file below the temporary directory to disk before the rename.
    """
    temporary_directory = make_temporary_path(directory)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        if fsync:
            for path in filter(Path.is_file, temporary_directory.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
