import os
from pathlib import Path

import pytest

from fsl.errors import ShotcallerError
from fsl.files.outputs import check_outputs, write_output


@pytest.fixture
def output_path(tmp_path):
    path = tmp_path / "labels" / "owl.txt"
    write_output(path, b"first")
    return path


def test_unmodified_output_is_replaced(output_path):
    write_output(output_path, b"second")
    assert output_path.read_bytes() == b"second"


@pytest.mark.parametrize("edited_content", [b"fixed", b""])
def test_edited_output_is_preserved(output_path, edited_content):
    status = output_path.stat()
    output_path.write_bytes(edited_content)
    os.utime(output_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ShotcallerError, match="--overwrite"):
        write_output(output_path, b"second")
    assert output_path.read_bytes() == edited_content


def test_restored_earlier_version_counts_as_edit(output_path):
    write_output(output_path, b"second")
    output_path.write_bytes(b"first")
    with pytest.raises(ShotcallerError, match="--overwrite"):
        check_outputs([output_path])


def test_unrecorded_file_error_gives_upgrade_step(tmp_path):
    (tmp_path / "events.csv").write_bytes(b"annotations")
    with pytest.raises(ShotcallerError, match=r"(?s)events\.csv.*0\.2\.0 needs --overwrite once"):
        check_outputs([tmp_path / "new.csv", tmp_path / "events.csv"])


def test_overwrite_is_required_only_once(tmp_path):
    path = tmp_path / "events.csv"
    path.write_bytes(b"from 0.2.0")
    write_output(path, b"first", overwrite=True)
    write_output(path, b"second")
    assert path.read_bytes() == b"second"


def test_check_writes_nothing(tmp_path):
    check_outputs([tmp_path / "labels" / "owl.txt"])
    assert list(tmp_path.iterdir()) == []


def test_moved_directory_keeps_its_records(output_path, tmp_path):
    path = output_path.parent.rename(tmp_path / "moved") / output_path.name
    write_output(path, b"second")
    assert path.read_bytes() == b"second"


def test_symbolic_link_to_user_file_is_rejected(output_path, tmp_path):
    (tmp_path / "annotations.txt").write_bytes(b"first")
    output_path.unlink()
    output_path.symlink_to(tmp_path / "annotations.txt")
    with pytest.raises(ShotcallerError, match="--overwrite"):
        check_outputs([output_path])


@pytest.mark.parametrize("interrupted_rename", range(3))
def test_interrupted_write_leaves_replaceable_output(output_path, monkeypatch, interrupted_rename):
    replace, rename_indices = Path.replace, iter(range(3))

    def replace_or_interrupt(source, destination):
        if next(rename_indices) == interrupted_rename:
            raise KeyboardInterrupt
        return replace(source, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        write_output(output_path, b"second")
    write_output(output_path, b"third")
    assert output_path.read_bytes() == b"third"


@pytest.mark.parametrize(
    ("relative_path", "reason"), [("labels", "not a regular file"), ("labels/owl.txt/x.csv", "not a directory")]
)
def test_unusable_path_is_rejected_despite_overwrite(output_path, tmp_path, relative_path, reason):
    with pytest.raises(ShotcallerError, match=reason):
        check_outputs([tmp_path / relative_path], overwrite=True)
