"""The types of a stage function's arguments, from which its cache key and its upstream artifacts are derived."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path, PurePath
from typing import Protocol, Self, cast

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fsl.files.hashing import compute_digest


class Identified(Protocol):
    """An argument that enters a cache key as its `identity` alone, such as an `EncoderSpec` or a `HashedInput`."""

    @property
    def identity(self) -> str: ...


@dataclass(frozen=True)
class ArtifactRef:
    """A reference to the artifact that an upstream job writes.

    Attributes:
        name: The artifact's `kind/key`.
        directory: Its location in the store.
        identity: What it contributes to a cache key. By default this is its own key.
    """

    name: str
    directory: Path
    identity: str

    def narrow_identity(self, subset_digest: str) -> Self:
        """Return a reference for a stage that reads only the subset of the artifact that `subset_digest` identifies."""
        return replace(self, identity=subset_digest)


@dataclass(frozen=True)
class Unkeyed[T]:
    """An argument that cannot affect the output, such as a device or a hash cache, and is excluded from the key."""

    value: T


def encode_argument(value: object, name: str) -> object:
    """Return the JSON value that represents the argument `value` in a cache key.

    Args:
        value: A scalar, DataFrame, config section, `Identified` or `Unkeyed`, or a container or dataclass of those.
        name: The parameter's name, for the error message.

    Raises:
        TypeError: `value` contains anything else. In particular, a `Path` does not identify the content at it.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Unkeyed):
        return None
    if isinstance(value, pd.DataFrame):
        return _compute_table_digest(value)
    if hasattr(value, "identity"):
        return cast("Identified", value).identity
    if (members := _list_members(value)) is not None:
        return [[key, encode_argument(member, name)] for key, member in members]
    advice = "Pass an ArtifactRef or a HashedInput, or wrap it in Unkeyed" if isinstance(value, PurePath) else ""
    raise TypeError(f"The argument {name} contains {value!r}, which cannot be part of a cache key. {advice}".strip())


def find_artifact_refs(value: object) -> Iterator[ArtifactRef]:
    """Yield every `ArtifactRef` in `value`, including those inside `Unkeyed` and `Identified` arguments."""
    if isinstance(value, ArtifactRef):
        yield value
        return
    for _, member in _list_members(value) or ():
        yield from find_artifact_refs(member)


def _list_members(value: object) -> list[tuple[object, object]] | None:
    """Return the (key, member) pairs of a container, dataclass or config section, and None for any other `value`."""
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, BaseModel):
        return list(value)
    if is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in fields(value)]
    return None


def _compute_table_digest(table: pd.DataFrame) -> str:
    def encode_cell(cell: object) -> object:
        # pandas cannot hash the arrays of a Parquet list column.
        return cell.tobytes().hex() if isinstance(cell, np.ndarray) else cell

    object_columns = [name for name, dtype in table.dtypes.items() if dtype == np.dtype(object)]
    return compute_digest(table.assign(**{name: table[name].map(encode_cell) for name in object_columns}))
