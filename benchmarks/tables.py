"""Writes a benchmark's table into the manual, so that no measured figure is typed by hand.

A page keeps the place for it with the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def markdown(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def as_usual(parser, arguments, *harmless):
    """Whether each option has its default, but for those that cannot change a figure."""
    given = {name: value for name, value in vars(arguments).items() if name not in harmless}
    return all(value == parser.get_default(name) for name, value in given.items())


def publish(name, header, rows, *, write=True, root=ROOT):
    """Prints the table. Only a run with the shipped models and the usual options should `write`."""
    table = markdown(header, rows)
    print(f"\n{table}\n", flush=True)
    if not write:
        return
    place = re.compile(rf"(<!-- table: {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = {
        page: page.read_text("utf-8") for page in (root / "README.md", *root.glob("docs/*.md"))
    }
    pages = {page: text for page, text in pages.items() if place.search(text)}
    if not pages:
        raise SystemExit(f"No page has a place for this table. Add <!-- table: {name} --> to one.")
    for page, text in pages.items():
        page.write_text(place.sub(lambda found: f"{found[1]}{table}\n{found[2]}", text), "utf-8")
