"""Writing a command's result to standard output. Users' text is never interpreted as markup or terminal codes."""

import sys
from typing import TYPE_CHECKING

from flows.console import create_console, escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

MISSING_VALUE = "-"


def print_lines(*lines: str) -> None:
    """Print each of `lines` with its control characters escaped."""
    print(escape_control_characters("\n".join(lines)), flush=True)


def print_table(table: pd.DataFrame) -> None:
    """Print `table` without its index. Cells wrap on a narrow terminal; in a pipe, each row is one unstyled line."""
    from rich.table import Column, Table
    from rich.text import Text

    def format_cell(value: object) -> Text:
        return Text(escape_control_characters(str(value)).replace("\n", "\\n"))

    columns = [Column(format_cell(name), overflow="fold") for name in table.columns]
    rich_table = Table(*columns, box=None, pad_edge=False)
    for row in table.astype(str).fillna(MISSING_VALUE).itertuples(index=False, name=None):
        rich_table.add_row(*map(format_cell, row))
    console = create_console(sys.stdout)
    with console.capture() as capture:
        console.print(rich_table)
    # Rich pads the last column with spaces.
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)
