"""Cell types on real slides, where 0.2 was wrong."""

import numpy as np
import shapely
from shapely.geometry import shape


def test_red_cells_are_no_lymphocytes(client, shared):
    slide = shared / "data/slides/atlas_mesothelioma_crop.tiff"

    counts = client.nuclei(slide, region=(4661, 1373, 400, 400)).summary.counts

    assert counts["Lymphocyte"] <= 8 and counts["Stromal"] > 30


def test_the_nuclei_of_the_epidermis_are_epithelial(client, demo_slide):
    epidermis = shapely.union_all(
        [
            shape(each["geometry"])
            for each in client.tissue(demo_slide).features
            if each["properties"]["classification"]["name"] == "Epithelium"
        ]
    )

    nuclei = client.nuclei(demo_slide).features.nuclei
    counts = nuclei[shapely.contains_xy(epidermis, *np.transpose(nuclei.xy_um / 0.499))].counts()

    typed = counts["Epithelial"] + counts["Lymphocyte"] + counts["Stromal"]
    assert typed > 300 and counts["Epithelial"] >= 0.85 * typed
