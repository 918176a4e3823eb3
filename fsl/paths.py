"""Parsing user-supplied paths."""

import os
import re
from pathlib import Path

from fsl.errors import ShotcallerError

# One slash is enough, because `Path` collapses `s3://bucket` to `s3:/bucket`.
URL_PATTERN = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]+:/")


def parse_local_path(value: str | Path, *, name: str = "The path") -> Path:
    """Return `value` as a path with `~` expanded, or raise if it is a URL. `name` is the parameter that held it."""
    if URL_PATTERN.match(str(value)):
        raise ShotcallerError(f"{name} '{value}' is a URL, which is not supported. Use a local or mounted path.")
    # `Path.expanduser` raises for a name such as `~draft.wav`.
    return Path(os.path.expanduser(value))  # noqa: PTH111
