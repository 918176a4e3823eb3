"""Artifacts: immutable directories that are named by a cache key and published by an atomic rename."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fsl.files.atomic import create_directory_atomically, make_temporary_path
from fsl.files.hashing import compute_digest, hash_file

MANIFEST_FILE = "artifact.json"
# Downloading these again could take hours, or fail.
DOWNLOADED_KINDS = ("sources", "weights")


@dataclass(frozen=True)
class Store:
    """The artifacts, scratch directories, locks and hash caches under the directory `home`."""

    home: Path

    def get_artifact_directory(self, kind: str, key: str) -> Path:
        """Return the directory of the artifact `kind/key`, which need not exist."""
        return self.home / "store" / kind / key

    def get_hash_cache_path(self, subject: object) -> Path:
        """Return the `cache_path` of `hash_files_cached` for the set of files that `str(subject)` identifies."""
        return self.home / "hashes" / f"{compute_digest(str(subject))}.json"

    def build_artifact(self, artifact_directory: Path, write: Callable[[Path], object]) -> None:
        """Create `artifact_directory`, unless it already matches its manifest.

        Args:
            artifact_directory: The destination. It is locked, so concurrent callers build it once.
            write: Writes the artifact's files into the temporary directory that it is passed.
        """
        with self._create_artifact_lock(artifact_directory):
            if matches_manifest(artifact_directory):
                return
            # While the lock is held, any temporary directory of this artifact belongs to a killed process.
            for stale_directory in artifact_directory.parent.glob(f".{artifact_directory.name}.*"):
                shutil.rmtree(stale_directory, ignore_errors=True)
            _delete_atomically(artifact_directory)
            with create_directory_atomically(artifact_directory) as temporary_directory:
                write(temporary_directory)
                write_manifest(temporary_directory)
            shutil.rmtree(self.get_scratch_directory(artifact_directory), ignore_errors=True)

    def get_scratch_directory(self, artifact_directory: Path) -> Path:
        """Return the directory for the checkpoints and partial downloads of an unfinished `artifact_directory`."""
        return self.home / "partial" / f"{artifact_directory.parent.name}-{artifact_directory.name}"

    def list_directories(self) -> Iterator[tuple[str, Path]]:
        """Yield `kind/key` and the path of every artifact directory, temporary directory and scratch directory."""
        for pattern in ("store/*/*/", "partial/*/"):
            for directory in sorted(self.home.glob(pattern)):
                yield "/".join(self._parse_artifact_name(directory)), directory

    def remove_artifact(self, directory: Path) -> bool:
        """Delete a `directory` of the store. Return False, without deleting it, if its artifact is being built."""
        artifact_directory = self.get_artifact_directory(*self._parse_artifact_name(directory))
        try:
            with self._create_artifact_lock(artifact_directory).acquire(timeout=0):
                if directory == artifact_directory:
                    _delete_atomically(directory)
                else:
                    shutil.rmtree(directory, ignore_errors=True)
        except Timeout:
            return False
        return True

    def remove_unused_locks(self) -> None:
        """Delete the lock file of each artifact that does not exist and is not being built."""
        for lock_path in list(self.home.glob("locks/*")):
            kind, _, key = lock_path.name.rpartition("-")
            if not self.get_artifact_directory(kind, key).exists():
                # A process that locks the deleted file notices it, and creates another.
                with contextlib.suppress(Timeout), FileLock(lock_path, timeout=0):
                    lock_path.unlink(missing_ok=True)

    def create_pruning_lock(self) -> FileLock:
        """Return the lock that is held during pruning, and while a run claims artifacts."""
        return FileLock(self.home / "prune.lock")

    def _parse_artifact_name(self, directory: Path) -> tuple[str, str]:
        """Return the kind and key that an artifact, temporary or scratch directory belongs to."""
        if directory.parent == self.home / "partial":
            kind, _, key = directory.name.rpartition("-")
            return kind, key
        return directory.parent.name, directory.name.lstrip(".").partition(".")[0]

    def _create_artifact_lock(self, artifact_directory: Path) -> FileLock:
        lock_directory = self.home / "locks"
        lock_directory.mkdir(parents=True, exist_ok=True)
        return FileLock(lock_directory / f"{artifact_directory.parent.name}-{artifact_directory.name}")


def _delete_atomically(directory: Path) -> None:
    """Rename `directory` before deleting it, so that no reader sees a partly deleted artifact."""
    if directory.exists():
        shutil.rmtree(directory.rename(make_temporary_path(directory)))


def write_manifest(directory: Path) -> None:
    """Record the size in bytes, modification time in nanoseconds and SHA-256 of every file below `directory`."""
    entries = {}
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            status = path.stat()
            entries[path.relative_to(directory).as_posix()] = [status.st_size, status.st_mtime_ns, hash_file(path)]
    (directory / MANIFEST_FILE).write_text(json.dumps(entries))


def read_recorded_hash(path: Path) -> str:
    """Return the manifest's SHA-256 of `path`, a file directly inside an artifact directory."""
    _, _, sha256 = json.loads((path.parent / MANIFEST_FILE).read_bytes())[path.name]
    return str(sha256)


def matches_manifest(directory: Path, *, verify_all_checksums: bool = False) -> bool:
    """Return whether every file in the manifest of `directory` has its recorded size and content.

    Args:
        directory: An artifact or run directory. The result is False if it has no readable manifest.
        verify_all_checksums: Hash every file. By default only those with a changed modification time are hashed.
    """
    try:
        for name, (byte_count, modification_time, sha256) in json.loads(
            (directory / MANIFEST_FILE).read_bytes()
        ).items():
            status = (directory / name).stat()
            needs_hashing = verify_all_checksums or status.st_mtime_ns != modification_time
            if status.st_size != byte_count or (needs_hashing and hash_file(directory / name) != sha256):
                return False
    except OSError, ValueError:
        return False
    return True
