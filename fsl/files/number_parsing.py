"""Numbers and times as spreadsheets write them in different locales."""

import math
import re
import unicodedata
from collections.abc import Iterable

# A number whose only separator can be either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
NUMBER_PATTERNS = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[+-]?\d+)?"),
}
UNIT_SUFFIX = re.compile(r"\s*(s|secs?|seconds?|hz)$")
GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")


def infer_decimal_mark(texts: Iterable[str], default: str | None) -> str | None:
    """Return the decimal mark that the unambiguous numbers in `texts` use, "." or ",".

    Returns `default` if none has a decimal mark, and None if both marks occur.
    """
    marks = set()
    for text in texts:
        valid_marks = _find_valid_marks(_normalize_number(text))
        if len(valid_marks) == 1:
            marks.update(valid_marks)
    return None if len(marks) > 1 else next(iter(marks), default)


def parse_number(text: str, decimal_mark: str | None) -> float:
    """Return the finite number in `text`. `[H:]MM:SS.sss` is converted to seconds.

    `decimal_mark` decides a value such as 1,234. If it is None, a point is a decimal mark and a comma is an error.
    Raises ValueError with a message that completes a sentence about the value.
    """
    text = _normalize_number(text)
    if clock_time := CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = clock_time.groups("0")
        return 3_600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
    if ambiguous := AMBIGUOUS_NUMBER.fullmatch(text):
        if decimal_mark is None and ambiguous[1] == ",":
            raise ValueError(f"is ambiguous. Write {text.replace(',', '.')} or {text.replace(',', '')}")
        marks = [decimal_mark or "."]
    else:
        marks = _find_valid_marks(text)
    if not marks or not re.match(r"[+-]?[.,]?\d", text):
        raise ValueError("is not a number")
    value = float(text.replace(",", "") if marks[0] == "." else text.replace(".", "").replace(",", "."))
    if not math.isfinite(value):
        raise ValueError("is not finite")
    return value


def _normalize_number(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("\N{MINUS SIGN}", "-")
    return GROUPING_SPACE.sub("", UNIT_SUFFIX.sub("", text))


def _find_valid_marks(text: str) -> list[str]:
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
