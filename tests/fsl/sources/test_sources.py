"""Building the catalog: decoding, class roles, manifests and splits."""

import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fsl.audio.reader import compute_frame_powers, find_active_spans, read_mono
from fsl.config.source import ClassesConfig
from fsl.errors import ShotcallerError
from fsl.sources.catalog import build_catalog
from fsl.sources.classes import choose_classes
from fsl.sources.directory import list_directory_source
from tests.helpers import build_test_catalog, generate_tone, write_audio, write_tones

LABELS = [f"c{index}" for index in range(50)]
MANIFEST = "path,label,recording,split\na/é 1.wav,café,007,train\nb/2.wav,NA,,test\n"


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate", "channels"),
    [
        ("wav", "PCM_U8", 8_000, 1),
        ("wav", "PCM_24", 96_000, 6),
        ("wav", "FLOAT", 22_050, 2),
        ("flac", "PCM_16", 44_100, 2),
        ("ogg", "VORBIS", 48_000, 2),
        ("mp3", "MPEG_LAYER_III", 44_100, 1),
    ],
)
def test_decoded_audio_is_independent_of_format(tmp_path, suffix, subtype, rate, channels):
    audio = np.tile(generate_tone(seconds=7, rate=rate)[:, None], channels)
    decoded = read_mono(write_audio(tmp_path / f"a.{suffix}", audio, rate, subtype=subtype), 16_000)
    assert len(decoded) == pytest.approx(7 * 16_000, abs=1)
    assert np.abs(decoded - generate_tone(seconds=7))[2_000:-2_000].max() < 0.03


def test_active_spans_exclude_low_power_intervals():
    parts = [(1, 0), (0.5, 0.3), (0.3, 0), (0.2, 0.3), (2, 0), (0.4, 0.2), (1, 0), (0.5, 0.02), (1, 0)]
    audio = np.concatenate([generate_tone(seconds=seconds, level=level) for seconds, level in parts])
    assert find_active_spans(compute_frame_powers(audio, 16_000)).tolist() == [[98, 202], [398, 442]]


def test_left_out_lists_exactly_unusable_audio_files(tmp_path):
    root = write_tones(tmp_path / "sounds")
    class_directory = root / "class0"
    for file_name in (".DS_Store", "._0.wav", "notes.txt", "../README.md"):
        (class_directory / file_name).write_text("stray")
    write_audio(root / "__MACOSX" / "x.wav", generate_tone())
    (class_directory / "empty.wav").touch()
    (class_directory / "text.WAV").write_text("not audio" * 50)
    (class_directory / "gone.wav").symlink_to(tmp_path / "nowhere")
    write_audio(class_directory / "silent.flac", np.zeros(8_000))
    write_audio(class_directory / "offset.wav", np.full(8_000, 0.2))
    write_audio(class_directory / "nan.wav", np.full(8_000, np.nan), subtype="FLOAT")
    write_audio(class_directory / "blip.wav", generate_tone(seconds=0.005))
    shutil.copy(class_directory / "1.wav", class_directory / "copy.wav")
    catalog, left_out = build_test_catalog(tmp_path / "home", [f"source.root={root}"])
    assert len(catalog) == 16
    assert {
        path.split("/")[1]: reason.split()[0] for path, reason in zip(left_out.path, left_out.reason, strict=True)
    } == {
        "empty.wav": "empty",
        "text.WAV": "unreadable:",
        "gone.wav": "missing,",
        "silent.flac": "silent",
        "offset.wav": "silent",
        "nan.wav": "holds",
        "blip.wav": "empty",
        "copy.wav": "a",
    }


def test_catalog_error_reports_required_recording_count(tmp_path):
    root = write_tones(tmp_path / "sounds")
    for file_index in (0, 1):
        write_audio(root / "class2" / f"{file_index}.wav", np.zeros(4_000 + file_index))
    with pytest.raises(ShotcallerError, match=r"'class2' \(base\) has 2 usable .* needs 3 .*silent"):
        build_test_catalog(tmp_path / "home", [f"source.root={root}", "classes.base=class2,class3"])


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 11), st.integers(0, 25)), max_size=40),
    st.integers(0, 9),
)
@pytest.mark.slow
def test_no_recording_or_identical_file_is_in_two_splits(overlapping_rows, seed):
    distinct_rows = [
        (label, f"own{label}-{file_index}", f"own{label}-{file_index}") for label in range(6) for file_index in range(4)
    ]
    files = pd.DataFrame([*distinct_rows, *overlapping_rows], columns=["label", "recording", "sha256"]).astype(str)
    files = files.assign(path=files.index.astype(str), problem=None, part=pd.array([None] * len(files), "str"))
    roles = choose_classes(files.label, ClassesConfig(seed=seed))
    catalog, left_out = build_catalog(files, roles, seed=seed, min_novel_recordings=2)
    assigned_files = files.merge(catalog[["path", "split"]])
    assert assigned_files.groupby("recording").split.nunique().max() == 1
    assert assigned_files.groupby("sha256").split.nunique().max() == 1
    assert sorted([*catalog.path, *left_out.path]) == sorted(files.path)


