"""Converting the operating system's errors to `ShotcallerError`, for the command line and the Python API."""

import contextlib
import errno
from collections.abc import Iterator

from fsl.errors import ShotcallerError

MAX_QUOTED_CHARACTERS = 200


@contextlib.contextmanager
def convert_system_errors() -> Iterator[None]:
    """Re-raise an `OSError` or `UnicodeEncodeError` from the block as a `ShotcallerError` that names the fix."""
    try:
        yield
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "\nFree some space and run again; finished work is kept." if is_disk_full else ""
        raise ShotcallerError(f"{error}{advice}") from error
    except UnicodeEncodeError as error:
        text = error.object[:MAX_QUOTED_CHARACTERS]
        raise ShotcallerError(
            f"this system's {error.encoding} locale can't encode {text!r}. Set PYTHONUTF8=1."
        ) from error
