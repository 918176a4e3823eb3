"""Choosing the classes of annotated recordings, and assigning each group of recordings to a part."""

import unicodedata
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from fsl.config.source import ClassesConfig
from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.sources.catalog import PART_SHARES
from fsl.sources.classes import MIN_BASE_CLASSES, choose_classes

# A class needs one example to learn from and one to score: a group under `disjoint`, an annotation under `first-n`.
MIN_EXAMPLE_COUNT = 2
# How much a class of each role gains from a recording in each part.
PART_WEIGHTS: dict[str, dict[str, float]] = {"base": PART_SHARES, "novel-val": {"val": 1.5}, "novel-test": {"test": 2}}


def choose_annotated_classes(example_counts: Mapping[str, int], config: ClassesConfig) -> dict[str, str]:
    """Return the role of each class that has MIN_EXAMPLE_COUNT in `example_counts`, as `choose_classes` does.

    If there are too few for base and novel roles, each is a test class, unless `config` selects the test classes.
    """
    labels = [label for label, count in example_counts.items() if count >= MIN_EXAMPLE_COUNT]
    ineligible = set(example_counts) - set(labels)
    named: dict[str, tuple[str, ...]] = {}
    for role in ("base", "novel_val", "novel_test"):
        if isinstance(names := getattr(config, role), tuple):
            named[role] = tuple(name for name in names if unicodedata.normalize("NFC", name) not in ineligible)
            if not named[role]:
                raise ShotcallerError(
                    f"classes.{role} names only classes with too few annotations: {format_truncated_list(names)}."
                )
    config = config.model_copy(update=named)
    test_count = len(named["novel_test"]) if "novel_test" in named else 1
    if len(labels) >= MIN_BASE_CLASSES + test_count + (config.novel_val != 0):
        return choose_classes(labels, config)
    test_labels = [unicodedata.normalize("NFC", name) for name in named.get("novel_test", labels)]
    if unknown := sorted(set(test_labels) - set(labels)):
        raise ShotcallerError(f"classes.novel_test names '{unknown[0]}', which is not a class of this source.")
    return dict.fromkeys(test_labels, "novel-test")


def assign_group_parts(annotations: pd.DataFrame, roles: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return `train`, `val` or `test` for each `group` of `annotations`, which also has `label`.

    Classes share recordings, so each group goes to the part where its classes gain most, by highest averages.
    A class with no role counts as a base class.
    """
    labels_by_group = annotations.groupby("group").label.unique()
    group_counts = annotations.groupby("label").group.nunique()
    assigned_counts: Counter[tuple[str, str]] = Counter()

    def compute_gain(group: str, part: str) -> float:
        return sum(
            PART_WEIGHTS[roles.get(label, "base")].get(part, 0) / (0.5 + assigned_counts[label, part])
            for label in labels_by_group[group]
        )

    parts = {}
    # The groups of rare classes are assigned first.
    keys = {
        group: (group_counts[labels].min(), compute_stable_id(seed, group)) for group, labels in labels_by_group.items()
    }
    for group in sorted(keys, key=keys.__getitem__):
        gains = {part: compute_gain(group, part) for part in PART_SHARES}
        parts[group] = max(gains, key=gains.__getitem__)
        assigned_counts.update((label, parts[group]) for label in labels_by_group[group])
    return parts
