"""Finding the audio file that an annotation table refers to."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.discovery import fold_name, is_audio_entry

# What Raven, BirdNET, `tag` and users append to the audio file's name.
TABLE_NAME_SUFFIX = re.compile(
    r"[._ -]+(table[._ ]?\d*|selections?|labels?|label track|annotations?|tags|birdnet|raven|audacity|txt)$"
)


class AudioIndex:
    """Audio files by name and by stem, regardless of letter case and Unicode normalization."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in dict.fromkeys(paths):
            for name in {path.name, path.stem}:
                self._paths_by_name[fold_name(name)].append(path)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Index the audio files directly in `directory`."""
        return cls(Path(entry) for entry in os.scandir(directory) if is_audio_entry(entry))

    def find_audio(self, names: Iterable[str], reference: Path) -> Path | None:
        """Return the file with the first of `names` that any file has, or None.

        Among several such files, the one whose directories are most like those of `reference` is returned.
        Raises ShotcallerError if that is a tie.
        """
        for name in names:
            if matches := self._paths_by_name.get(fold_name(name)):
                similarities = [_compare_directories(match, reference) for match in matches]
                best = [match for match, value in zip(matches, similarities, strict=True) if value == max(similarities)]
                if len(best) > 1:
                    raise ShotcallerError(
                        f"{reference} matches several audio files: {format_truncated_list(best)}. Pass only one."
                    )
                return best[0]
        return None


def derive_audio_names(table_path: Path) -> Iterator[str]:
    """Yield the names or stems that the table's audio file may have, longest first."""
    name = fold_name(table_path.stem)
    # Raven saves AUDIO.TABLE.selections.txt, where TABLE is any table name with dots for its spaces.
    is_raven_name = name.endswith(".selections")
    while True:
        yield name
        if suffix := TABLE_NAME_SUFFIX.search(name):
            name = name[: suffix.start()]
            is_raven_name &= not suffix[1].startswith("table")
        elif is_raven_name and "." in name:
            name = name.rpartition(".")[0]
        else:
            return


def _compare_directories(path: Path, reference: Path) -> tuple[int, int]:
    """Return the numbers of trailing and of leading directory names that the two paths have in common."""
    left, right = ([fold_name(part) for part in file_path.absolute().parent.parts] for file_path in (path, reference))
    return _count_common_prefix(left[::-1], right[::-1]), _count_common_prefix(left, right)


def _count_common_prefix(left: Sequence[str], right: Sequence[str]) -> int:
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))))
