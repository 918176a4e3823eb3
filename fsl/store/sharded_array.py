"""Arrays with a row for each clip, stored in shards and read by clip id in bounded memory."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fsl.errors import format_truncated_list

CLIP_IDS_FILE = "clip_ids.npy"
VALUES_FILE = "values.npy"
IN_MEMORY_BYTES = 600 * 2**20


def write_shard(directory: Path, clip_ids: NDArray[np.integer], values: NDArray[np.floating]) -> None:
    """Write `clip_ids`, of shape (clips,), and `values`, of shape (clips, ...), into the existing `directory`."""
    if len(clip_ids) != len(values):
        raise ValueError(f"values has {len(values)} rows, but clip_ids has {len(clip_ids)}")
    for name, array in ((CLIP_IDS_FILE, clip_ids), (VALUES_FILE, values)):
        # When numpy writes the file itself, its error for a full disk omits the errno.
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(array))
        (directory / name).write_bytes(buffer.getbuffer())


def read_shard(directory: Path) -> tuple[NDArray[np.int64], NDArray[np.floating]]:
    """Return the `clip_ids` and `values` that `write_shard` wrote to `directory`."""
    return np.load(directory / CLIP_IDS_FILE), np.load(directory / VALUES_FILE)


def _map_shard(path: str, dtype: np.dtype[np.floating], offset: int, shape: tuple[int, ...]) -> NDArray[np.floating]:
    return np.memmap(path, dtype, "r", offset, shape)


class ShardedArray:
    """The rows of the shards in `shard_directories`, indexed by clip id.

    Up to `IN_MEMORY_BYTES` are loaded into memory. Larger arrays are memory-mapped a shard at a time, and only during
    a read: a mapping that stayed open would hold a file descriptor, and its pages would count as resident memory.

    Attributes:
        shape: The shape of a row.
    """

    def __init__(self, shard_directories: Sequence[Path]) -> None:
        shard_clip_ids = [np.load(directory / CLIP_IDS_FILE) for directory in shard_directories]
        clip_ids = np.concatenate(shard_clip_ids)
        self._shard_starts = np.cumsum([0, *map(len, shard_clip_ids)])
        self._sorted_rows = np.argsort(clip_ids)
        self._sorted_clip_ids = clip_ids[self._sorted_rows]
        # Parsing a header costs more than mapping the file, so each is parsed once.
        self._shard_openers: list[Callable[[], NDArray[np.floating]]] = []
        byte_count = 0
        for directory in shard_directories:
            path = str(directory / VALUES_FILE)
            shard = np.load(path, mmap_mode="r")
            self._shard_openers.append(partial(_map_shard, path, shard.dtype, shard.offset, shard.shape))
            byte_count += shard.nbytes
        self.shape: tuple[int, ...] = shard.shape[1:]
        self._dtype = shard.dtype
        self._loaded_values = self._read_rows(np.arange(len(clip_ids))) if byte_count <= IN_MEMORY_BYTES else None

    def take_rows(self, clip_ids: NDArray[np.integer]) -> NDArray[np.float32]:
        """Return the rows of `clip_ids`, with shape (*clip_ids.shape, *self.shape). An unknown id is a `KeyError`."""
        flat_ids = clip_ids.ravel()
        indices = np.searchsorted(self._sorted_clip_ids, flat_ids).clip(max=len(self._sorted_clip_ids) - 1)
        missing_ids = flat_ids[self._sorted_clip_ids[indices] != flat_ids]
        if len(missing_ids):
            shard_count = len(self._shard_openers)
            raise KeyError(f"clip_ids {format_truncated_list(missing_ids)} not found in {shard_count} shards")
        rows = self._sorted_rows[indices]
        values = self._read_rows(rows) if self._loaded_values is None else self._loaded_values[rows]
        return values.astype(np.float32, copy=False).reshape(*clip_ids.shape, *self.shape)

    def _read_rows(self, rows: NDArray[np.integer]) -> NDArray[np.floating]:
        values = np.empty((len(rows), *self.shape), self._dtype)
        order = np.argsort(rows)
        boundaries = np.searchsorted(rows[order], self._shard_starts)
        for shard_index in np.flatnonzero(np.diff(boundaries)):
            indices = order[boundaries[shard_index] : boundaries[shard_index + 1]]
            values[indices] = self._shard_openers[shard_index]()[rows[indices] - self._shard_starts[shard_index]]
        return values
