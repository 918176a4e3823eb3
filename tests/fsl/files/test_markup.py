import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from fsl.files.markup import format_latex_table, format_markdown_table


def parse_markdown_cells(markdown):
    """Return the text of each table cell, and fail if any has markup."""
    tokens = MarkdownIt().enable("table").parse(markdown)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in cells for child in children} == {"text"}
    return ["".join(child.content for child in children) for children in cells]


@pytest.mark.parametrize("label", ["<b>x</b>", "a_b & c|d", "\\x~50%", "*a* [b](c)", "007", "1e3", "nan", "True"])
def test_markdown_table_preserves_label_text(label):
    assert parse_markdown_cells(format_markdown_table(pd.DataFrame({label: [label]}))) == [label, label]


def test_markdown_table_formats_floats_with_three_decimals():
    table = pd.DataFrame({"n": [1, 2], "f": [0.5, np.nan]})
    assert parse_markdown_cells(format_markdown_table(table)) == ["n", "f", "1", "0.500", "2", ""]


def test_empty_markdown_table_has_header():
    assert parse_markdown_cells(format_markdown_table(pd.DataFrame(columns=["a", "b"]))) == ["a", "b"]


def test_latex_table_escapes_special_characters():
    table = pd.DataFrame({"a_label": ["<b>x</b>", "a_b & c|d", "[\\x~50%"], "f": [0.5, np.nan, 1]})
    assert format_latex_table(table).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"a\_label & f \\",
        r"\hline",
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{} & 0.500 \\",
        r"a\_b \& c\textbar{}d &  \\",
        r"{[}\textbackslash{}x\textasciitilde{}50\% & 1.000 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_empty_latex_table_has_header():
    assert r"a & b \\" in format_latex_table(pd.DataFrame(columns=["a", "b"])).splitlines()


def test_latex_table_ignores_pandas_element_limit():
    with pd.option_context("styler.render.max_elements", 4):
        assert format_latex_table(pd.DataFrame({"n": range(50)})).count(r"\\") == 51
