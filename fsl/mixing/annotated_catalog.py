"""The catalog of annotated recordings: which classes can be evaluated, and which part each recording is in."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fsl.config.source import ClassesConfig
from fsl.config.tagger import TAGGER
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.mixing.recording_clips import cut_recordings
from fsl.sources.annotated import NO_LABEL
from fsl.sources.classes import MIN_BASE_CLASSES
from fsl.sources.recording_splits import MIN_EXAMPLE_COUNT, assign_group_parts, choose_annotated_classes


@dataclass(frozen=True)
class RecordingSplit:
    """`recordings` with their `part`, the `roles` of the evaluated classes, and `notices` for the user."""

    recordings: pd.DataFrame
    roles: dict[str, str]
    notices: list[str]


def split_recordings(
    recordings: pd.DataFrame, annotations: pd.DataFrame, config: ClassesConfig, clip_seconds: float, *, by_group: bool
) -> RecordingSplit:
    """Choose the classes, and assign the recordings to parts. If there is no base class, every role is `novel-test`.

    Args:
        recordings: Has `source_id`, `seconds` and `group`.
        annotations: Has `source_id`, `label`, `start`, `end` and `snr`.
        config: The `[classes]` section.
        clip_seconds: The clip duration.
        by_group: True for the `disjoint` protocol. Otherwise `part` is null, and parts are assigned in time.
    """
    grouped = annotations.merge(recordings[["source_id", "group"]])
    example_counts = grouped.groupby("label").group.nunique() if by_group else grouped.label.value_counts()
    unit = "separate recordings" if by_group else "annotations"
    eligible_labels = sorted(example_counts.index[example_counts >= MIN_EXAMPLE_COUNT])
    if not eligible_labels:
        advice = "For a single recording, set evaluation.protocols=first-n." if by_group else "Add annotations."
        raise ShotcallerError(f"No class has {MIN_EXAMPLE_COUNT} {unit}, to learn from one and score another. {advice}")
    notices = []
    if rare_labels := sorted(set(example_counts.index) - set(eligible_labels)):
        notices.append(f"Not evaluated, with fewer than {MIN_EXAMPLE_COUNT} {unit}: {_join_labels(rare_labels)}")

    chosen_roles = choose_annotated_classes(example_counts.to_dict(), config)
    parts = assign_group_parts(grouped, chosen_roles, config.seed)
    recordings = recordings.assign(part=recordings.group.map(parts).fillna("test") if by_group else None)
    clips = cut_recordings(recordings, annotations, chosen_roles, clip_seconds)
    roles = clips.find_usable_classes(chosen_roles, by_group=by_group)
    if list(roles.values()).count("base") < MIN_BASE_CLASSES or "novel-test" not in roles.values():
        test_labels = [label for label, role in chosen_roles.items() if role == "novel-test"]
        roles = dict.fromkeys(test_labels if config.novel_test or config.folds > 1 else eligible_labels, "novel-test")
        recordings = recordings.assign(part="test")
    elif unusable_labels := sorted(chosen_roles.keys() - roles.keys()):
        notices.append(
            f"Not evaluated, since their recordings are needed for other classes: {_join_labels(unusable_labels)}"
        )
    if negative_count := (
        ~recordings.source_id.isin(annotations.source_id) & (recordings.part != "train") & (recordings.part != "val")
    ).sum():
        notices.append(f"{negative_count:,} audio file(s) have no annotation, and are scored as negatives.")
    return RecordingSplit(recordings, roles, notices)


def describe_skipped_methods(roles: dict[str, str], methods: Sequence[str]) -> list[str]:
    """Return a notice that names those of `methods` that need a base class, if `roles` has none."""
    skipped_methods = [method for method in methods if method != TAGGER]
    if "base" in roles.values() or not skipped_methods:
        return []
    return [
        f"There are too few classes or recordings to train a base classifier on {MIN_BASE_CLASSES} classes and "
        f"hold out others, so these methods are skipped: {', '.join(skipped_methods)}. Only '{TAGGER}' needs none."
    ]


def tabulate_catalog(split: RecordingSplit, annotations: pd.DataFrame) -> pd.DataFrame:
    """Return a `catalog` row for each recording and each of its labels, or one with NO_LABEL if it has none."""
    catalog = split.recordings.merge(annotations[["source_id", "label"]].drop_duplicates(), how="left")
    role = catalog.label.map(split.roles)
    is_novel = (role == "novel-" + catalog.part.fillna("")) | (
        catalog.part.isna() & role.str.startswith("novel", na=False)
    )
    return catalog.assign(
        label=catalog.label.fillna(NO_LABEL),
        recording=catalog.group,
        split=role.where(is_novel, "base-" + catalog.part.fillna("train")),
    )


def _join_labels(labels: list[str]) -> str:
    return format_truncated_list(labels, limit=len(labels))
