"""The columns of `measure`, on drawn shapes."""

import numpy as np
import pytest
import shapely

from plugin_server.api.measure import is_count
from plugin_server.evaluate.figures import Figures
from plugin_server.operations.measure.columns import column_words, count_columns, map_columns
from plugin_server.query import nodes as q
from plugin_server.query.definitions import HPF_MM2, LYMPHOCYTES
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import BULK, INNER_STROMA, NECROSIS, NESTS, area_of, mm2
from tests.plugin_server.query.vocabularies import UNSTATED

HOTSPOT = q.Hotspot(LYMPHOCYTES, HPF_MM2)


def measuring(evaluator):
    known = evaluator.vocabulary
    columns = (
        {"tissue_mm2": q.Area(q.Tissue())} | count_columns(known) | map_columns(known, HOTSPOT)
    )

    def row(area=None):
        figures = Figures(evaluator, area)
        return {name: it and figures.of(it).value for name, it in columns.items()}

    return row


@pytest.fixture(scope="module")
def row():
    return measuring(drawn.drawn_evaluator())


def test_each_figure_is_within_two_percent(row):
    counts, density = drawn.drawn_nuclei().counts(), drawn.LYMPHOCYTES_PER_MM2
    expected = {
        "tissue_mm2": mm2(drawn.TISSUE),
        **{f"{name.lower()}_mm2": mm2(shape) for name, shape in drawn.SHAPES.items()},
        "immune_cells_mm2": 0,
        "fat_share": drawn.FAT.area / drawn.TISSUE.area,
        "epithelial_in_epithelium_per_mm2": 4000,
        "stromal_in_stroma_per_mm2": 1000,
        "epithelium_cellularity": counts["Epithelial"] / len(drawn.drawn_nuclei()),
        "epithelium_bulk_mm2": mm2(BULK),
        "epithelium_stroma_ratio": NESTS.area / INNER_STROMA.area,
        "epithelium_stroma_share": INNER_STROMA.area / (NESTS | INNER_STROMA).area,
        "epithelium_necrotic_share": NECROSIS.area / BULK.area,
        "epithelium_stromal_til_per_mm2": density,
        "epithelium_stromal_til_share": density * np.pi * 25 / 1e6,
        "intraepithelial_til_nuclei": density * mm2(NESTS),
        "epithelium_margin_mm2": mm2(BULK.buffer(500) - BULK.buffer(-500)),
        "hotspot_lymphocytes": density * HPF_MM2 + drawn.CLUSTER_COUNT,
    }
    for side, sign in (("inside", -1), ("outside", 1)):
        for near, far in ((0, 100), (100, 500)):
            band = mm2(BULK.buffer(sign * near) ^ BULK.buffer(sign * far))
            expected[f"epithelium_{side}_{near}_{far}um_mm2"] = band
            expected[f"epithelium_{side}_{near}_{far}um_lymphocytes"] = band * density
    found = row()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.02)
    field = Figures(drawn.drawn_evaluator()).field(HOTSPOT)
    assert drawn.CLUSTER.contains(shapely.Point(field.x_um, field.y_um))
    unstated = map_columns(UNSTATED, HOTSPOT)
    assert {quantity for name, quantity in unstated.items() if "tumor" in name} == {None}


@pytest.mark.parametrize("seed", range(3))
def test_the_rows_of_a_partition_add_up(row, seed):
    frame = shapely.box(0, 0, 4096, 4096)
    seeds = shapely.multipoints(np.random.default_rng(seed).uniform(0, 4096, (9, 2)))
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame))
    hole = drawn.disc(1500, 1500, 333)
    rows = [row(area_of(part)) for part in (*shapely.difference(cells, hole), hole) if part.area]
    for name, value in row().items():
        is_area = name.endswith("_mm2") and "_per_" not in name
        if (is_area or is_count(name)) and not name.startswith("hotspot"):
            assert sum(each[name] for each in rows) == pytest.approx(value, rel=1e-4), name


def test_a_figure_that_cannot_be_had_is_empty(row):
    glass, fat = row(area_of(shapely.box(0, 0, 90, 4000))), row(area_of(drawn.FAT.buffer(-100)))
    assert (glass["tissue_mm2"], glass["nuclei"], fat["epithelium_share"]) == (0, 0, 0)
    empty = "epithelium_stroma_ratio", "epithelium_stromal_til_share", "epithelium_necrotic_share"
    assert all(fat[name] is None for name in (*empty, "lymphocyte_in_stroma_per_mm2"))
    assert all(glass[name] is None for name in (*empty, "fat_share", "epithelium_cellularity"))
    assert glass["hotspot_lymphocytes"] is glass["nuclei_per_mm2"] is None


def test_a_model_with_a_tumour_class_counts_only_that():
    half = shapely.box(0, 0, 4096, 2000)
    shapes = {"Stroma": drawn.TISSUE, "Tumor": NESTS & half, "Benign": NESTS - half}
    mapped = drawn.drawn_map(shapes, ("Tumor", "Benign", "Stroma"))
    found = measuring(drawn.evaluator_of(mapped, drawn.drawn_nuclei()))()
    cells = 4000 * mm2(shapes["Tumor"])
    assert found["tumor_cellularity"] == pytest.approx(cells / len(drawn.drawn_nuclei()), rel=0.02)
    assert found["tumor_necrotic_share"] is None
    assert not any(name.startswith("epithelium") for name in found)


def test_a_model_without_epithelium_has_no_columns_of_tumour():
    mapped = drawn.drawn_map({"Cartilage": NESTS, "Tissue": drawn.FAT}, ("Cartilage", "Tissue"))
    found = measuring(drawn.evaluator_of(mapped, drawn.drawn_nuclei()))()
    assert found["tissue_mm2"] == pytest.approx(found["cartilage_mm2"] + found["tissue_2_mm2"])
    assert not any("bulk" in name or "til" in name.split("_") for name in found)


def test_a_class_never_takes_the_column_of_a_derived_figure():
    shapes = {"Stroma": drawn.TISSUE, "Tumor": NESTS, "Tumor stroma": INNER_STROMA}
    shapes |= {"Tumor margin": drawn.FAT, "Tumor bulk": NECROSIS, "Tumor: Solid": drawn.CLUSTER}
    found = measuring(drawn.drawn_evaluator(shapes, tuple(shapes)))()
    expected = {
        "tumor_mm2": mm2(NESTS),
        "tumor_margin_2_mm2": mm2(drawn.FAT),
        "tumor_bulk_2_mm2": mm2(NECROSIS),
        "tumor_stroma_2_share": INNER_STROMA.area / drawn.TISSUE.area,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert found["tumor_bulk_mm2"] > mm2(NESTS) < found["tumor_margin_mm2"]


def test_no_two_classes_share_a_column():
    names = "Immune cells", "immune-cells", "CD8+", "CD8", "血管", "***", "Immune  cells"
    words = ["immune_cells", "immune_cells_2", "cd8_pos", "cd8", "血管", "class", "immune_cells_3"]
    assert column_words(names) == words
