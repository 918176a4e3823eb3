import os
import stat

import pytest

from fsl.files.atomic import create_directory_atomically, write_file_atomically


def get_permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_file_is_replaced_only_when_block_ends(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with write_file_atomically(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"


def test_interrupted_write_leaves_only_previous_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_file_atomically(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_write_follows_symbolic_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    with write_file_atomically(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "target").read_bytes() == b"new"


def test_write_preserves_existing_permissions(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(0o662)
    with write_file_atomically(tmp_path / "file"):
        pass
    assert get_permissions(tmp_path / "file") == 0o662


def test_permissions_apply_to_temporary_file(tmp_path):
    with write_file_atomically(tmp_path / "token", permissions=0o600):
        assert [get_permissions(path) for path in tmp_path.iterdir()] == [0o600]


def test_write_accepts_name_of_maximum_length(tmp_path):
    path = tmp_path / ("x" * 255)
    with write_file_atomically(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def test_fsync_receives_flushed_content(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    with write_file_atomically(tmp_path / "file", fsync=True) as file:
        file.write(b"new")
    assert sizes == [3]


def test_directory_appears_only_when_block_ends(tmp_path):
    directory = tmp_path / "parent" / "artifact"
    with create_directory_atomically(directory, fsync=True) as temporary_directory:
        (temporary_directory / "file").write_bytes(b"new")
        assert not directory.exists()
    assert (directory / "file").read_bytes() == b"new"


def test_interrupted_directory_is_deleted(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_directory_atomically(tmp_path / "artifact") as temporary_directory:
        (temporary_directory / "file").touch()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
