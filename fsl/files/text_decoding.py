"""Reading user-supplied text files, with encoding detection."""

from pathlib import Path

import charset_normalizer

from fsl.errors import ShotcallerError


def read_text(path: Path) -> str:
    """Return a file's text, from the encodings that editors and spreadsheets save, with LF line ends."""
    matches = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1.0, preemptive_behaviour=False
    )
    # The library ranks by language statistics, which can prefer Windows-1252 for short, valid UTF-8.
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise ShotcallerError(f"{path} is not a text file. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
