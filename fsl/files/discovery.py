"""Recursive directory listing, and lookup of the paths that users write in tables."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from fsl.errors import ShotcallerError

# The last row can't be decoded. It is listed so that such files are reported, not ignored.
AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".snd", ".sph", ".voc"}
    | {".flac", ".wv", ".ape", ".tta", ".ogg", ".oga", ".opus", ".spx", ".mp3", ".mp2", ".mpga", ".aac", ".ac3"}
    | {".m4a", ".m4b", ".3ga", ".amr", ".awb", ".wma", ".mka", ".weba", ".dss"}
    | {".mp4", ".m4v", ".mov", ".3gp", ".3gpp", ".3g2", ".webm", ".mkv", ".avi", ".wmv", ".mts"}
    | {".m4p", ".wac", ".w4v", ".ds2"}
)
SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.parquet")


def find_manifests(root: Path) -> list[Path]:
    """Return the manifests of a source: `root` if it is a file, and otherwise its entries with `MANIFEST_NAMES`."""
    return [root] if root.is_file() else [path for path in root.iterdir() if path.name.lower() in MANIFEST_NAMES]


def list_audio_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` sorted, with each directory replaced by the audio files at any depth below it.

    A file that is reached twice, through a link too, is listed once. A path that is not a directory is kept
    whatever its suffix, even if it does not exist, so that the decoder reports it.

    Raises ShotcallerError if a directory contains no audio file.
    """
    files: list[Path] = []
    for path in paths:
        expanded = list(walk_audio_files(path)) if path.is_dir() else [path]
        if not expanded:
            raise ShotcallerError(f"The directory {path} contains no audio files.")
        files += expanded
    return sorted({file.resolve(): file for file in sorted(files, reverse=True)}.values())


def walk_audio_files(directory: Path) -> Iterator[Path]:
    """Yield the audio files at any depth below `directory`."""
    return (Path(entry) for entry in walk_entries(directory) if is_audio_entry(entry))


def walk_entries(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Yield the entries at any depth below `directory`, by name, except hidden and system entries.

    Symbolic links are followed, unless their target is in `ancestors`, the resolved directories above.
    """
    ancestors |= {directory.resolve()}
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in SYSTEM_DIRECTORIES:
            continue
        if not is_directory_entry(entry):
            yield entry
        elif Path(entry).resolve() not in ancestors:
            yield entry
            yield from walk_entries(Path(entry), ancestors)


def is_directory_entry(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a directory or a link to one."""
    # DirEntry.is_dir raises on a link to itself.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def is_audio_entry(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` has an audio suffix and is not a directory."""
    return Path(entry.name).suffix.lower() in AUDIO_SUFFIXES and not is_directory_entry(entry)


def fold_name(name: str) -> str:
    """Return `name` in the form that compares equal regardless of letter case and Unicode normalization."""
    return unicodedata.normalize("NFC", name).casefold()


class PathResolver:
    """Finds the files that a table names, although the table was written on another operating system."""

    def __init__(self, directory: Path) -> None:
        """`directory` is the base of relative paths."""
        self._directory = directory
        self._names_by_directory: dict[Path, dict[str, list[str]]] = {}

    def resolve_path(self, text: str) -> Path:
        """Return the path that `text` names, which does not exist if no file matches.

        Backslashes are separators. Each component may differ from the name on disk in Unicode normalization
        (macOS stores NFD, and spreadsheets write NFC), or in letter case if only one entry matches.
        """
        # Path.expanduser raises on a name such as "~take.wav".
        literal = self._directory / os.path.expanduser(text)  # noqa: PTH111
        if literal.exists():
            return literal
        relative = Path(os.path.expanduser(unicodedata.normalize("NFC", text).replace("\\", "/")))  # noqa: PTH111
        path = self._directory
        for component in relative.parts:
            path /= component if (path / component).exists() else self._find_entry_name(path, component)
        return path

    def _find_entry_name(self, directory: Path, name: str) -> str:
        if directory not in self._names_by_directory:
            names = self._names_by_directory[directory] = defaultdict(list)
            for entry in directory.iterdir() if directory.is_dir() else ():
                names[fold_name(entry.name)].append(entry.name)
        matches = self._names_by_directory[directory].get(fold_name(name), [])
        matches = [match for match in matches if unicodedata.normalize("NFC", match) == name] or matches
        return matches[0] if len(matches) == 1 else name
