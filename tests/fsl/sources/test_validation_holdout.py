import pandas as pd

from fsl.sources.validation_holdout import hold_out_validation


def assign_parts(rows):
    files = pd.DataFrame(rows, columns=["label", "recording", "part"])
    return files.assign(part=hold_out_validation(files, files.part, seed=0))


def test_fifth_of_training_recordings_moves_whole():
    files = assign_parts([("dog", f"take{index}", "train" if index < 10 else "test") for index in range(13)] * 2)
    assert files.groupby("part").recording.nunique().to_dict() == {"train": 8, "val": 2, "test": 3}


def test_given_validation_split_is_unchanged():
    parts = ["train"] * 10 + ["val", "test"]
    assert assign_parts([("dog", f"take{index}", part) for index, part in enumerate(parts)]).part.tolist() == parts


def test_every_class_keeps_a_training_recording():
    files = assign_parts([("dog", "shared", "train"), ("owl", "shared", "train"), ("dog", "park", "train")])
    assert files.part.tolist() == ["train", "train", "val"]
