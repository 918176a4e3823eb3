"""Checking the rows of an external model's table against the keys that a run expects."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.errors import ShotcallerError

EXAMPLE_COUNT = 3


def match_keys(
    actual_keys: pd.DataFrame, expected_keys: pd.DataFrame, *, file_name: str, advice: str = ""
) -> NDArray[np.intp]:
    """Return the row index in `actual_keys` of each row of `expected_keys`, shape (expected rows,).

    Args:
        actual_keys: The user's table. Only the columns of `expected_keys` are read, and they need the same types.
        expected_keys: The distinct keys that the run needs, with a column for each part of the key.
        file_name: The subject of the error message.
        advice: The error message's second line.

    Raises:
        ShotcallerError: If a key is missing, duplicated or unknown. It gives the count and examples of each kind.
    """
    require_columns(list(actual_keys.columns), list(expected_keys.columns), file_name=file_name)
    actual_keys = actual_keys[expected_keys.columns]
    actual, expected = pd.MultiIndex.from_frame(actual_keys), pd.MultiIndex.from_frame(expected_keys)
    is_duplicate, is_known = actual.duplicated(), expected.get_indexer(actual) >= 0
    first_rows = np.flatnonzero(~is_duplicate)
    indices = actual[first_rows].get_indexer(expected)
    invalid_keys = {
        "missing": expected_keys[indices < 0],
        "duplicate": actual_keys[is_duplicate].drop_duplicates(),
        "unknown": actual_keys[~is_known & ~is_duplicate],
    }
    if faults := [_describe_keys(keys, f"{kind} key") for kind, keys in invalid_keys.items() if len(keys)]:
        raise ShotcallerError(f"{file_name} has {'; '.join(faults)}.\n{advice}".strip())
    return np.asarray(first_rows[indices])


def require_columns(actual_columns: list[str], expected_columns: list[str], *, file_name: str) -> None:
    """Raise `ShotcallerError` unless the table `file_name` has each of `expected_columns`."""
    if missing_columns := [name for name in expected_columns if name not in actual_columns]:
        raise ShotcallerError(
            f"{file_name} has no column {', '.join(missing_columns)}. It needs {', '.join(expected_columns)}."
        )


def require_finite(values: NDArray[np.floating], keys: pd.DataFrame, *, file_name: str) -> None:
    """Raise `ShotcallerError` if `values` (rows, ...) has a NaN or an infinity. `keys` has a row for each row."""
    is_finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    reject_rows(keys[~is_finite], "a non-finite value (NaN, inf or empty)", file_name=file_name)


def reject_rows(keys: pd.DataFrame, fault: str, *, file_name: str) -> None:
    """Raise `ShotcallerError` unless `keys` is empty. They are of the rows with `fault`, such as `a score above 1`."""
    if len(keys):
        raise ShotcallerError(f"{file_name} has {fault} in {_describe_keys(keys, 'row')}.")


def _describe_keys(keys: pd.DataFrame, noun: str) -> str:
    examples = [
        " ".join(f"{name}={str(value)[:40]}" for name, value in zip(keys.columns, row, strict=True))
        for row in keys.head(EXAMPLE_COUNT).itertuples(index=False)
    ]
    suffix = ", ..." if len(keys) > EXAMPLE_COUNT else ""
    return f"{len(keys):,} {noun}{'s' if len(keys) > 1 else ''} ({', '.join(examples)}{suffix})"
