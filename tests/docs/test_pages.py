"""The manual's links and commands refer to pages, headings and options that exist."""

import pytest
from typer.main import get_command

from shotcaller.cli.main import app
from tests.docs.markdown import PAGES, list_anchors, list_commands, list_link_targets

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_broken_links(page):
    broken_targets = []
    for target in list_link_targets(page.read_text()):
        relative_path, _, anchor = target.partition("#")
        path = page.parent / (relative_path or page.name)
        if "://" not in target and (not path.exists() or (anchor and anchor not in list_anchors(path.read_text()))):
            broken_targets.append(target)
    return broken_targets


@parametrize_pages
def test_links_resolve(page):
    assert list_broken_links(page) == []


def test_link_check_reports_missing_targets(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `a_b` key\n```sh\n# comment\n```\n[1](#the-a_b-key) [2](page.md#comment) [3](absent.md)\n")
    assert list_broken_links(page) == ["page.md#comment", "absent.md"]


@parametrize_pages
def test_commands_use_declared_options(page):
    commands = get_command(app).commands
    for program, *arguments in list_commands(page.read_text()):
        if program == "shotcaller":
            declared_options = {name for parameter in commands[arguments[0]].params for name in parameter.opts}
            assert {argument for argument in arguments if argument.startswith("--")} <= declared_options
