import io

import pandas as pd
import pytest

from flows.console import ProgressDisplay
from shotcaller.cli.output import print_table

MARKUP_TEXT = "[red]owl[/red] :smile: [/unclosed]"
SHOW_CURSOR = "\x1b[?25h"
HIDE_CURSOR = "\x1b[?25l"


class TerminalBuffer(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return TerminalBuffer()


def test_piped_table_is_plain_text(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_table(pd.DataFrame({"label": ["owl", "barn owl"], "score": [0.5, None]}))
    assert capsys.readouterr().out == "label     score\nowl       0.5\nbarn owl  -\n"


def test_piped_table_ignores_terminal_width(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "20")
    long_text = " ".join(["word"] * 200)
    print_table(pd.DataFrame({"label": [long_text]}))
    assert capsys.readouterr().out.splitlines() == ["label", long_text]


def test_table_does_not_parse_markup(capsys):
    print_table(pd.DataFrame({MARKUP_TEXT: [MARKUP_TEXT]}))
    assert capsys.readouterr().out.splitlines() == [MARKUP_TEXT] * 2


def test_table_escapes_control_characters(capsys):
    print_table(pd.DataFrame({"label": ["a\x1b[2J\nb\tc"]}))
    assert capsys.readouterr().out.splitlines() == ["label", r"a\x1b[2J\nb\tc"]


def test_terminal_table_wraps_without_truncation(terminal, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal)
    print_table(pd.DataFrame({"label": ["x" * 250]}))
    assert [line.count("x") for line in terminal.getvalue().splitlines()] == [0, 100, 100, 50]


def test_piped_progress_prints_only_final_line(capsys):
    report_progress = ProgressDisplay()
    for finished_count in range(3):
        report_progress("embed", finished_count, 2, 5.0, "")
    assert capsys.readouterr().err.split() == ["embed", "2/2", "0:05"]


def test_progress_bar_shows_stage_name_literally(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal)
    report_progress = ProgressDisplay()
    report_progress(f"{MARKUP_TEXT}\x07", 1, 2, 5.0, "")
    report_progress.close()
    assert f"{MARKUP_TEXT}\\x07" in terminal.getvalue()


@pytest.mark.parametrize("is_finished", [True, False])
def test_progress_bar_restores_cursor(terminal, monkeypatch, is_finished):
    monkeypatch.setattr("sys.stderr", terminal)
    report_progress = ProgressDisplay()
    report_progress("embed", 1, 2, 5.0, "")
    if is_finished:
        report_progress("embed", 2, 2, 9.0, "")
    else:
        report_progress.close()
    assert 0 <= terminal.getvalue().rfind(HIDE_CURSOR) < terminal.getvalue().rfind(SHOW_CURSOR)
