"""Validation recordings for data sets that give only training and test splits."""

from collections import Counter

import pandas as pd

from fsl.core.seeding import compute_stable_id

VALIDATION_FRACTION = 0.2


def hold_out_validation(files: pd.DataFrame, parts: pd.Series, seed: int) -> pd.Series:
    """Return `parts`, with a fifth of the training recordings moved to val for each class that has none there.

    `files` has `label` and `recording`, and the same index as `parts`. Recordings move whole, test rows never
    move, and every class keeps a training recording.
    """
    training = files[parts == "train"].drop_duplicates(["label", "recording"])
    labels_by_recording = training.groupby("recording").label.agg(list)
    training_counts = Counter(training.label)
    validation_counts: Counter[str] = Counter()
    moved: set[str] = set()
    for label, group in training[~training.label.isin(files.label[parts == "val"])].groupby("label"):
        target_count = max(1, round(VALIDATION_FRACTION * len(group)))
        for recording in sorted(
            set(group.recording) - moved, key=lambda name: compute_stable_id(seed, "validation", name)
        ):
            if validation_counts[str(label)] >= target_count:
                break
            labels = labels_by_recording[recording]
            if all(training_counts[class_name] - validation_counts[class_name] > 1 for class_name in labels):
                moved.add(recording)
                validation_counts.update(labels)
    return parts.mask((parts == "train") & files.recording.isin(moved), "val")
