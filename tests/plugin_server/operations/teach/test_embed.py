import dataclasses

import h5py
import numpy as np

from tests.plugin_server.operations.teach.drawing import DERMIS, EPIDERMIS, GLASS, VIEW


def tile_at(embeddings, point):
    offsets = np.subtract(point, embeddings.corners_px)
    return np.flatnonzero(((offsets >= 0) & (offsets < 256)).all(axis=1))


def test_each_tile_of_tissue_has_a_vector_and_a_server_gives_the_same(client, remote, demo_slide):
    local, served = (each.embed(demo_slide, region=VIEW) for each in (client, remote))

    assert local.vectors.shape == (local.summary.tiles, local.summary.dimensions)
    assert [len(tile_at(local, at)) for at in (EPIDERMIS[0], DERMIS[0], GLASS)] == [1, 1, 0]
    np.testing.assert_array_equal(local.vectors, served.vectors)
    np.testing.assert_array_equal(local.corners_px, served.corners_px)


def test_corners_step_by_the_size_of_a_patch_at_any_pixel_size(client, demo_slide, tmp_path):
    client.embed(demo_slide, region=VIEW, mpp=0.4528).save(tmp_path / "a.h5")

    with h5py.File(tmp_path / "a.h5") as file:
        coords = file["coords"]
        assert len(coords) and not (coords[:] % coords.attrs["patch_size_level0"]).any()


def test_glass_gives_no_tiles(client, blank_slide, tmp_path):
    client.embed(blank_slide).save(tmp_path / "glass.h5")

    with h5py.File(tmp_path / "glass.h5") as file:
        assert (file["coords"].shape, file["features"].shape) == ((0, 2), (0, 128))


def test_the_file_has_the_layout_of_clam_and_trident(run_cli, demo_slide, tmp_path):
    done = run_cli("embed", demo_slide, "-o", "skin.h5", "--region", "0,1024,2048,1024")

    assert done.returncode == 0, done.stderr
    with h5py.File(tmp_path / "skin.h5") as file:
        coords, features = file["coords"], file["features"]
        assert (coords.dtype, features.dtype, len(coords)) == (np.int64, np.float32, len(features))
        assert [1024, 1024] in coords[:].tolist()
        wanted = {"patch_level": 0, "patch_size": 256, "level0_magnification": 20}
        assert {name: coords.attrs[name] for name in wanted} == wanted
    assert "End it in .h5" in run_cli("embed", demo_slide, "-o", "skin.csv").stderr


def test_the_file_places_tiles_in_level_0_of_a_cropped_slide(client, demo_slide, tmp_path):
    found = client.embed(demo_slide, region=VIEW)
    cropped = found.summary.model_copy(update={"offset_x": 1000, "offset_y": 500})

    dataclasses.replace(found, summary=cropped).save(tmp_path / "cropped.h5")

    with h5py.File(tmp_path / "cropped.h5") as file:
        np.testing.assert_array_equal(file["coords"][:] - (1000, 500), found.corners_px)
