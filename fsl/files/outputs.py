"""User-facing output files, which replace only what Shotcaller wrote and nobody has edited since.

Each output's SHA-256 is recorded in a hidden directory beside it. The output therefore needs no marker, the home
is not involved, and a moved directory keeps its records. With one record per output, a write takes constant time,
and commands that share an output directory need no lock.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.atomic import write_file_atomically
from fsl.files.hashing import hash_file

RECORD_DIRECTORY_NAME = ".shotcaller-checksums"


def check_outputs(paths: Iterable[Path], *, overwrite: bool = False) -> None:
    """Raise `ShotcallerError` unless `write_output` would accept each of `paths`. Nothing is written.

    Args:
        paths: Every file that the command will write. Their directories need not exist.
        overwrite: Also accept files that Shotcaller did not write, or that were edited since.
    """
    conflicts = []
    for path in paths:
        try:
            _check_writable(path)
            if not overwrite and path.exists() and not _is_unmodified_output(path.resolve()):
                conflicts.append(path)
        except OSError as error:
            raise _build_write_error(path, error.strerror) from error
    if conflicts:
        raise ShotcallerError(
            f"Not replacing {format_truncated_list(conflicts, limit=3)}: "
            f"edited since Shotcaller wrote it, or not written by Shotcaller."
            "\nChoose another path, or pass --overwrite. Output written by 0.2.0 needs --overwrite once."
        )


def write_output(path: Path, content: bytes, *, overwrite: bool = False) -> None:
    """Write `content` to `path` atomically, and record its checksum.

    `check_outputs` is applied again, because the file may have been edited while the command ran.

    Args:
        path: The destination. Missing parent directories are created.
        content: The file's exact bytes.
        overwrite: Also replace a file that Shotcaller did not write, or that was edited since.
    """
    check_outputs([path], overwrite=overwrite)
    target = path.resolve()
    checksum = hashlib.sha256(content).hexdigest()
    try:
        # Until the rename, both versions are recorded, so that an interruption leaves a replaceable file.
        previous_checksums = _read_checksums(target)
        if checksum not in previous_checksums:
            _write_checksums(target, previous_checksums | {checksum})
        with write_file_atomically(target) as file:
            file.write(content)
        if previous_checksums - {checksum}:
            _write_checksums(target, {checksum})
    except OSError as error:
        raise _build_write_error(path, error.strerror) from error


def _check_writable(path: Path) -> None:
    target = path.resolve()
    if target.exists():
        if not target.is_file():
            raise _build_write_error(path, "it is not a regular file")
        if not os.access(target, os.W_OK):
            raise _build_write_error(path, "it is read-only")
    directory = next(parent for parent in _get_record_path(target).parents if parent.exists())
    if not directory.is_dir():
        raise _build_write_error(path, f"{directory} is not a directory")
    if not os.access(directory, os.W_OK) or (target.parent.exists() and not os.access(target.parent, os.W_OK)):
        raise _build_write_error(path, "its directory is read-only")


def _build_write_error(path: Path, reason: str | None) -> ShotcallerError:
    return ShotcallerError(f"Can't write {path}: {reason}. Choose another path.")


def _is_unmodified_output(target: Path) -> bool:
    checksums = _read_checksums(target)
    return bool(checksums) and hash_file(target) in checksums


def _get_record_path(target: Path) -> Path:
    # A hashed name has a fixed length, and no extension that a search for `*.txt` or `*.csv` would match.
    return target.parent / RECORD_DIRECTORY_NAME / hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]


def _read_checksums(target: Path) -> set[str]:
    try:
        return set(_get_record_path(target).read_text(encoding="ascii", errors="ignore").split())
    except FileNotFoundError:
        return set()


def _write_checksums(target: Path, checksums: set[str]) -> None:
    with write_file_atomically(_get_record_path(target)) as file:
        file.write("".join(f"{checksum}\n" for checksum in sorted(checksums)).encode())
