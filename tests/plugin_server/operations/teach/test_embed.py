import dataclasses

import h5py
import numpy as np
import pytest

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


@pytest.mark.parametrize("mpp", [0.2527, 0.4528, 0.92])
def test_corners_step_by_the_size_of_a_patch_at_any_pixel_size(client, demo_slide, tmp_path, mpp):
    found = client.embed(demo_slide, region=VIEW, mpp=mpp)
    found.save(tmp_path / "a.h5")
    found.save(tmp_path / "stamp.h5", "stamp")

    with h5py.File(tmp_path / "a.h5") as file, h5py.File(tmp_path / "stamp.h5") as stamp:
        coords = file["coords"]
        steps, rest = np.divmod(coords[:], coords.attrs["patch_size_level0"])
        assert len(coords) and not rest.any()
        np.testing.assert_allclose(stamp["coords"][:], steps * stamp.attrs["tile_size_um"])
        assert stamp.attrs["tile_size_um"] / stamp.attrs["tile_size_px"] == pytest.approx(mpp)
    assert "oblong_pixels" not in [note.code for note in found.summary.coded_notes]


def test_oblong_pixels_give_the_height_of_a_patch(client, write_slide, tissue):
    found = client.embed(write_slide(tissue, mpp=(0.5, 0.625)))

    (note,) = (each for each in found.summary.coded_notes if each.code == "oblong_pixels")
    assert not (found.corners_px % (note.facts["width_px"], note.facts["height_px"])).any()


def test_one_slide_is_written_as_clams_tensor_or_for_stamp(run_cli, client, demo_slide, tmp_path):
    import torch

    embed = "embed", demo_slide, "--region", "1024,1024,512,512", "-o"
    vectors = client.embed(demo_slide, region=(1024, 1024, 512, 512)).vectors

    assert run_cli(*embed, "skin.pt").returncode == 0
    assert run_cli(*embed, "skin.h5", "--layout", "stamp").returncode == 0

    np.testing.assert_array_equal(torch.load(tmp_path / "skin.pt", weights_only=True), vectors)
    with h5py.File(tmp_path / "skin.h5") as file:
        np.testing.assert_array_equal(file["feats"], vectors)
        # To STAMP, a file with the attribute `encoder` holds one vector for a whole slide.
        assert (file.attrs["feat_type"], "encoder" in file.attrs) == ("tile", False)
    assert run_cli(*embed, "other.pt", "--layout", "stamp").returncode != 0
    assert not (tmp_path / "other.pt").exists()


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
