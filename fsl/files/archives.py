"""Reading zip and tar archives as streams, and never writing outside the destination."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from stream_unzip import UnzipError, stream_unzip

from fsl.errors import ShotcallerError

SPLIT_MARKERS = (b"PK\x07\x08", b"PK00")
# Members are held in memory one at a time; the largest published one is under 50 MB.
MAX_MEMBER_BYTES = 512 * 2**20

# A member's path in its archive, and its content.
type Member = tuple[str, bytes]


def read_zip_members(parts: Sequence[Path], is_selected: Callable[[str], bool]) -> Iterator[Member]:
    """Yield the files of a zip whose names satisfy `is_selected`. A split zip's `parts` end with the `.zip`."""
    try:
        for raw_name, _, chunks in stream_unzip(_read_chunks(parts)):
            name = raw_name.decode(errors="replace")
            should_read = not name.endswith("/") and is_selected(name)
            content = io.BytesIO()
            for chunk in chunks:
                if should_read:
                    content.write(chunk)
                    _check_size(parts[-1], name, content.tell())
            if should_read:
                yield name, content.getvalue()
    except UnzipError as error:
        raise _build_corruption_error(parts[-1], error) from None


def _read_chunks(parts: Sequence[Path]) -> Iterator[bytes]:
    for part in parts:
        with part.open("rb") as file:
            if part != parts[0] or file.read(4) not in SPLIT_MARKERS:
                file.seek(0)
            while chunk := file.read(1 << 16):
                yield chunk


def read_tar_members(archive: Path, is_selected: Callable[[str], bool]) -> Iterator[Member]:
    """Yield the regular files of a tar whose names satisfy `is_selected`. Links and devices are skipped."""
    try:
        with tarfile.open(archive) as tar:
            while member := tar.next():
                if member.isfile() and is_selected(member.name) and (file := tar.extractfile(member)):
                    _check_size(archive, member.name, member.size)
                    yield member.name, file.read()
                # tarfile would cache every header, and there can be hundreds of thousands.
                tar.members.clear()  # type: ignore[attr-defined]
            # A gzip's checksum is at its end.
            while tar.fileobj.read(1 << 20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _build_corruption_error(archive, error) from None


def read_members(source: Path, is_selected: Callable[[str], bool]) -> Iterator[Member]:
    """Yield the files of `source` (a directory, zip or tar) whose names satisfy `is_selected`."""
    if source.is_dir():
        names = (path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file())
        return ((name, (source / name).read_bytes()) for name in names if is_selected(name))
    return read_zip_members([source], is_selected) if source.suffix == ".zip" else read_tar_members(source, is_selected)


def write_member(destination: Path, name: str, content: bytes) -> None:
    """Write `content` to the relative path `name` in `destination`. Raise if that is outside `destination`."""
    # Windows path parsing is stricter: it splits on both separators and recognizes drive letters.
    windows_path = PureWindowsPath(name)
    if windows_path.anchor or ".." in windows_path.parts:
        raise ShotcallerError(f"Archive member {name!r} is outside the destination directory, and was rejected.")
    target = destination / name
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)


def _check_size(archive: Path, name: str, size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise ShotcallerError(f"{name} in {archive} exceeds the member size limit of {MAX_MEMBER_BYTES >> 20} MB.")


def _build_corruption_error(archive: Path, error: Exception) -> ShotcallerError:
    return ShotcallerError(f"{archive} is damaged ({type(error).__name__}). Delete it, and run again.")
