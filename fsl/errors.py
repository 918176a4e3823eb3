"""The exception type for user errors, and helpers that format its messages."""

import difflib
from collections.abc import Iterable


class ShotcallerError(Exception):
    """An error that the user can correct. Its message names the cause and the fix."""


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `value` in `choices`, or lists them if none matches."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(value.casefold(), choices_by_casefold, n=1)
    if matches:
        return f"Did you mean '{choices_by_casefold[matches[0]]}'?"
    return f"Choose from: {format_truncated_list(choices_by_casefold.values(), limit=20)}."


def format_truncated_list(items: Iterable[object], *, limit: int = 5) -> str:
    """Join the first `limit` items with commas, and append the count of the remaining ones."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + suffix
