"""Results and nuclei in the forms that notebooks use, read back by readers that are not ours."""

import io
import pickle

import anndata
import geopandas
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from benchmarks.scan_cohort import crops, write_slide
from plugin_server.errors import RequestError


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("notebook") / "s.tiff", next(crops(512, seed=5)))


def test_geopandas_and_pandas_read_a_result(client, slide):
    found = client.find(slide, "stromal cells")
    shapes, table = geopandas.GeoDataFrame.from_features(found), pd.DataFrame(found.table())
    scores = [hit["properties"]["measurements"]["Score"] for hit in found.features]
    assert scores
    assert list(shapes["score"]) == list(table["score"]) == scores
    assert set(table["class"]) == {"Stromal"}
    np.testing.assert_allclose(table["x_px"], shapes.centroid.x)


def test_jupyter_shows_a_result_on_its_slide_or_for_a_server_on_white(client, remote, slide):
    def picture(result):
        return np.asarray(Image.open(io.BytesIO(result._repr_png_())))

    here, there = (each.find(slide, "stromal cells") for each in (client, remote))
    assert here == there
    assert (picture(pickle.loads(pickle.dumps(here))) == 255).all(axis=2).mean() < 0.3
    assert 0.5 < (picture(there) == 255).all(axis=2).mean() < 1


def test_nuclei_as_geoparquet(run_cli, client, slide, tmp_path):
    assert run_cli("nuclei", slide, "-o", "nuclei.parquet").returncode == 0
    table = geopandas.read_parquet(tmp_path / "nuclei.parquet")
    assert table["class"].value_counts().to_dict() == client.index(slide).counts
    np.testing.assert_allclose(table.area / 4, table["nucleus_area_um2"], rtol=0.02, atol=0.1)
    tissue = geopandas.GeoDataFrame.from_features(client.tissue(slide))
    centres = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(table.x_px, table.y_px))
    within = centres.sjoin(tissue, predicate="within")["class"]
    assert len(within) > 0.9 * len(table)
    assert list(table["compartment"][within.index]) == list(within)


def test_nuclei_as_anndata_through_a_server(remote, slide, tmp_path):
    found = remote.export_nuclei(slide, tmp_path / "nuclei.h5ad")
    data = anndata.read_h5ad(tmp_path / "nuclei.h5ad")
    assert list(data.obs_names) == [nucleus["id"] for nucleus in found.features]
    assert data.obs["class"].value_counts().to_dict() == found.summary.counts
    np.testing.assert_allclose(data.obsm["spatial"] * 2, data.obsm["spatial_px"], atol=0.02)
    apart = cdist(*[data.obsm["spatial"]] * 2)
    is_among_nearest = (apart <= np.sort(apart)[:, [5]]) & (apart > 0) & (apart <= 25)
    joined = is_among_nearest | is_among_nearest.T
    np.testing.assert_array_equal(data.obsp["spatial_connectivities"].toarray(), joined)
    np.testing.assert_allclose(data.obsp["spatial_distances"].toarray(), apart * joined)


def test_a_slide_without_nuclei_gives_empty_tables(client, blank_slide, tmp_path):
    for name in ("none.parquet", "none.h5ad"):
        client.export_nuclei(blank_slide, tmp_path / name)
    assert len(geopandas.read_parquet(tmp_path / "none.parquet")) == 0
    assert anndata.read_h5ad(tmp_path / "none.h5ad").shape == (0, 5)
    with pytest.raises(RequestError, match=r"\.parquet or \.h5ad"):
        client.export_nuclei(blank_slide, tmp_path / "none.csv")