def test_only_duplicates_of_inferred_recording_are_left_out():
    roles = {"dog": "base", "owl": "novel-test"}
    files = pd.DataFrame(
        [(label, f"{label}{index}") for label in roles for index in range(5)], columns=["label", "path"]
    )
    files = files.assign(
        recording=files.path,
        sha256=files.path,
        problem=None,
        part=pd.array([None] * len(files), "str"),
        duplicate_group=files.path.replace({"owl0": "dog0"}),
        inferred_recording=files.path.replace(["owl0", "owl1", "dog1"], "dog0"),
    )
    _, left_out = build_catalog(files, roles, seed=0, min_novel_recordings=2)
    assert left_out.path.item() in ("dog0", "owl0")


def test_default_class_split_is_three_to_one_to_one():
    assert pd.Series(choose_classes(LABELS, ClassesConfig())).value_counts().tolist() == [30, 10, 10]


def test_class_names_combine_with_counts():
    roles = choose_classes(LABELS, ClassesConfig(base=5, novel_test=["c1", "c2"], novel_val=3))
    assert (len(roles), roles["c1"]) == (10, "novel-test")


def test_class_roles_are_independent_of_label_order():
    assert choose_classes(LABELS[::-1], ClassesConfig()) == choose_classes(LABELS, ClassesConfig())


def test_class_roles_depend_on_seed():
    assert choose_classes(LABELS, ClassesConfig(seed=1)) != choose_classes(LABELS, ClassesConfig())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"novel_test": ["C7x"]}, "Did you mean 'c7'"),
        ({"novel_test": 45}, "needs 57 classes"),
        ({"novel_test": ["c1"], "novel_val": ["c1"]}, "Keep one"),
    ],
)
def test_invalid_class_selection_is_rejected(settings, message):
    with pytest.raises(ShotcallerError, match=message):
        choose_classes(LABELS, ClassesConfig(**settings))


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace(",", ";").encode("cp1252"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + MANIFEST.replace(",", ";")).encode(),
        ("My sounds,,,\n,,,\n" + MANIFEST + ",,,\n\n").encode(),
        MANIFEST.replace("path,label", "File Name , LABEL").replace("train", " Train ").encode(),
        MANIFEST.replace("/", "\\").encode(),
        unicodedata.normalize("NFD", MANIFEST).encode(),
        (MANIFEST + MANIFEST).encode(),
    ],
)
def test_manifest_rows_are_independent_of_csv_dialect(tmp_path, content):
    write_audio(tmp_path / "a/é 1.wav", generate_tone())
    (tmp_path / "manifest.csv").write_bytes(content)
    assert list_directory_source(tmp_path).files.iloc[:, :4].to_numpy().tolist() == [
        ["a/é 1.wav", "café", "007", "train"],
        ["b/2.wav", "NA", "b/2.wav", "test"],
    ]


def test_parquet_manifest_values_are_normalized(tmp_path):
    table = pd.DataFrame({"label": [3], "path": [str(tmp_path / "a.wav")], "recording": [12], "tags": [["x"]]})
    (tmp_path / "a.wav").touch()
    table.to_parquet(tmp_path / "list.parquet")
    assert list_directory_source(tmp_path / "list.parquet").files.iloc[0].tolist()[:3] == ["a.wav", "3", "12"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wav,dog\n", "needs a header row"),
        ("path,label\n", "lists no files"),
        ("path,label\na.wav,\n", "row 2 has no label"),
        ("path,label\na.wav,dog, barking\n", "row 2 has more cells"),
        ('path,label\na.wav,"dog\nb.wav,cat\n', "row 2 has a quote"),
        ("path,label\na.wav,Dog\nb.wav,dog\n", "differ only by case"),
        ("path,label,split\na.wav,dog,tset\n", "Did you mean 'test'"),
        ("path,label,recordng\na.wav,dog,1\n", "Did you mean 'recording'"),
        ("path,label,split\na.wav,dog,test\na.wav,dog,train\n", "row 3 lists a.wav again"),
    ],
)
def test_ambiguous_manifest_error_names_cause(tmp_path, text, message):
    (tmp_path / "a.wav").touch()
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(ShotcallerError, match=message):
        list_directory_source(tmp_path / "list.csv")


def test_manifest_split_applies_to_entire_recording(tmp_path):
    root = write_tones(tmp_path / "sounds", files=5)
    assignments = [("a", "test"), ("a", ""), ("b", "val"), ("c", "train"), ("d", "train")]
    rows = [
        f"class{label}/{file_index}.wav,class{label},{label}{recording},{split}"
        for label in range(4)
        for file_index, (recording, split) in enumerate(assignments)
    ]
    (root / "manifest.csv").write_text("\n".join(["path,label,recording,split", *rows]))
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={root}", "classes.base=class0,class1"])
    parts = catalog.split[catalog.label == "class0"].str.removeprefix("base-")
    assert parts.tolist() == ["test", "test", "val", "train", "train"]


@pytest.mark.slow
def test_long_file_is_decoded_completely(tmp_path):
    root = write_tones(tmp_path / "sounds")
    with soundfile.SoundFile(root / "class0" / "long.flac", "w", 44_100, 1) as file:
        file.write(np.zeros(44_100 * 100))
        file.write(generate_tone(seconds=2, rate=44_100))
    catalog, _ = build_test_catalog(tmp_path / "home", [f"source.root={root}"])
    long_file = catalog[catalog.path == "class0/long.flac"].iloc[0]
    assert (long_file.span_starts[0], long_file.span_ends[0]) == pytest.approx((100, 102), abs=0.04)
