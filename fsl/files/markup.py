"""Escaping user text for Markdown and LaTeX, and formatting tables in them."""

import base64
import re
from collections.abc import Callable

import pandas as pd

LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        # pandas escapes none of the rest. These three print as other glyphs in LaTeX's default font encoding.
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # A row that starts with either would be parsed as an option of the preceding line break.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)


def escape_markdown(text: str) -> str:
    """Escape every ASCII punctuation mark in `text`, as CommonMark allows, and replace line breaks with spaces."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.splitlines()))


def escape_latex(text: str) -> str:
    """Escape `text` for a cell of a LaTeX table."""
    return text.translate(LATEX_ESCAPES)


def format_data_url(content: bytes, media_type: str) -> str:
    """Return a base64 `data:` URL of `content`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def format_cells(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the header and the rows of `table` as strings.

    Floats have three decimals, missing values are empty, and strings are passed through `escape`.
    """

    def format_value(value: object) -> str:
        match value:
            case None:
                return ""
            case float():
                return f"{value:.3f}"
            case str():
                return escape(value)
            case _:
                return str(value)

    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return [list(map(format_value, row)) for row in (list(table.columns), *rows)]


def format_markdown_table(table: pd.DataFrame) -> str:
    """Return `table` as a Markdown pipe table, without its index."""
    # Number parsing would turn the label `007` into 7.
    return str(_convert_to_strings(table, escape_markdown).to_markdown(index=False, disable_numparse=True)) + "\n"


def format_latex_table(table: pd.DataFrame) -> str:
    """Return `table` as a LaTeX `tabular` that needs no package, without its index. Numbers are right-aligned."""
    column_format = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.dtypes)
    styler = _convert_to_strings(table, escape_latex).style.hide(axis="index")
    # `hrules=True` would require the booktabs package.
    styler.set_table_styles([{"selector": rule, "props": ":hline;"} for rule in ("toprule", "midrule", "bottomrule")])
    # By default, pandas truncates a large table.
    with pd.option_context("styler.render.max_elements", table.size + 1):
        return str(styler.to_latex(column_format=column_format))


def _convert_to_strings(table: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    header, *rows = format_cells(table, escape)
    return pd.DataFrame(rows, columns=header)
