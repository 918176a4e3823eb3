"""Parsers for the manual's Markdown."""

import re
import shlex

from tests.helpers import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def list_code_blocks(text, *languages):
    return [code for language, code in CODE_BLOCK.findall(text) if language in languages]


def list_commands(text):
    """Return the arguments of each line in the `sh` blocks of `text`."""
    lines = [line for code in list_code_blocks(text, "sh") for line in code.replace("\\\n", " ").splitlines()]
    return [arguments for line in lines if (arguments := shlex.split(line, comments=True))]


def list_link_targets(text):
    return re.findall(r"\]\(([^)\s]+)\)", CODE_BLOCK.sub("", text))


def list_anchors(text):
    """Return the anchor that GitHub derives from each heading in `text`."""
    headings = re.findall(r"^#+ (.+)$", CODE_BLOCK.sub("", text), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
