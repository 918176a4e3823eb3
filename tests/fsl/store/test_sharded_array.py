"""Reading arrays that are too large to load."""

import numpy as np
import psutil
import pytest

from fsl.store.sharded_array import ShardedArray, write_shard

SHARD_COUNT = 3
ROWS_PER_SHARD = 4


@pytest.fixture
def mapped_array(tmp_path, monkeypatch):
    """Three shards, in which both values of a row equal its clip id."""
    monkeypatch.setattr("fsl.store.sharded_array.IN_MEMORY_BYTES", 0)
    directories = [tmp_path / str(index) for index in range(SHARD_COUNT)]
    for index, directory in enumerate(directories):
        directory.mkdir()
        clip_ids = index + SHARD_COUNT * np.arange(ROWS_PER_SHARD)
        write_shard(directory, clip_ids, np.stack([clip_ids, clip_ids], axis=1).astype(np.float32))
    return ShardedArray(directories)


def test_rows_are_returned_in_requested_order(mapped_array):
    assert mapped_array.take_rows(np.array([11, 0, 4, 11])).tolist() == [[11, 11], [0, 0], [4, 4], [11, 11]]


def test_missing_clip_id_is_named(mapped_array):
    with pytest.raises(KeyError, match="clip_ids 99 not found in 3 shards"):
        mapped_array.take_rows(np.array([0, 99]))


def test_no_shard_stays_mapped_after_a_read(mapped_array, tmp_path):
    values = mapped_array.take_rows(np.arange(SHARD_COUNT * ROWS_PER_SHARD))
    assert values.shape == (12, 2)
    assert [file.path for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))] == []
