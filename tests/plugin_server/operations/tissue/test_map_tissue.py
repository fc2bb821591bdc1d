import json
from itertools import combinations

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape

import plugin_server
from pathrag.nuclei.detector import NucleiDetector
from plugin_server import errors
from plugin_server.operations.tissue import annotations
from plugin_server.operations.tissue.provisional import SampleLayer
from plugin_server.study import mapping
from tests.plugin_server.evaluate.drawn import CLASSES as DEFAULT_CLASSES

CLASSES = {*DEFAULT_CLASSES, "Unknown"}


def codes(summary):
    return {note.code for note in summary.coded_notes}


def outlines(features):
    """The union of the features of each class."""
    by_class = {}
    for feature in features:
        name = feature["properties"]["classification"]["name"]
        by_class.setdefault(name, []).append(shape(feature["geometry"]))
    return {name: shapely.union_all(parts) for name, parts in by_class.items()}


@pytest.fixture(scope="module")
def skin(client, demo_slide):
    return client.tissue(demo_slide)


def test_skin_has_epidermis_and_dermis_and_no_glass(skin):
    drawn = outlines(skin.features)

    assert drawn.keys() <= CLASSES == skin.summary.areas_mm2.keys()
    assert drawn["Epithelium"].contains(shapely.Point(1170, 900))
    assert drawn["Stroma"].contains(shapely.Point(1500, 2200))
    assert not any(outline.contains(shapely.Point(300, 2000)) for outline in drawn.values())
    assert codes(skin.summary) <= {"unknown"}


def test_outlines_are_valid_do_not_overlap_and_have_the_summarys_areas(skin):
    polygons = [shape(feature["geometry"]) for feature in skin.features]

    assert all(polygon.is_valid for polygon in polygons)
    assert sum(a.intersection(b).area for a, b in combinations(polygons, 2)) < 100
    for name, outline in outlines(skin.features).items():
        mm2 = outline.area * 0.499**2 / 1e6
        assert mm2 == pytest.approx(skin.summary.areas_mm2[name], rel=0.02, abs=2e-4)


def test_areas_do_not_depend_on_where_the_tiles_fall(client, tissue, write_slide):
    def areas(offset):
        pixels = np.full((1600, 1600, 3), 243, np.uint8)
        pixels[offset : offset + 512, offset : offset + 512] = tissue
        return client.tissue(write_slide(pixels)).summary.areas_mm2

    in_one_tile, across_four = areas(256), areas(768)

    assert across_four == pytest.approx(in_one_tile, rel=0.02, abs=1e-4)


def test_a_map_made_in_narrow_pieces_is_the_same(client, demo_slide, skin, monkeypatch):
    monkeypatch.setattr(mapping, "_PIECE_CELLS", 37)

    assert client.tissue(demo_slide).summary.areas_mm2 == skin.summary.areas_mm2


def test_a_region_is_the_same_part_of_the_whole(client, demo_slide, skin):
    region = 700, 600, 900, 1300
    frame = shapely.box(700, 600, 1600, 1900)

    part = outlines(client.tissue(demo_slide, region=region).features)

    assert frame.buffer(0.01).covers(shapely.union_all(list(part.values())))
    for name in ("Epithelium", "Stroma"):
        whole = outlines(skin.features)[name].intersection(frame)
        assert part[name].area == pytest.approx(whole.area, rel=0.02)


def test_small_parts_are_gathered_and_large_ones_cut(client, demo_slide, skin, monkeypatch):
    monkeypatch.setattr(annotations, "_OWN_OBJECTS", 1)
    monkeypatch.setattr(annotations, "_MOST_VERTICES", 100)

    features = client.tissue(demo_slide).features

    assert max(shapely.get_num_coordinates(shape(f["geometry"])) for f in features) <= 100
    for name, outline in outlines(skin.features).items():
        assert outlines(features)[name].area == pytest.approx(outline.area, rel=1e-3)


def test_only_the_colon_model_says_tumor(client, demo_slide, skin):
    colon = client.tissue(demo_slide, tissue_model="colon").summary

    assert colon.areas_mm2.keys() == CLASSES - {"Epithelium"} | {"Tumor", "Benign"}
    assert "model" in codes(colon)
    assert "Tumor" not in json.dumps(skin.geojson())


def test_both_ports_give_what_python_gives(remote, post, http_server, demo_slide, skin):
    _, replies = post(http_server, "MapTissue", {"slide": str(demo_slide)})

    assert remote.tissue(demo_slide).geojson() == skin.geojson()
    texts = [text for reply in replies for text in reply.get("features", {}).get("geojson", [])]
    assert list(map(json.loads, texts)) == skin.features


