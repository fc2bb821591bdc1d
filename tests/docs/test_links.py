"""Every link within the project leads somewhere."""

import re
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).parents[2]
FOLDERS = "benchmarks deploy docs pathrag pknet plugin_server protos qupath_scripts recipes tests"
SOURCE = ".py", ".pyi", ".proto", ".groovy", ".toml", ".js", ".html", ".service", ".cff", ".md", ""


def files(*endings):
    below = (path for folder in FOLDERS.split() for path in (ROOT / folder).rglob("*"))
    paths = *ROOT.glob("[!.]*"), *below
    return [path for path in paths if path.suffix in endings and path.is_file()]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_links_and_anchors_resolve():
    pages = files(".md")

    assert ROOT / "docs" / "reference.md" in pages
    assert [f"{page.relative_to(ROOT)}: {it}" for page in pages for it in broken_links(page)] == []


def test_a_lost_page_or_heading_is_caught(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## Each slide's `own`\n[a](a.md#each-slides-own) [b](b.md) [c](#c) [d](https://d.org)"
    )

    assert list(broken_links(page)) == ["b.md", "#c"]


def test_the_pages_that_the_source_names_exist():
    named = {
        (str(path.relative_to(ROOT)), page)
        for path in files(*SOURCE)
        for page in re.findall(r"(?<![\w/])docs/[\w-]+\.md", path.read_text("utf-8", "replace"))
    }

    assert named
    assert sorted(it for it in named if not (ROOT / it[1]).exists()) == []
