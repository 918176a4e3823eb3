"""Content hashes of files, tables and settings."""

import errno
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fsl.errors import ShotcallerError
from fsl.files.atomic import write_file_atomically

# File timestamps have a coarse resolution, so two edits within this interval can have the same timestamp.
TIMESTAMP_RESOLUTION_NS = 2_000_000_000


class FileChangedError(ShotcallerError):
    """An input that no longer has the content that its cache key or catalog row was computed from."""

    def __init__(self, path: Path, reason: str = "its content differs") -> None:
        super().__init__(path, reason)

    def __str__(self) -> str:
        path, reason = self.args
        return f"{path} has been moved or changed since the run hashed it ({reason}). Restore it, or start a new run."


def compute_digest(*parts: object) -> str:
    """Return 24 hex digits that hash `parts`: JSON values, config sections and DataFrames. A `Path` is a TypeError."""
    text = json.dumps(parts, sort_keys=True, default=_convert_to_json)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _convert_to_json(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    # Imported here, so that commands which hash no table start quickly.
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        row_hashes = pd.util.hash_pandas_object(value, index=False).to_numpy()
        return [list(value.columns), hashlib.sha256(row_hashes.tobytes()).hexdigest()]
    raise TypeError(f"{value!r}, of type {type(value).__name__}, cannot be part of a cache key")


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return the hex digest of the file `path` under the hashlib `algorithm`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _format_signature(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_signature_reliable(status: os.stat_result) -> bool:
    return time.time_ns() - status.st_ctime_ns > TIMESTAMP_RESOLUTION_NS


def _stat_readable_file(path: Path) -> os.stat_result:
    """Open the file, which checks access and makes NFS refresh its attributes. A named pipe does not block."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return status


@lru_cache(maxsize=16_384)
def _hash_file_version(path: Path, signature: str) -> str:
    return hash_file(path)


@contextmanager
def verify_unchanged(path: Path, sha256: str) -> Iterator[Path]:
    """Yield `path`, and raise `FileChangedError` unless its hash is `sha256` before and after the block."""

    def verify_hash() -> str:
        try:
            status = _stat_readable_file(path)
            signature = _format_signature(status)
            actual = _hash_file_version(path, signature) if _is_signature_reliable(status) else hash_file(path)
        except OSError as error:
            raise FileChangedError(path, f"unreadable: {error.strerror}") from error
        if actual != sha256:
            raise FileChangedError(path)
        return signature

    initial_signature = verify_hash()
    yield path
    if verify_hash() != initial_signature:
        raise FileChangedError(path, "it was modified while being read")


def hash_files_cached(paths: Iterable[Path], cache_path: Path) -> list[str | None]:
    """Return the SHA-256 of each of `paths`, or None for a file that is unreadable.

    Args:
        paths: The files to hash.
        cache_path: A JSON file of earlier hashes, which is updated. An entry is valid while the file's inode, size,
            mtime and ctime are unchanged, so an edit that restores the mtime is detected.
    """
    try:
        old_entries = json.loads(cache_path.read_bytes())
    except OSError, ValueError:
        old_entries = {}
    new_entries: dict[str, list[str]] = {}
    hashes: list[str | None] = []
    for path in paths:
        try:
            status = _stat_readable_file(path)
            signature = _format_signature(status)
            old_signature, sha256 = old_entries.get(str(path), (None, ""))
            is_cacheable = _is_signature_reliable(status)
            if old_signature != signature:
                sha256 = hash_file(path)
        except OSError:
            hashes.append(None)
            continue
        hashes.append(sha256)
        if is_cacheable:
            new_entries[str(path)] = [signature, sha256]
    if new_entries != old_entries:
        with write_file_atomically(cache_path) as file:
            file.write(json.dumps(new_entries).encode())
    return hashes


def hash_required_files(paths: list[Path], cache_path: Path) -> list[str]:
    """Call `hash_files_cached`, and raise `ShotcallerError` if any of `paths` is unreadable."""
    hashes = hash_files_cached(paths, cache_path)
    if None in hashes:
        raise ShotcallerError(f"{paths[hashes.index(None)]} is missing or can't be read.")
    return [str(sha256) for sha256 in hashes]


def compute_files_digest(paths: list[Path], cache_path: Path) -> str:
    """Return a SHA-256 of the contents of `paths`, in order. For a single file it is that file's SHA-256."""
    hashes = hash_required_files(paths, cache_path)
    return hashes[0] if len(hashes) == 1 else hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


def list_files(path: Path) -> list[Path]:
    """Return the files below `path`, sorted, if it is a directory, and otherwise `[path]`."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


@dataclass(frozen=True)
class HashedInput:
    """A file or directory whose content is part of a cache key. A job verifies it after reading it.

    Attributes:
        path: The file or directory.
        cache_path: The hash cache, as in `hash_files_cached`.
        identity: A digest of the files' relative names and contents.
    """

    path: Path
    cache_path: Path
    identity: str

    @classmethod
    def from_path(cls, path: Path, cache_path: Path) -> Self:
        """Hash the file or directory `path`, with the hash cache `cache_path`."""
        files = list_files(path)
        names = [file.relative_to(path).as_posix() for file in files]
        return cls(path, cache_path, compute_digest(names, compute_files_digest(files, cache_path)))

    def verify_content(self) -> None:
        """Raise `FileChangedError` if the content of `path` no longer matches `identity`."""
        if self.from_path(self.path, self.cache_path) != self:
            raise FileChangedError(self.path)
