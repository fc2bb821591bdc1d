import datetime
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from plugin_server.errors import RequestError
from plugin_server.scans.inputs.discovery import Finder
from plugin_server.scans.inputs.queries import read_queries
from plugin_server.scans.inputs.slide_lists import read_slide_list

WANTED = [("a.svs", 0.25, {"Group": "Müller"}), ("x/b 1.svs", None, {"Group": "B, late"})]


@pytest.fixture
def save(tmp_path):
    def write(content, encoding="utf-8", name="list.csv"):
        path = tmp_path / name
        if name.endswith(".xlsx"):
            book = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content.replace("HERE", tmp_path.as_posix()).encode(encoding))
        return path

    return write


def slides(path, notes=None):
    entries = read_slide_list(path, Finder(), [] if notes is None else notes)
    return [(entry.name, entry.mpp, entry.columns) for entry in entries]


def queries(path):
    return [(query.kind, query.text) for _, query in read_queries(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'slide,mpp,Group\na.svs,0.25,Müller\nx/b 1.svs,,"B, late"\n',
        "Slide;MPP;Group\r\na.svs;0,25;Müller\r\nx\\b 1.svs;NA;B, late\r\n",
        "```csv\nslide;mpp;Group\na.svs;0.25;Müller\nx/b 1.svs;;B, late\nTotal;0.25;\n```\n",
        "sep=;\nFILE NAME;Pixel size (µm);Group\na.svs;0,25 µm;Müller\n./x/b 1.svs;;B, late",
        "Slides\n\nGroup\tµm/px\tpath\t\t\nMüller\t.25\tHERE/a.svs\n\t\t\nB, late\t\tx/b 1.svs\n",
        "Cohort, 2024,\n,,\nimage, mpp, Group\nfile://HERE/a.svs, 2.5E-1, Müller\n"
        'file:HERE/x/b%201.svs, , "B, late"\n',
        "Studie;;\nSchnitt;mpp;Group\na.svs;0,25;Müller\n#c.svs;1;\nSchnitt;mpp;Group\n"
        "x/b 1.svs;;B, late\na.svs;0,25;Müller\n",
    ],
)
def test_slide_tables_as_people_save_them(save, text, encoding):
    assert slides(save(text, encoding)) == WANTED


def test_a_workbook(save):
    rows = [["Cohort"], [], ["SLIDE", "mpp", "Group"], ["a.svs", 0.25, "Müller"], [None]]
    rows += [["x/b 1.svs", None, "B, late"]]
    assert slides(save({"About": [["Read me"]], "Cases": rows}, name="l.xlsx")) == WANTED


def test_a_workbooks_numbers_and_dates_pass_as_they_look(save):
    rows = [["slide", "id", "seen"], ["a.svs", 12.0, datetime.datetime(2024, 2, 1)]]
    assert slides(save({"A": rows}, name="l.xlsx"))[0][2] == {"id": "12", "seen": "2024-02-01"}
    with pytest.raises(RequestError, match="A, B"):
        slides(save({"A": rows, "B": rows}, name="l.xlsx"))


def test_plain_lines(save):
    notes = []
    path = save('My cohort\n# a remark\n\n a.svs \n"case 1, block 2.svs"\nlost\n', name="l.txt")
    assert [name for name, *_ in slides(path, notes)] == ["a.svs", "case 1, block 2.svs", "lost"]
    assert notes == ["Row 1 of the list was taken for a title: My cohort"]


def test_a_slide_column_of_identifiers_passes_through(save):
    path = save("slide,location\n#007,a.svs\n")
    assert slides(path) == [("a.svs", None, {"slide": "#007"})]


