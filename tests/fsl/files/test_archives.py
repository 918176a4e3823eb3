"""Reading and extracting archives."""

import io
import tarfile
import zipfile

import numpy as np
import pytest

from fsl.errors import ShotcallerError
from fsl.files.archives import read_members, write_member

CONTENT = np.random.default_rng(0).bytes(600_000)


@pytest.fixture
def tar_path(tmp_path):
    link, file = tarfile.TarInfo("link"), tarfile.TarInfo("link/file")
    link.type, link.linkname, file.size = tarfile.SYMTYPE, str(tmp_path), len(CONTENT)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(link)
        archive.addfile(file, io.BytesIO(CONTENT))
    return tmp_path / "a.tar.gz"


@pytest.mark.parametrize("name", ["../out.wav", "a/../../out.wav", "{root}/out.wav", "..\\out.wav"])
def test_member_outside_destination_is_rejected(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(root=tmp_path), "x")
    (member,) = read_members(tmp_path / "a.zip", bool)
    with pytest.raises(ShotcallerError, match="outside the destination directory"):
        write_member(tmp_path / "inside", *member)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_tar_symlink_is_skipped(tar_path):
    assert list(read_members(tar_path, bool)) == [("link/file", CONTENT)]


def test_truncated_tar_is_rejected(tar_path):
    tar_path.write_bytes(tar_path.read_bytes()[:-4])
    with pytest.raises(ShotcallerError, match="damaged"):
        list(read_members(tar_path, bool))
