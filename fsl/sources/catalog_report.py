"""What a run tells the user about its source: files left out, partly decoded files, and inferred recordings."""

from typing import TypedDict

import pandas as pd

from fsl.errors import format_truncated_list
from fsl.sources.catalog import INTERVAL_SEPARATOR

EXAMPLE_COUNT = 3


class GroupingSummary(TypedDict):
    # Inferred recordings that have several files, and the total of their files.
    group_count: int
    file_count: int
    group_count_by_evidence: dict[str, int]
    # The first paths of each of the largest groups.
    examples: list[list[str]]
    # The first path of each group whose files are in several splits, because of their classes or listed splits.
    cross_split_groups: list[str]


def summarize_groups(catalog: pd.DataFrame) -> GroupingSummary:
    """Summarize the `inferred_recording` column of a catalog from `build_catalog`."""
    files = catalog.dropna(subset="grouped_by").drop_duplicates("path")
    files = files[files.duplicated("inferred_recording", keep=False)]
    groups = files.groupby("inferred_recording")
    largest_names = groups.size().sort_values(ascending=False, kind="stable").index[:EXAMPLE_COUNT]
    return {
        "group_count": groups.ngroups,
        "file_count": len(files),
        "group_count_by_evidence": {str(key): int(n) for key, n in groups.grouped_by.first().value_counts().items()},
        "examples": [list(groups.get_group(name).path[:EXAMPLE_COUNT]) for name in largest_names],
        "cross_split_groups": list(groups.path.first()[groups.split.nunique() > 1]),
    }


def describe_groups(summary: GroupingSummary) -> list[str]:
    """Return the notices that report the inferred recording groups in `summary`, if there are any."""
    if not summary["group_count"]:
        return []
    evidence = "; ".join(f"{kinds}: {count:,}" for kinds, count in summary["group_count_by_evidence"].items())
    messages = [
        f"Grouped {summary['file_count']:,} files into {summary['group_count']:,} recording(s) ({evidence}), "
        f"such as {format_truncated_list(summary['examples'][0])}. "
        f"The catalog's `recording` and `grouped_by` columns list them, "
        "and source.group_recordings=false disables this."
    ]
    if names := summary["cross_split_groups"]:
        messages.append(
            f"{len(names):,} of those recordings are in more than one split, because the source lists those splits, or "
            "because only a similar background or a continuation links their classes. If they are one recording, they "
            f"inflate scores, so remove them from one split: {format_truncated_list(names)}"
        )
    return messages


def get_general_reasons(left_out: pd.DataFrame) -> pd.Series[str]:
    """Return each row's reason without the interval that it names."""
    return left_out.reason.map(lambda reason: reason.partition(INTERVAL_SEPARATOR)[0])


def describe_left_out(left_out: pd.DataFrame) -> list[str]:
    """Return one message for each reason in a table with `path` and `reason`."""
    messages = []
    for reason, rows in left_out.groupby(get_general_reasons(left_out)):
        unit = "file(s)" if (rows.reason == reason).all() else "interval(s)"
        messages.append(
            f"Left out {len(rows):,} {unit}, {reason}: {format_truncated_list(rows.path.unique(), limit=10)}"
        )
    return messages


def describe_losses(catalog: pd.DataFrame) -> list[str]:
    """Return a message that names the files with a `decode_loss`, if there are any."""
    files = catalog.dropna(subset="decode_loss").drop_duplicates("path")
    examples = format_truncated_list((f"{row.path} ({row.decode_loss})" for row in files.itertuples()), limit=10)
    message = f"Using {len(files):,} partly decoded file(s), listed in the catalog's `decode_loss` column: {examples}"
    return [message] if len(files) else []
