"""The columns of `measure`, on drawn shapes."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.parts import HPF_MM2
from plugin_server.api.measure import is_count
from plugin_server.measure.census import Census
from plugin_server.measure.figures import NucleiFigures, TissueFigures, column_words
from plugin_server.study.selection import Compartments
from tests.plugin_server.study import drawn
from tests.plugin_server.study.drawn import BULK, INNER_STROMA, NECROSIS, NESTS, area_of, mm2


def measuring(study):
    nuclei = NucleiFigures(Census.of(study))
    tissue = TissueFigures(Compartments(study.tissue_map), nuclei, HPF_MM2)

    def row(area=study.area):
        rows = nuclei.census.rows_in(area)
        return nuclei.of(rows) | tissue.of(area, rows)

    return row


@pytest.fixture(scope="module")
def study():
    return drawn.drawn_study()


@pytest.fixture(scope="module")
def row(study):
    return measuring(study)


def test_each_figure_is_within_two_percent(study, row):
    counts, density = study.nuclei.counts(), drawn.LYMPHOCYTES_PER_MM2
    expected = {
        "tissue_mm2": mm2(drawn.TISSUE),
        **{f"{name.lower()}_mm2": mm2(shape) for name, shape in drawn.SHAPES.items()},
        "immune_cells_mm2": 0,
        "fat_share": drawn.FAT.area / drawn.TISSUE.area,
        "epithelial_in_epithelium_per_mm2": 4000,
        "stromal_in_stroma_per_mm2": 1000,
        "epithelium_cellularity": counts["Epithelial"] / len(study.nuclei),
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
    assert drawn.CLUSTER.contains(
        shapely.Point(found["hotspot_x_px"] / 2, found["hotspot_y_px"] / 2)
    )
    assert not any("tumor" in name for name in found)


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


def test_a_model_with_a_tumour_class_counts_only_that(study):
    half = shapely.box(0, 0, 4096, 2000)
    shapes = {"Stroma": drawn.TISSUE, "Tumor": NESTS & half, "Benign": NESTS - half}
    mapped = drawn.drawn_map(shapes, ("Tumor", "Benign", "Stroma"))
    found = measuring(replace(study, tissue_map=mapped))()
    cells = 4000 * mm2(shapes["Tumor"])
    assert found["tumor_cellularity"] == pytest.approx(cells / len(study.nuclei), rel=0.02)
    assert found["tumor_necrotic_share"] is None
    assert not any(name.startswith("epithelium") for name in found)


def test_a_model_without_epithelium_has_no_columns_of_tumour(study):
    mapped = drawn.drawn_map({"Cartilage": NESTS, "Tissue": drawn.FAT}, ("Cartilage", "Tissue"))
    found = measuring(replace(study, tissue_map=mapped))()
    assert found["tissue_mm2"] == pytest.approx(found["cartilage_mm2"] + found["tissue_2_mm2"])
    assert not any("bulk" in name or "til" in name.split("_") for name in found)


def test_no_two_classes_share_a_column():
    names = "Immune cells", "immune-cells", "CD8+", "CD8", "血管", "***", "Immune  cells"
    words = ["immune_cells", "immune_cells_2", "cd8_pos", "cd8", "血管", "class", "immune_cells_3"]
    assert column_words(names) == words
