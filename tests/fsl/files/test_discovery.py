import unicodedata

import pytest

from fsl.errors import ShotcallerError
from fsl.files.discovery import PathResolver, list_audio_files


def create_files(directory, *names):
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def test_directories_expand_to_sorted_audio_files(tmp_path):
    expected = create_files(tmp_path, "a/deep/1.FLAC", "b.wav/2.wav")
    create_files(tmp_path, "a/._1.wav", "a/notes.txt", "__MACOSX/1.wav")
    assert list_audio_files([tmp_path / "b.wav", tmp_path]) == expected


def test_linked_file_is_listed_once(tmp_path):
    expected = create_files(tmp_path, "a/1.wav")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    assert list_audio_files([tmp_path]) == expected


def test_named_file_is_kept_whatever_its_suffix(tmp_path):
    assert list_audio_files([tmp_path / "take.bin"]) == [tmp_path / "take.bin"]


def test_directory_without_audio_is_rejected(tmp_path):
    with pytest.raises(ShotcallerError, match="contains no audio"):
        list_audio_files([tmp_path])


@pytest.mark.parametrize("text", ["café/été.wav", "café\\été.wav", "CAFÉ/été.WAV"])
def test_path_with_mixed_normalization_is_resolved(tmp_path, text):
    [expected] = create_files(tmp_path, unicodedata.normalize("NFD", "café") + "/été.wav")
    assert PathResolver(tmp_path).resolve_path(text) == expected
