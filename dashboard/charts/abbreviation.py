"""Abbreviation of axis and legend labels. Vega truncates the end of a label, so common prefixes become identical."""

import json
from collections import Counter
from collections.abc import Iterable

from fsl.config.method_registry import format_method_name

ELLIPSIS = "…"
HEAD_LENGTH = 6
# The number of characters kept on each side of the first character that distinguishes a label.
CONTEXT_LENGTH = 4


def abbreviate_labels(labels: Iterable[str], max_length: int) -> dict[str, str]:
    """Return a distinct abbreviation for each of the `labels` that has more than `max_length` characters.

    An abbreviation retains the first character at which the label differs from its most similar label. Those that
    still collide get a numeric suffix, beyond `max_length`.
    """
    sorted_labels = sorted(set(labels))
    abbreviations = {}
    for index, label in enumerate(sorted_labels):
        if len(label) > max_length:
            adjacent_labels = sorted_labels[max(index - 1, 0) : index] + sorted_labels[index + 1 : index + 2]
            prefix_length = max((_measure_common_prefix(label, other) for other in adjacent_labels), default=0)
            abbreviations[label] = _abbreviate_label(label, prefix_length, max_length)
    occurrence_counts = Counter(abbreviations.get(label, label) for label in sorted_labels)
    return {
        label: abbreviation if occurrence_counts[abbreviation] == 1 else f"{abbreviation} #{number}"
        for number, (label, abbreviation) in enumerate(abbreviations.items(), start=1)
    }


def build_label_expression(labels: Iterable[str], max_length: int, *, are_methods: bool = False) -> str:
    """Return a Vega `labelExpr` that applies `abbreviate_labels`. The chart's data and tooltips keep the full text.

    If `are_methods`, the qualifier that `format_method_name` appends to a label is its second line.
    """
    distinct_labels = list(dict.fromkeys(labels))
    texts: dict[str, str | list[str]] = {**abbreviate_labels(distinct_labels, max_length)}
    for label in distinct_labels if are_methods else ():
        if qualifier := format_method_name(label).removeprefix(label).strip():
            texts[label] = [str(texts.get(label, label)), qualifier]
    if not texts:
        return "datum.label"
    keys, values = json.dumps(list(texts)), json.dumps(list(texts.values()))
    return f"{values}[indexof({keys}, datum.value)] || datum.label"


def _measure_common_prefix(first: str, second: str) -> int:
    shorter_length = min(len(first), len(second))
    return next((index for index in range(shorter_length) if first[index] != second[index]), shorter_length)


def _abbreviate_label(label: str, prefix_length: int, max_length: int) -> str:
    if prefix_length + CONTEXT_LENGTH < max_length:
        return _truncate_text(label, max_length)
    tail_length = max_length - HEAD_LENGTH - len(ELLIPSIS)
    tail_start = min(prefix_length - CONTEXT_LENGTH, len(label) - tail_length)
    return label[:HEAD_LENGTH] + ELLIPSIS + _truncate_text(label[tail_start:], tail_length)


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - len(ELLIPSIS)] + ELLIPSIS
