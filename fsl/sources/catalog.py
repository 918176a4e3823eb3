"""The catalog: every usable file, with its recording and its split."""

import math
from collections import Counter, defaultdict

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.sources.intervals import SOURCE_KEY, compute_source_ids, format_interval
from fsl.sources.listing import BACKGROUND, INTERVAL_COLUMNS
from fsl.sources.validation_holdout import hold_out_validation

PART_SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
OPTIONAL_COLUMNS = {"start": math.nan, "end": math.nan, "decode_loss": None, "grouped_by": None}
INTERVAL_SEPARATOR = ", in the interval "


def build_catalog(
    files: pd.DataFrame,
    roles: dict[str, str],
    *,
    seed: int,
    min_novel_recordings: int,
    published: bool = False,
    fixed: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the catalog, and the files and intervals left out with their reasons.

    `files` is a listing joined with each file's `sha256` and its row of the bank, `problem` included. Where
    recordings were inferred, it also has `inferred_recording`, `grouped_by` and `duplicate_group`.
    The splits of a `published` source are used unchanged, even where a class lacks validation or test files.
    With `fixed`, novel classes are also divided into parts.
    """
    files = files.assign(**{name: value for name, value in OPTIONAL_COLUMNS.items() if name not in files})
    files = files.assign(source_id=compute_source_ids(files), reason=files.problem.astype("str"))
    files = files.assign(role=_assign_file_roles(files, roles))
    usable = files[files.reason.isna()]
    usable = usable.assign(recording=_join_recordings(usable, usable.sha256))
    if not published:
        is_copy = usable.duplicated(["sha256", "label", *INTERVAL_COLUMNS])
        files.loc[usable.index[is_copy], "reason"] = "a copy of another file"
        usable = usable[~is_copy]
        has_conflicting_role = _find_conflicting_roles(usable)
        files.loc[usable.index[has_conflicting_role], "reason"] = "its recording is used by a class of another split"
        usable = usable[~has_conflicting_role]
    ungrouped_counts = usable.groupby("label").recording.nunique()
    if "inferred_recording" in usable:
        if not published:
            is_leaked = _find_conflicting_roles(
                usable.assign(recording=_join_recordings(usable, usable.duplicate_group))
            )
            files.loc[usable.index[is_leaked], "reason"] = "a class of another split has a duplicate of its recording"
            usable = usable[~is_leaked]
        # The other kinds of evidence also link distinct recordings of one site, so they remove no file. A group that
        # spans roles becomes one recording in each.
        usable = usable.assign(recording=_join_recordings(usable, usable.role + " " + usable.inferred_recording))

    assigned = usable[(usable.role == "base") | fixed]
    parts = assign_parts(assigned, seed)
    parts = (parts if published else hold_out_validation(assigned, parts, seed)).reindex(usable.index)
    split = usable.role.mask(usable.role == "base", "base-" + parts)
    catalog = usable.assign(split=split, part=parts).reset_index(drop=True)
    left_out = tabulate_left_out(files[files.reason.notna()])
    required_parts = ["train"] if published else list(PART_SHARES)
    _check_class_sizes(catalog, left_out, roles, required_parts, min_novel_recordings, ungrouped_counts)
    return catalog, left_out


def tabulate_left_out(files: pd.DataFrame) -> pd.DataFrame:
    """Return `path`, `label` and `reason` once for each file or interval. An interval's reason gives its times."""
    files = files.drop_duplicates(SOURCE_KEY, ignore_index=True)
    reasons = [
        reason if pd.isna(start) else reason + INTERVAL_SEPARATOR + format_interval(start, end)
        for reason, start, end in zip(files.reason, files.start, files.end, strict=True)
    ]
    return files[["path", "label"]].assign(reason=pd.array(reasons, dtype="str"))


def _assign_file_roles(files: pd.DataFrame, roles: dict[str, str]) -> pd.Series:
    """Return each row's role. A file with labels of several roles gets the most held-out one, to prevent leakage."""
    order = ["novel-test", "novel-val", "base", BACKGROUND]
    rank = files.label.map(roles).map(order.index)
    # Validation classes are never tested, so a test file that also has a base label stays with the base classes.
    rank = rank.mask((rank == 1) & (files.part == "test"), len(order))
    return rank.groupby(files.source_id).transform("min").map([*order, "novel-val"].__getitem__).astype("str")


def _join_recordings(files: pd.DataFrame, keys: pd.Series[str]) -> pd.Series:
    """Merge the recordings whose files share a value of `keys`, and name each group by its least member."""
    groups = DisjointSet(files.recording.unique())
    for first_recording, recording in zip(
        files.groupby(keys).recording.transform("first"), files.recording, strict=True
    ):
        groups.merge(first_recording, recording)
    return files.recording.map({name: min(group) for group in groups.subsets() for name in group})


def _find_conflicting_roles(files: pd.DataFrame) -> pd.Series[bool]:
    """Return whether each row's role differs from the one that its recording is assigned to."""
    return files.role != files.recording.map(_assign_recording_roles(files))


def _assign_recording_roles(files: pd.DataFrame) -> dict[str, str]:
    """Return each recording's role. One that spans roles goes to its class with the fewest recordings so far."""
    pairs = files.drop_duplicates(["recording", "label"])
    is_shared = pairs.groupby("recording").role.transform("nunique") > 1
    role_by_recording = dict(zip(pairs.recording[~is_shared], pairs.role[~is_shared], strict=True))
    assigned_counts = Counter(pairs.label[~is_shared])
    for recording, group in pairs[is_shared].groupby("recording"):
        _, role = min(zip(group.label, group.role, strict=True), key=lambda pair: (assigned_counts[pair[0]], pair))
        role_by_recording[recording] = role
        assigned_counts.update(group.label[group.role == role])
    return role_by_recording


def assign_parts(base: pd.DataFrame, seed: int) -> pd.Series:
    """Return each row's part: the source's if it has one, otherwise assigned per recording, stratified by class."""
    preassigned = base.dropna(subset="part")
    part_by_recording = dict(zip(preassigned.recording, preassigned.part, strict=True))
    assigned_counts: dict[str, Counter[str]] = defaultdict(Counter)
    label_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for recording, label, part in base[["recording", "label", "part"]].itertuples(index=False):
        if recording in part_by_recording:
            assigned_counts[label][part_by_recording[recording] if pd.isna(part) else part] += 1
        else:
            label_counts[recording][label] += 1
    recording_counts = Counter(label for labels in label_counts.values() for label in labels)
    # A recording with several classes is assigned for its rarest class, and rare classes are assigned first.
    rarest_labels = {
        name: min(labels, key=lambda label: (recording_counts[label], label)) for name, labels in label_counts.items()
    }
    for recording in sorted(
        label_counts, key=lambda name: (recording_counts[rarest_labels[name]], compute_stable_id(seed, name))
    ):
        counts = assigned_counts[rarest_labels[recording]]
        part_by_recording[recording] = min(PART_SHARES, key=lambda part: counts[part] / PART_SHARES[part])
        for label, count in label_counts[recording].items():
            assigned_counts[label][part_by_recording[recording]] += count
    return base.part.fillna(base.recording.map(part_by_recording).astype("str"))


def _check_class_sizes(
    catalog: pd.DataFrame,
    left_out: pd.DataFrame,
    roles: dict[str, str],
    parts: list[str],
    min_novel_recordings: int,
    ungrouped_counts: pd.Series[int],
) -> None:
    recordings = catalog.groupby("label").recording.nunique()
    splits = catalog.groupby("label").split.agg(set)
    left_out_counts = Counter(left_out.label)
    problems, is_caused_by_grouping = [], False
    for label, role in sorted(roles.items()):
        actual_count = recordings.get(label, 0)
        required_count = {"base": len(parts), BACKGROUND: 1}.get(role, min_novel_recordings)
        missing_parts = [part for part in parts if f"base-{part}" not in splits.get(label, ())]
        if actual_count < required_count and (role != "base" or missing_parts):
            problems.append(f"'{label}' ({role}) has {actual_count} usable recording(s) and needs {required_count}")
        elif role == "base" and missing_parts:
            problems.append(f"'{label}' (base) needs at least 1 file in the {missing_parts[0]} split")
        else:
            continue
        if actual_count < (ungrouped_count := ungrouped_counts.get(label, 0)) and ungrouped_count >= required_count:
            problems[-1] += f" ({ungrouped_count} before grouping)"
            is_caused_by_grouping = True
        if left_out_counts[label]:
            first_recording = left_out[left_out.label == label].iloc[0]
            problems[-1] += (
                f" ({left_out_counts[label]} left out, such as {first_recording.path}: {first_recording.reason})"
            )
    if problems:
        advice = "Add recordings, or leave the class out."
        if is_caused_by_grouping:
            advice += " If the grouped files are separate recordings, set source.group_recordings=false."
        raise ShotcallerError(f"Too few recordings: {format_truncated_list(problems, limit=3)}.\n{advice}")