def test_a_relative_path_starts_at_the_list_or_else_at_the_working_folder(
    save, tmp_path, monkeypatch
):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in ("a.svs", "work/a.svs", "work/b.svs"):
        (tmp_path / name).touch()
    assert [name for name, *_ in slides(save("a.svs\nb.svs"))] == ["a.svs", "work/b.svs"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,mpp\na.svs,0.5\n\nb.svs,0,25\n", "row 4: '25' is in a column without a header"),
        ("slide,mpp,group\na.svs,0,25\n", "row 2: '0' is not a pixel size"),
        ("slide,mpp\na.svs,40x\n", "row 2: '40x' is not a pixel size"),
        ("slide,mpp\na.svs,40\n", "row 2: '40' is not a pixel size"),
        ("slide,mpp\na.svs,0.25 mm\n", "row 2: '0.25 mm' is not a pixel size"),
        ("slide,pixel size (mm)\na.svs,0.25\n", "row 1: .* is not in µm"),
        ("slide,mpp_x,mpp_y\na.svs,0.25,0.5\n", "row 2: it gives two pixel sizes"),
        ("slide,mpp\na.svs,0.5\n./a.svs,0.25\n", "row 3: a.svs is in row 2 too"),
        ("slide,mpp\na.svs,0.5\n,0.5\n", "row 3: it names no slide"),
        ("slide,image\na.svs,b.svs\n", "row 2: slide and image could each be"),
        ("a.svs,0.25\nb.svs,0.5\n", "row 1: it has several cells, but the list has no header"),
        ("P1,a.svs\nP2,b.svs\n", "row 1: it has several cells, but the list has no header"),
        ('slide,note\na.svs,"big\nb.svs,small\n', "row 2: a quotation mark is never closed"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_row(save, tmp_path, text, message):
    (tmp_path / "a.svs").touch()
    (tmp_path / "b.svs").touch()
    with pytest.raises(RequestError, match=message):
        slides(save(text))


@pytest.mark.parametrize(
    "text",
    [
        "dense, dark nuclei\n\nHow many cells\n",
        '"dense, dark nuclei"\n# a remark\nask: How many cells\n',
        "Query\ndense, dark nuclei\nHow many cells\n",
        "Our queries;\n;\nTYPE;Text\nFind;dense, dark nuclei\nquestion;How many cells\n",
        'find,"dense, dark nuclei"\nask,How many cells\n',
        "Find\tAsk\ndense, dark nuclei\tHow many cells\n",
        "expression;question\ndense, dark nuclei;\n;How many cells\n",
    ],
)
def test_query_lists_as_people_save_them(save, text):
    assert queries(save(text, "utf-8-sig")) == [
        ("find", "dense, dark nuclei"),
        ("ask", "How many cells"),
    ]


def test_the_other_columns_of_a_query_list_pass_through(save):
    ((_, query),) = read_queries(save("type,query\nimmune,lymphocytes\n"))
    assert (query.kind, query.columns) == ("find", {"type": "immune"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind,query\nfind,stroma\nseek,fat\n", "row 3: 'seek' is not a kind"),
        ("kind,query\nfind,dense, dark nuclei\n", "row 2: 'dark nuclei' is in a column without"),
        ("query,text\na,b\n", "row 1: query and text could each"),
        ("query\n\n", "holds no queries"),
    ],
)
def test_an_ambiguous_query_list_is_refused(save, text, message):
    with pytest.raises(RequestError, match=message):
        queries(save(text))


@pytest.mark.parametrize("name", ["l.xlsx", "l.xls"])
def test_a_workbook_that_cannot_be_read(tmp_path, name):
    (tmp_path / name).write_text("slide\na.svs\n")
    with pytest.raises(RequestError, match=r"Save it .*as \.xlsx or \.csv"):
        slides(tmp_path / name)


PIECES = ["slide", "mpp", "query", "find", "a.svs", "0,5", "#", "file:", "%00", "~", "x" * 300]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*PIECES, *'\n\n\n,;\t"\\ ?'])).map("".join))
def test_any_text_gives_entries_or_our_own_error(save, text):
    path = save(text)
    with suppress(RequestError):
        assert all(name for name, *_ in slides(path))
    with suppress(RequestError):
        assert all(kind in ("find", "ask") for kind, _ in queries(path))


@pytest.mark.parametrize(
    "name", ["MPP_fraction", "MPP7 expression", "MPP (%)", "mpp cells", "MPP1"]
)
def test_a_column_that_only_starts_like_the_pixel_size_passes_through(save, name):
    notes = []
    assert slides(save(f"slide,{name}\na.svs,0.3\n"), notes) == [("a.svs", None, {name: "0.3"})]
    assert "not taken for the pixel size" in notes[0]


@pytest.mark.parametrize("name", ["mpp_x", "MPP (µm/px)", "mpp level 0", "Pixel size in microns"])
def test_a_pixel_size_may_name_its_axis_unit_or_level(save, name):
    assert slides(save(f"slide,{name}\na.svs,0.3\n")) == [("a.svs", 0.3, {})]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("header", ["id\tfilename\tsize", "File ID\tFile Name\tsize"])
@pytest.mark.parametrize("below", ["", "download/"])
def test_a_gdc_manifest_beside_its_folders(save, tmp_path, header, below):
    first, second, lost = (f"0000000{n}-0000-0000-0000-000000000000" for n in "123")
    touch(tmp_path, f"{below}{first}/DX1.svs", f"{below}{second}/DX1.svs")
    path = save(f"{header}\n" + "".join(f"{id}\tDX1.svs\t1\n" for id in (second, first, lost)))
    wanted = [f"{below}{second}/DX1.svs", f"{below}{first}/DX1.svs", "DX1.svs"]
    assert [name for name, *_ in slides(path)] == wanted


@pytest.mark.parametrize(
    "text",
    [
        "a\nTCGA-1\nc.1\nlost\n",
        "slide_id\na\nTCGA-1\nc.1\nlost\n",
        "case_id,slide_id,label\na,a,0\na,TCGA-1,1\na,c.1,0\nP2,lost,1\n",
        "slide\na.svs\ntcga-1\nx/c.1\nlost\n",
    ],
)
def test_slides_named_without_their_endings(save, tmp_path, text):
    files = ["a.svs", "x/TCGA-1.0f3a.svs", "x/c.1.ome.tif"]
    touch(tmp_path, *files, "a.2.svs")
    assert [name for name, *_ in slides(save(text))] == [*files, "lost"]


def test_a_name_that_fits_two_slides_is_refused(save, tmp_path):
    touch(tmp_path, "x/a.svs", "y/a.ndpi")
    with pytest.raises(RequestError, match=r"row 2: a could be x/a\.svs or y/a\.ndpi"):
        slides(save("slide\na\n"))


@pytest.mark.parametrize(
    "text",
    ["stroma;\nAny fat?;\n", "query,group\nstroma;,a\nAny fat? ;,b\n", '"stroma;"\nask: Any fat?;'],
)
def test_a_query_may_end_in_a_semicolon(save, text):
    assert queries(save(text)) == [("find", "stroma"), ("ask", "Any fat?")]
