"""The published FSD-MIX (Wang et al., 2021): its trimmed sources, JAMS files and clip tables."""

import io
import json
from pathlib import Path, PurePosixPath

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.archives import read_members, write_member
from fsl.files.discovery import walk_audio_files
from fsl.files.downloads import download_file, list_record_files
from fsl.sources.fsd_classes import PAPER_CLASSES, VOCABULARY
from fsl.sources.listing import BACKGROUND, Listing, build_file_table

RECORD = "https://zenodo.org/api/records/5574135"
SOURCES, JAMS, CLIP_TABLES = "FSD_MIX_SED.source", "FSD_MIX_SED.annotations", "FSD_MIX_CLIPS.annotations"
PARTS = (SOURCES, JAMS, CLIP_TABLES)
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
# An estimate for dry runs: the record gives the true sizes only when the download starts.
ARCHIVE_BYTES = 2_000_000_000


def download_fsd_mix(destination: Path, *, scratch: Path, url: str | None = None) -> None:
    """Download the three archives of the record `url` through `scratch` to `destination`, without extracting them."""
    files = [file for file in list_record_files(url or RECORD) if file.name.startswith(PARTS)]
    for archive in [download_file(file, scratch) for file in files]:
        archive.rename(destination / archive.name)
    for part in PARTS:
        find_part(destination, part)


def find_part(root: Path, part: str) -> Path:
    """Return the path in `root` of `part`, one of `PARTS`. An archive is preferred: it is faster to hash and read."""
    for suffix in (*ARCHIVE_SUFFIXES, ""):
        if (root / f"{part}{suffix}").exists():
            return root / f"{part}{suffix}"
    raise ShotcallerError(f"{root} has no {part}, as a directory or an archive. Omit source.root to download.")


def unpack_sources(destination: Path, *, archive: Path) -> None:
    """Extract the WAV files of `archive` to `destination`."""
    for name, content in read_members(archive, lambda name: name.endswith(".wav")):
        write_member(destination, name, content)


def list_fsd_mix(directory: Path) -> Listing:
    """List the sources in `directory`. Each is in `PART/INDEX/`, where INDEX is its class's index in VOCABULARY."""
    root = directory / SOURCES if (directory / SOURCES).is_dir() else directory
    rows: list[tuple[str, str, str, str | None]] = []
    for file in walk_audio_files(root):
        path, index, part = file.relative_to(root).as_posix(), file.parent.name, file.parent.parent.name
        if part == BACKGROUND:
            rows.append((path, BACKGROUND, file.stem, None))
        elif index.isdecimal() and int(index) < len(VOCABULARY) and part in ("train", "val", "test"):
            rows.append((path, VOCABULARY[int(index)], file.stem, part))
    if not rows:
        raise ShotcallerError(f"{root} contains no sources in the published layout, foreground/.../INDEX/*.wav.")
    return Listing(root, build_file_table(rows), trim="none", published=True, classes=PAPER_CLASSES)


def parse_jams_split(name: str) -> str:
    """Map `base/train/x.jams` to `base-train`, and `val/x.jams` to `novel-val`."""
    *ancestors, part, _ = ("", *PurePosixPath(name).parts)
    return f"{'base' if ancestors[-1:] == ['base'] else 'novel'}-{part}"


def read_clip_table(source: Path, split: str) -> pd.DataFrame:
    """Return a split's distinct clips: the soundscape's `number`, the `start`, and the `labels` by name."""
    name = f"{split.replace('-', '_')}.csv"
    csv_member = next(read_members(source, lambda member: PurePosixPath(member).name == name), None)
    if csv_member is None:
        raise ShotcallerError(f"{source} has no {name}.")
    try:
        table = pd.read_csv(io.BytesIO(csv_member[1])).drop_duplicates(["filename", "start_time"], ignore_index=True)
        labels_by_cell = {
            text: sorted({VOCABULARY[index] for index in json.loads(text)}) for text in table.labels.unique()
        }
        return pd.DataFrame(
            {
                "number": table.filename.map(parse_soundscape_number),
                "start": table.start_time.astype(float),
                "labels": table.labels.map(labels_by_cell.__getitem__),
            }
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ShotcallerError(f"{name} in {source} is not a published clip table: {error}") from None


def parse_soundscape_number(name: str) -> int:
    """Return N from the file name `soundscape_N.EXTENSION`."""
    return int(name.rpartition("_")[2].partition(".")[0])
