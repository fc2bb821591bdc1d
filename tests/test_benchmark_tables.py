"""The manual's tables are written by the benchmarks."""

import argparse

import pytest

from benchmarks.tables import as_usual, publish
from benchmarks.tissue_atlas import HEADER, row_of

PAGE = """Before.
<!-- table: dice -->
| Old |
<!-- end -->
Between.
<!-- table: dice-colon -->
| Other |
<!-- end -->
"""
TABLE = "| Set | Dice |\n| --- | --- |\n| lung | 0.85 |"


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    pages = tmp_path / "README.md", tmp_path / "docs/accuracy.md"
    for page in pages:
        page.write_text(PAGE, "utf-8")
    return pages


@pytest.mark.parametrize("runs", [1, 2])
def test_a_table_replaces_only_its_own_place_on_every_page_that_has_one(tmp_path, pages, runs):
    for _ in range(runs):
        publish("dice", ("Set", "Dice"), [("lung", 0.85)], root=tmp_path)
    assert [page.read_text("utf-8") for page in pages] == [PAGE.replace("| Old |", TABLE)] * 2


def test_an_empty_place_is_filled_with_the_text_as_it_is(tmp_path, pages):
    pages[1].write_text("<!-- table: area -->\n<!-- end -->\n", "utf-8")
    publish("area", ["µm²"], [[r"\1"]], root=tmp_path)
    written = "<!-- table: area -->\n| µm² |\n| --- |\n| \\1 |\n<!-- end -->\n"
    assert pages[1].read_text("utf-8") == written


def test_a_table_that_is_not_to_be_written_is_printed(tmp_path, pages, capsys):
    publish("dice", ("Set", "Dice"), [("lung", 0.85)], write=False, root=tmp_path)
    assert TABLE in capsys.readouterr().out
    assert [page.read_text("utf-8") for page in pages] == [PAGE] * 2


def test_a_table_without_a_place_is_printed_before_the_error(tmp_path, pages, capsys):
    with pytest.raises(SystemExit, match="table: lost"):
        publish("lost", ("Set", "Dice"), [("lung", 0.85)], root=tmp_path)
    assert TABLE in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "usual"),
    [
        ("", True),
        ("--split test --keep here", True),
        ("--split train", False),
        ("--set lung", False),
    ],
)
def test_only_options_that_can_change_a_figure_make_a_run_unusual(options, usual):
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=["lung", "colon"])
    parser.add_argument("--keep")
    arguments = parser.parse_args(["shared", *options.split()])
    assert as_usual(parser, arguments, "data", "keep") is usual


def test_the_atlas_row_counts_the_slides_that_are_over_a_fifth_wrong():
    shares = {"right": 0.7, "unknown": 0.125, "wrong": 0.175}
    scores = {"marks": 40, **shares, "wrong_by_case": {"liver": 0.0, "skin": 0.2, "gut": 0.4}}
    assert dict(zip(HEADER, row_of(scores), strict=True)) == {
        "Points": 40,
        "Right": "70.0%",
        "`Unknown`": "12.5%",
        "Wrong": "17.5%",
        "Slides over 20% wrong": "1 of 3",
        "Wrong on the worst": "40%",
    }