def test_the_command_writes_geojson_and_a_tinted_picture(run_cli, demo_slide, tmp_path, skin):
    done = run_cli("tissue", demo_slide, "-o", "map.geojson", "--preview", "map.png")

    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "map.geojson").read_text("utf-8")) == skin.geojson()
    red, _, blue = Image.open(tmp_path / "map.png").getpixel((631, 485))
    assert red > blue + 60  # the orange of epithelium, where the stain is purple


def test_glass_has_no_outline(client, blank_slide):
    blank = client.tissue(blank_slide)

    assert (blank.features, blank.summary.tissue_mm2) == ([], 0)
    assert codes(blank.summary) == {"no_tissue"}


def test_an_unknown_model_is_refused_with_the_known_ones(client, demo_slide):
    with pytest.raises(errors.SlideQueryError, match="colon"):
        client.tissue(demo_slide, tissue_model="liver")


def test_a_coarse_map_comes_first_and_a_stored_one_equals_a_fresh_one(
    client, tissue, write_slide, monkeypatch
):
    monkeypatch.setattr("plugin_server.operations.tissue.provisional._FEWEST_TILES", 2)
    pixels = np.full((2100, 600, 3), 243, np.uint8)
    pixels[100:612, :512] = pixels[1300:1812, :512] = tissue
    slide, events = write_slide(pixels), []

    fresh = client.tissue(slide, provisional=True, on_event=events.append)

    coarse, *finer = (e.features for e in events if isinstance(e, plugin_server.Provisional))
    assert "first look" in coarse[0]["properties"]["metadata"]["ANNOTATION_DESCRIPTION"]
    drawn = sum(outline.area for outline in outlines(coarse).values()) * 0.25e-6
    assert drawn == pytest.approx(fresh.summary.tissue_mm2, rel=0.25)
    assert finer[0][0]["properties"]["metadata"]["slidequery.covers"] == "0.00,0.00,600.00,1024.00"
    monkeypatch.setattr("plugin_server.study.study._WORTH_KEEPING_TILES", 1)
    for state in ("written", "read"):
        assert client.tissue(slide).geojson() == fresh.geojson(), state


def test_the_coarse_map_sees_through_tinted_glass(client, tissue, write_slide, monkeypatch):
    monkeypatch.setattr("plugin_server.operations.tissue.provisional._FEWEST_TILES", 1)
    pixels, shown = np.full((1024, 1024, 3), 243, np.uint8), []
    pixels[:512, :512] = tissue
    read = SampleLayer.input_of
    monkeypatch.setattr(SampleLayer, "input_of", lambda *it: shown.append(read(*it)) or shown[-1])

    for tint in 1, [0.89, 0.84, 0.93]:
        client.tissue(write_slide((pixels * tint).astype(np.uint8)), provisional=True)

    clear, tinted = (sample.mean(axis=(0, 1)) for sample in shown)
    assert tinted == pytest.approx(clear, rel=0.06)


def test_leaving_out_the_glass_around_tissue_changes_no_area(
    client, tissue, write_slide, monkeypatch
):
    pixels = np.full((1024, 1024, 3), 243, np.uint8)
    pixels[430:690, 500:760] = tissue[200:460, 200:460]
    cropped = client.tissue(write_slide(pixels)).summary.areas_mm2
    monkeypatch.setattr("plugin_server.index.tissue._MARGIN_CELLS", 64)

    whole = client.tissue(write_slide(pixels, compression="lzw")).summary.areas_mm2

    assert cropped == pytest.approx(whole, rel=0.01, abs=1e-4)


def test_a_preview_draws_a_users_bare_feature(client, blank_slide):
    square = {"type": "Feature", "geometry": shapely.box(100, 100, 500, 500).__geo_interface__}

    picture = client.preview(blank_slide, [square], side=1100)

    assert picture.getpixel((300, 500)) == (140, 190, 0)


def test_debris_in_necrosis_is_not_counted_and_the_result_says_so(client, shared):
    field = next((shared / "data/osteosarcoma/images").glob("Case-3-A17-18676-13247.*"))

    with Image.open(field) as image:
        detected = NucleiDetector().detect(np.asarray(image.convert("RGB")), 0.9)

    now = client.nuclei(field, mpp=0.9).summary
    found = client.find(field, "lymphocytes", mpp=0.9).summary

    assert sum(now.counts.values()) < len(detected) / 4
    assert all("debris" in codes(each) for each in (now, found))
