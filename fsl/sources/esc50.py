"""ESC-50 (K. J. Piczak, 2015) in its published layout."""

from pathlib import Path

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.archives import read_zip_members, write_member
from fsl.files.downloads import Download, download_file
from fsl.files.hashing import hash_file
from fsl.sources.listing import Listing, build_file_table

URL = "https://github.com/karoldvl/ESC-50/archive/master.zip"
ARCHIVE_BYTES = 650_000_000
UNPACKED_BYTES = 2_000 * 5 * 44_100 * 2
# A branch archive's checksum can change, so the table is checked instead, and the zip's own CRCs.
METADATA_MD5 = "54a0d0055a10bb7df84ad340a148722e"
METADATA = Path("meta/esc50.csv")
PART_BY_FOLD = {"1": "train", "2": "train", "3": "train", "4": "val", "5": "test"}


def download_esc50(destination: Path, *, scratch: Path, url: str | None = None) -> None:
    """Download the archive at `url` (by default GitHub's) into `scratch`, and extract it to `destination`."""
    archive = download_file(Download("ESC-50.zip", url or URL, ARCHIVE_BYTES), scratch)
    for name, content in read_zip_members([archive], lambda name: name.endswith((".wav", ".csv", "LICENSE"))):
        write_member(destination, name, content)
    if url is None and hash_file(_find_root(destination) / METADATA, "md5") != METADATA_MD5:
        raise ShotcallerError(
            f"The downloaded {METADATA} does not have the published MD5 {METADATA_MD5}. "
            "Download ESC-50 manually and set source.root."
        )


def list_esc50(root: Path, *, by_folds: bool = False) -> Listing:
    """List the clips below `root`. `by_folds` uses the published folds as parts, though two recordings span folds."""
    root = _find_root(root)
    try:
        columns = ["filename", "category", "src_file", "fold"]
        table = pd.read_csv(root / METADATA, dtype=str, usecols=columns)[columns]
        rows = [
            (f"audio/{name}", label, recording, PART_BY_FOLD[fold] if by_folds else None)
            for name, label, recording, fold in table.itertuples(index=False)
        ]
    except (ValueError, KeyError) as error:
        raise ShotcallerError(f"{root / METADATA} is not ESC-50's published table: {error}") from None
    return Listing(root, build_file_table(rows), published=by_folds)


def _find_root(directory: Path) -> Path:
    for root in (directory, directory / "ESC-50-master"):
        if (root / METADATA).is_file():
            return root
    raise ShotcallerError(
        f"{directory} has no {METADATA}. Set source.root to the ESC-50 directory, or omit it to download."
    )
