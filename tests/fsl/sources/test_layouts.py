import json
import unicodedata

import pandas as pd
import pytest

from fsl.errors import ShotcallerError
from fsl.sources.directory import list_directory_source


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def write_table(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def get_rows(listing, *columns):
    return [" ".join(map(str, row)) for row in listing.files[list(columns)].astype("str").fillna("-").to_numpy()]


@pytest.mark.parametrize(
    ("names", "class_depth", "expected"),
    [
        ("car/1.wav train/1.wav", None, ["car -", "train -"]),
        ("car/1.wav dog/1.wav test/1.wav train/1.wav", None, ["car -", "dog -", "test -", "train -"]),
        ("test/dog/1.wav train/dog/1.wav train/train/1.wav", None, ["dog test", "dog train", "train train"]),
        ("cat/test/1.wav cat/train/1.wav dog/val/1.wav", None, ["cat test", "cat train", "dog val"]),
        ("dev/cat/1.wav eval/dog/1.wav", None, ["cat train", "dog test"]),
        ("dev/cat/1.wav Train_set/dog/1.wav", None, ["dog train", "cat val"]),
        ("train/cat/1.wav train/dog/1.wav", None, ["cat -", "dog -"]),
        ("data/audio/cat/1.wav data/audio/dog/1.wav", None, ["cat -", "dog -"]),
        ("fold1/cat/1.wav fold2/dog/1.wav", None, ["cat -", "dog -"]),
        ("cat/1.wav dog/1.wav dog/extra/1.wav", None, ["cat -", "dog -", "dog -"]),
        ("cat/2021-06-01/1.wav cat/2021-06-02/1.wav dog/take1/1.wav", None, ["cat -", "cat -", "dog -"]),
        ("birds/owl/1.wav birds/wren/1.wav pets/dog/1.wav", 1, ["birds -", "birds -", "pets -"]),
        ("birds/owl/1.wav birds/wren/1.wav pets/dog/1.wav", 2, ["owl -", "wren -", "dog -"]),
        ("pets/dog/1.wav vehicles/car/1.wav vehicles/train/1.wav", 1, ["pets -", "vehicles -", "vehicles -"]),
        ("test/1.wav train/1.wav", 1, ["test -", "train -"]),
    ],
)
def test_directory_layout_gives_labels_with_parts(tmp_path, names, class_depth, expected):
    assert get_rows(list_directory_source(create_files(tmp_path, names), class_depth), "label", "part") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("birds/owl/1.wav birds/wren/1.wav dog/1.wav", "class_depth=1 if birds .*class_depth=2 if birds/owl"),
        ("pets/dog/1.wav vehicles/car/1.wav vehicles/train/1.wav", "class_depth=2"),
        ("birds/audio/owl/1.wav birds/audio/wren/1.wav dog/1.wav", "class_depth=3"),
        ("train/birds/owl/1.wav train/birds/wren/1.wav test/dog/1.wav", "class_depth=3"),
        ("fold1/1.wav fold2/1.wav", "source.class_depth"),
        ("1.wav", "a directory of audio files for each class"),
        ("Dog/1.wav dog/2.wav cat/1.wav", "'Dog', 'dog'"),
        ("fold1/1.wav fold2/1.wav metadata.csv", "metadata.csv needs a header row"),
    ],
)
def test_ambiguous_layout_error_names_setting(tmp_path, names, message):
    with pytest.raises(ShotcallerError, match=message):
        list_directory_source(create_files(tmp_path, names))


def test_entries_without_a_class_are_reported(tmp_path):
    create_files(tmp_path, "cat/1.wav dog/1.wav stray.wav wren/notes.txt README.md")
    (tmp_path / "owl").symlink_to(tmp_path / "unmounted")
    listing = list_directory_source(tmp_path)
    assert listing.excluded.to_numpy().tolist() == [
        ["owl", "owl", "dangling symbolic link"],
        ["stray.wav", "", "not in a class directory"],
        ["wren", "wren", "directory with no audio files"],
    ]
    assert all(path in " ".join(listing.notices) for path in listing.excluded.path)


