"""Each slide gets its own drawing, or none, and a bad drawing costs no finished result."""

import openpyxl
import pandas as pd
import pytest
import shapely
import tifffile

from benchmarks.scan_cohort import crops
from plugin_server.errors import RequestError

PX_MM2 = 0.25e-6
XML = (
    '<Annotations><Annotation><Regions><Region Type="1"><Vertices><Vertex X="0" Y="0"/>'
    '<Vertex X="100" Y="100"/></Vertices></Region></Regions></Annotation></Annotations>'
)


def draw(path, width=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    is_xml = path.suffix == ".xml"
    path.write_text(XML if is_xml else shapely.to_geojson(shapely.box(0, 0, width, 100)))


def areas_px(run):
    table = pd.read_csv(run / "measurements.csv").set_index("slide")
    return (table["region_mm2"] / PX_MM2).round().fillna(0).to_dict()


@pytest.mark.parametrize(
    ("header", "cell", "file"),
    [
        ("annotations", "r.geojson", "r.geojson"),
        ("roi_geojson", "r.json", "r.json"),
        ("TumourAnnotationPath", "x\\r.xml", "x/r.xml"),
        ("roi", "x/r.1", "x/r.1.geojson"),
        ("Region", "r", "x/y/r.xml"),
    ],
)
def test_a_column_of_region_files_is_used(header, cell, file, client, cohort, run):
    slides = cohort(2)
    draw(slides / file)
    (slides / "list.csv").write_text(f"slide,{header}\ns0.tiff,{cell}\ns1.tiff,NA\n")

    client.scan(slides / "list.csv", run, measure=True)

    assert areas_px(run) == {"s0.tiff": 10_000, "s1.tiff": 0}


@pytest.mark.parametrize("cell", ["s0", "drawn/s0_tumour"])
def test_a_slide_whose_region_file_is_lost_is_not_measured_whole(cell, client, cohort, run):
    slides = cohort(1)
    (slides / "list.csv").write_text(f"slide,annotations\ns0.tiff,{cell}\n")

    client.scan(slides / "list.csv", run, measure=True)

    assert list(pd.read_csv(run / "summary.csv").status) == ["failed"]


@pytest.mark.parametrize("headers", ["roi,annotations", "arm,tumour"])
def test_a_doubtful_column_must_be_chosen(headers, client, cohort, run):
    slides, last = cohort(1), headers.split(",")[1]
    draw(slides / "r.geojson")
    (slides / "list.csv").write_text(f"slide,{headers}\ns0.tiff,A,r.geojson\n")

    with pytest.raises(RequestError, match=last):
        client.scan(slides / "list.csv", run, measure=True)
    client.scan(slides / "list.csv", run, measure=True, roi=last)

    assert areas_px(run) == {"s0.tiff": 10_000}


def test_other_columns_and_a_runs_own_summary_name_no_regions(client, cohort, run, tmp_path):
    slides = cohort(1)
    (slides / "s0.xml").write_text("<clinical/>")
    (slides / "list.csv").write_text("slide,region,thyroid\ns0.tiff,left breast,s0.xml\n")

    client.scan(slides / "list.csv", run, measure=True)
    pd.read_csv(run / "summary.csv")[["path", "geojson"]].to_csv(run / "again.csv", index=False)
    client.scan(run / "again.csv", tmp_path / "again", measure=True)

    assert [*areas_px(run).values(), *areas_px(tmp_path / "again").values()] == [320**2] * 2


def test_a_drawing_of_one_site_is_not_taken_for_another(client, cohort, run, tmp_path):
    slides, regions = cohort("site2/001.tif", "site2/002.tif", "site3/002.tif"), tmp_path / "ro"
    for name, width in (("site1/001", 100), ("site2/002", 200), ("site3/002.tif", 300)):
        draw(regions / f"{name}.geojson", width)

    client.scan(slides, run, measure=True, roi=regions)
    client.scan(slides / "site2", tmp_path / "one", measure=True, roi=regions)

    assert areas_px(run) == {"site2/001.tif": 0, "site2/002.tif": 20_000, "site3/002.tif": 30_000}
    assert areas_px(tmp_path / "one") == {"001.tif": 0, "002.tif": 20_000}


@pytest.mark.parametrize(
    "content", ['{"type": "Poly', "", "[]", shapely.to_geojson(shapely.box(900, 900, 999, 999))]
)
def test_a_bad_region_file_costs_no_finished_result(content, client, cohort, run, contents):
    slides = cohort(1)
    draw(slides / "s0.geojson")
    client.scan(slides, run, measure=True, roi=slides)
    finished = contents(run)

    (slides / "s0.geojson").write_text(content)
    summary = client.scan(slides, run, measure=True, roi=slides)

    assert (summary.failed, contents(run)) == (1, finished)
    draw(slides / "s0.geojson")
    assert client.scan(slides, run, measure=True, roi=slides).reused == 1


def test_a_pixel_size_that_fails_costs_no_finished_result(client, cohort, run):
    listing = cohort(1) / "list.csv"
    summaries = []
    for mpp in ("", 5, ""):
        listing.write_text(f"slide,mpp\ns0.tiff,{mpp}\n")
        summaries.append(client.scan(listing, run, measure=True))

    assert [(each.failed, each.reused) for each in summaries] == [(0, 0), (1, 0), (0, 1)]


def test_each_scene_gets_a_row_and_only_its_own_drawing(client, tmp_path, run):
    slide, scale = tmp_path / "a.ome.tif", {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(slide, ome=True) as tiff:
        for side, about in ((128, {"Name": "label"}), (256, scale), (320, scale)):
            tiff.write(next(crops(side)), photometric="rgb", tile=(256, 256), metadata=about)
    draw(tmp_path / "ro/a.geojson")
    draw(tmp_path / "ro/a (series 2).geojson", 200)

    client.scan(slide, run, measure=True)
    client.scan(slide, tmp_path / "drawn", measure=True, roi=tmp_path / "ro")

    assert areas_px(run) == {"a.ome.tif (series 1)": 256**2, "a.ome.tif (series 2)": 320**2}
    assert list(areas_px(tmp_path / "drawn").values()) == [0, 20_000]
    assert client.scan(slide, run, measure=True).reused == 2


@pytest.mark.parametrize(
    "text",
    [
        "#start_time:\t2026-01-05\n#pipeline: Basic.a Dark.b\n#command_line_args:\thistoqc *.tiff\n"
        "#dataset:filename\tcomments\tarm\twarnings\ns0.tiff\t \tA\t\n",
        '"slide" "note" "arm" "age"\n"1" "s0.tiff" "a \\"b\\", c" "A" NA\n',
        '"arm"\t"slide"\n"P1"\t"A"\t"s0.tiff"\n',
        '"slide","arm"\n"1","s0.tiff","A"\n',
        '"slide" "arm"\n"s0.tiff" "A"\n',
        "arm slide\n1 A s0.tiff\n",
        "slide\tarm\n1\ts0.tiff\tA\n",
    ],
)
def test_the_lists_of_histoqc_and_r_are_read(text, client, cohort, run, rows):
    listing = cohort(1) / "list.txt"
    listing.write_text(text)

    client.scan(listing, run, measure=True)

    assert [(r["slide"], r["arm"], r["status"]) for r in rows(run)] == [("s0.tiff", "A", "done")]


def test_a_far_formatted_cell_does_not_swell_a_workbook(client, cohort, run):
    book, listing = openpyxl.Workbook(), cohort(1) / "list.xlsx"
    for row in (["slide", "arm"], ["s0.tiff", "A"]):
        book.active.append(row)
    book.active["XFD200000"].number_format = "0.00"
    book.save(listing)

    assert client.scan(listing, run, measure=True).done == 1
