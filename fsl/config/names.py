"""The names that users give to runs and studies."""

import unicodedata

from fsl.errors import ShotcallerError

MAX_NAME_LENGTH = 100


def validate_name(name: str) -> str:
    """Return a user's `name` for a run or study with its whitespace normalized, or raise if it is invalid."""
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(unicodedata.category(item) in ("Cc", "Cs") for item in name):
        raise ShotcallerError(f"name must have 1 to {MAX_NAME_LENGTH} printable characters, not {name[:120]!r}.")
    if name == "latest":
        raise ShotcallerError("name can't be 'latest', which selects the newest run. Choose another.")
    return name