def test_directory_names_in_two_normalizations_are_one_class(tmp_path):
    create_files(tmp_path, f"train/café/1.wav test/{unicodedata.normalize('NFD', 'café')}/1.wav train/dog/1.wav")
    assert set(list_directory_source(tmp_path).files.label) == {"café", "dog"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_audiofolder_reads_one_table_per_split(tmp_path, suffix):
    create_files(tmp_path, "data/train/1.wav data/test/1.wav")
    for split, label in (("train", "dog"), ("test", "cat")):
        table, path = (
            pd.DataFrame({"file_name": ["1.wav"], "label": [label]}),
            tmp_path / f"data/{split}/metadata.{suffix}",
        )
        if suffix == "parquet":
            table.to_parquet(path)
        else:
            path.write_text(
                table.to_csv(index=False) if suffix == "csv" else table.to_json(orient="records", lines=True)
            )
    expected = ["data/test/1.wav cat test", "data/train/1.wav dog train"]
    assert get_rows(list_directory_source(tmp_path), "path", "label", "part") == expected


@pytest.mark.parametrize("table_name", ["metadata.csv", "labels.csv", "meta/clips.csv"])
def test_labels_come_from_table_beside_fold_directories(tmp_path, table_name):
    create_files(tmp_path, "fold1/a.wav fold2/b.wav fold2/unlisted.wav")
    write_table(tmp_path / table_name, "file_name,label\nfold1/a.wav,dog\nb.wav,cat\n")
    listing = list_directory_source(tmp_path)
    assert get_rows(listing, "path", "label") == ["fold1/a.wav dog", "fold2/b.wav cat"]
    assert listing.excluded.path.tolist() == ["fold2/unlisted.wav"]


def test_splits_come_from_table_names(tmp_path):
    create_files(tmp_path, "audio/a.wav audio/b.wav")
    write_table(tmp_path / "train.csv", "fname,label\na.wav,dog\n")
    write_table(tmp_path / "test.csv", "fname,label\nb.wav,dog\n")
    assert get_rows(list_directory_source(tmp_path), "path", "part") == ["audio/a.wav train", "audio/b.wav test"]


def test_missing_file_does_not_resolve_to_same_name_in_other_directory(tmp_path):
    create_files(tmp_path, "cat/1.wav")
    write_table(tmp_path / "metadata.csv", "file_name,label\ncat/1.wav,cat\ndog/1.wav,dog\n")
    assert get_rows(list_directory_source(tmp_path), "path", "label") == ["cat/1.wav cat", "dog/1.wav dog"]


@pytest.mark.parametrize("source", [".", "metadata/UrbanSound8K.csv"])
def test_urbansound8k_slices_are_whole_files(tmp_path, source):
    create_files(tmp_path, "audio/fold5/77-3-0-9.wav")
    write_table(
        tmp_path / "metadata/UrbanSound8K.csv",
        "slice_file_name,fsID,start,end,salience,fold,classID,class\n77-3-0-9.wav,77,58.5,62.5,1,5,3,dog_bark\n",
    )
    listing = list_directory_source(tmp_path / source)
    assert get_rows(listing, "label", "recording", "start", "end") == ["dog_bark 77 - -"]
    assert (listing.root / listing.files.path[0]).exists()


def test_esc50_directory_uses_source_files_as_recordings(tmp_path):
    create_files(tmp_path, "audio/1-55-A-0.wav")
    write_table(
        tmp_path / "meta/esc50.csv",
        "filename,fold,target,category,esc10,src_file,take\n1-55-A-0.wav,1,0,dog,True,55,A\n",
    )
    assert get_rows(list_directory_source(tmp_path), "path", "label", "recording") == ["audio/1-55-A-0.wav dog 55"]


@pytest.mark.parametrize(
    ("name", "text", "class_depth"),
    [
        ("metadata.csv", "file_name,transcription\ncat/a.wav,miaow\n", None),
        ("metadata.csv", "file_name,label\ncat/a.wav,x\ndog/b.wav,y\n", 1),
        ("notes.csv", "path,label\ncat/a.wav,Cat\ndog/b.wav,Dog\n", None),
        ("tags.csv", "file,label,start,end,score\ncat/a.wav,x,0,1,1\ndog/b.wav,y,0,1,1\n", None),
    ],
)
def test_class_directories_are_used_despite_a_table(tmp_path, name, text, class_depth):
    write_table(create_files(tmp_path, "cat/a.wav dog/b.wav") / name, text)
    assert get_rows(list_directory_source(tmp_path, class_depth), "label") == ["cat", "dog"]


def test_table_that_contradicts_directory_names_is_ambiguous(tmp_path):
    create_files(tmp_path, "north/a.wav south/b.wav")
    write_table(tmp_path / "labels.csv", "path,label\nnorth/a.wav,owl\nsouth/b.wav,wren\n")
    with pytest.raises(ShotcallerError, match=r"source\.class_depth=1"):
        list_directory_source(tmp_path)


@pytest.mark.parametrize("rows", ["owl/1.wav,bird\nwren/1.wav,bird\ndog/1.wav,pet\n", "owl/1.wav,owl\n"])
def test_metadata_that_would_drop_class_directories_is_ambiguous(tmp_path, rows):
    write_table(create_files(tmp_path, "owl/1.wav wren/1.wav dog/1.wav") / "metadata.csv", f"file,category\n{rows}")
    with pytest.raises(ShotcallerError, match=r"source\.class_depth=1"):
        list_directory_source(tmp_path)


def test_metadata_overrides_directories_with_mixed_labels(tmp_path):
    create_files(tmp_path, "north/1.wav north/2.wav south/1.wav")
    write_table(tmp_path / "metadata.csv", "file_name,label\nnorth/1.wav,owl\nnorth/2.wav,wren\nsouth/1.wav,owl\n")
    assert get_rows(list_directory_source(tmp_path), "label") == ["owl", "wren", "owl"]


def test_file_name_with_a_hash_is_not_a_comment(tmp_path):
    write_table(create_files(tmp_path, "#1.wav") / "manifest.csv", "path,label,split\n# June\n#1.wav,dog\n")
    assert get_rows(list_directory_source(tmp_path), "path") == ["#1.wav"]


def list_labels(root, labels):
    create_files(root, " ".join(f"{index}.wav" for index in range(len(labels))))
    lines = [json.dumps({"path": f"{index}.wav", "label": label}) for index, label in enumerate(labels)]
    return list_directory_source(write_table(root / "list.jsonl", "\n".join(lines)))


@pytest.mark.parametrize("label", ["dog,rain", "Rain; dog", "dog|rain", "Chirp, tweet,dog", ["dog", "wind"]])
def test_multi_label_row_is_excluded(tmp_path, label):
    listing = list_labels(tmp_path, ["dog", ["rain"], "Chirp, tweet", label])
    assert listing.files.label.tolist() == ["dog", "rain", "Chirp, tweet"]
    assert [reason.split(":")[0] for reason in listing.excluded.reason] == ["multi-label"]


def test_comma_label_with_unknown_part_is_single_class(tmp_path):
    assert list_labels(tmp_path, ["Chicken", "Chicken, rooster"]).files.label.tolist() == [
        "Chicken",
        "Chicken, rooster",
    ]


def list_manifest(root, text):
    return list_directory_source(write_table(create_files(root, "a.wav b.wav") / "list.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "path,label,start,end\na.wav,dog,-0.1,1.5\na.wav,dog,2,3\nb.wav,cat,,\nb.wav,owl,4,4\n",
        "path;label;Onset (s);Offset (s)\na.wav;dog;0;1,5\na.wav;dog;2;3\nb.wav;cat;NA;NA\n",
        "path,label,start,duration\na.wav,dog,0,1.5\na.wav,dog,2,1\nb.wav,cat,,7\n",
    ],
)
def test_manifest_row_is_its_interval(tmp_path, text):
    assert get_rows(list_manifest(tmp_path, text), "label", "start", "end") == ["dog 0.0 1.5", "dog 2.0 3.0", "cat - -"]


def test_unused_columns_are_listed(tmp_path):
    [notice] = list_manifest(tmp_path, "path,fold,label,duration\na.wav,1,dog,5\n").notices
    assert notice.endswith("'fold', 'duration'.")


@pytest.mark.parametrize(("recording", "expected"), [("", False), ("park", True), ("a.wav", True)])
def test_recording_column_sets_has_recording_ids(tmp_path, recording, expected):
    assert list_manifest(tmp_path, f"path,label,recording\na.wav,dog,{recording}\n").has_recording_ids == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nx.wav,dog\ny.wav,cat\n", r"None of the 2 path\(s\)"),
        ("path,label,start\na.wav,dog,1\n", "'start' but no 'end'"),
        ("path,label,start_ms,end_ms\na.wav,dog,1,2\n", "in seconds"),
        ("path,label,start,end\na.wav,dog,1,\n", "row 2 has no end"),
        ("path,label,start,end\na.wav,dog,2,1\n", "before start"),
        ("path,label,start,end\na.wav,dog,1,1\n", "empty interval"),
    ],
)
def test_invalid_manifest_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(ShotcallerError, match=message):
        list_manifest(tmp_path, text)
