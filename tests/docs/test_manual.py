"""The manual agrees with the code."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from docs import reference
from plugin_server.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(text):
    """The arguments of each `slidequery` line in the code blocks."""
    blocks = "".join(
        re.findall(r"(?ms)^ *```(?:sh|bash|console)?\n(.*?)^ *```$|^ *```.*?```$", text)
    )
    lines = re.findall(r"(?m)^ *(?:\$ )?(?:\w+=\S+ )*slidequery (.*)", blocks.replace("\\\n", " "))
    return [shlex.split(line, comments=True) for line in lines]


def parse(command, arguments):
    """Raises where the command would, but runs nothing."""
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert not command.make_context("slidequery", list(arguments)).args, "a text needs quotes"


@pytest.fixture(scope="module")
def root():
    return typer.main.get_command(app)


def test_the_reference_is_current():
    is_current = reference.PAGE.read_text("utf-8") == reference.page()

    assert is_current, "docs/reference.md is out of date. Run: python -m docs.reference"


def test_every_option_has_help():
    assert not re.findall(r"(?m)^.*: None$", reference.page())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(root, page):
    for arguments in commands_in(page.read_text("utf-8")):
        parse(root, arguments)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("$ slidequery find a.svs \\\n  fat --colour red", "No such option"),
        ("A=b slidequery export run -o x --to pdf  # a comment", "pdf"),
        ("slidequery find a.svs dense fat", "needs quotes"),
    ],
)
def test_a_wrong_command_is_caught(root, line, fault):
    (arguments,) = commands_in(f"```python\npass\n```\n\nText.\n\n```\n{line}\n```\n")

    with pytest.raises(Exception, match=fault):
        parse(root, arguments)


def test_the_version_is_the_same_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]

    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
