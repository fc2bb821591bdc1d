import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from PIL import Image
from scipy.spatial import KDTree

import plugin_server
from pathrag.nuclei.detector import NucleiDetector
from plugin_server import errors
from plugin_server.api.requests import SlideRequest
from plugin_server.core.jobs import Job
from plugin_server.operations.find.cells.tile_order import promising_first
from plugin_server.query.definitions import LYMPHOCYTES
from plugin_server.slides.slide import Slide


def centres(result):
    return np.array([f["geometry"]["coordinates"][0][:-1] for f in result.features]).mean(axis=1)


def test_tiles_give_each_nucleus_once_as_one_large_image_would(fresh, strip, write_slide):
    padded = np.pad(strip, [(48, 48), (48, 48), (0, 0)], constant_values=255)
    whole = NucleiDetector().detect(padded).xy_um * 2 - 48
    whole = whole[((whole >= 0) & (whole < strip.shape[1::-1])).all(axis=1)]

    tiled = centres(fresh().nuclei(write_slide(strip)))

    on_borders = whole[(np.abs(whole[:, :1] - [1024, 2048]) < 16).any(axis=1)]
    assert len(on_borders) > 10
    assert {len(near) for near in KDTree(tiled).query_ball_point(on_borders, 3)} == {1}
    assert len(tiled) == pytest.approx(len(whole), rel=0.005)


def test_a_region_indexes_its_own_tiles_and_a_repeat_reads_no_pixels(
    fresh, strip, write_slide, monkeypatch
):
    client, slide = fresh(), write_slide(strip)

    assert client.index(slide, region=(1024, 0, 1024, 99)).new_tiles == 1
    first = client.find(slide, "epithelium")
    monkeypatch.setattr(Slide, "read", lambda *_: pytest.fail("pixels were read"))

    assert client.index(slide).new_tiles == 0
    assert fresh().find(slide, "epithelium").geojson() == first.geojson()
    assert fresh().find(slide, "stroma").summary.hits > 0


def test_an_edit_to_a_found_box_is_kept(fresh, strip, write_slide):
    found = fresh().find(write_slide(strip), "epithelium")

    found.features[0]["properties"]["name"] = "mine"

    assert found.geojson()["features"][0]["properties"]["name"] == "mine"


def test_regions_side_by_side_share_no_nucleus(fresh, strip, write_slide):
    client, slide = fresh(), write_slide(strip)

    parts = [client.index(slide, region=r) for r in ((0, 0, 1111, 256), (1111, 0, 1449, 256))]

    whole = client.index(slide)
    assert {c: sum(part.counts[c] for part in parts) for c in whole.counts} == whole.counts
    assert sum(part.area_mm2 for part in parts) == pytest.approx(whole.area_mm2)


def test_the_index_follows_content_and_scale_but_not_the_name(fresh, tissue, tmp_path):
    client, path = fresh(), tmp_path / "a.bmp"
    Image.fromarray(tissue[:128]).save(path)
    status = path.stat()
    client.index(path, mpp=0.5)

    assert client.index(shutil.copy(path, tmp_path / "b.bmp"), mpp=0.5).new_tiles == 0
    assert client.index(path, mpp=0.4).new_tiles == 1
    Image.fromarray(tissue[128:256]).save(path)  # same name, size and time
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert client.index(path, mpp=0.5).new_tiles == 1


def test_zarr_alone_reads_it(fresh, cache, tissue, write_slide):
    summary = fresh().index(write_slide(tissue))

    group = zarr.open_group(next(cache.glob("*.zarr")), mode="r")

    [nuclei] = [array for name, array in group.arrays() if name.startswith("nuclei-")]
    confidence = nuclei[0, 0][:, nuclei.attrs["columns"].index("confidence")]
    assert group.attrs["format_version"] == 2
    assert (confidence > 0).sum() == sum(summary.counts.values())


@pytest.mark.parametrize(
    "part", ["nuclei-*/0.0.0.0", "ground-*/0.0.0.0", "nuclei-*/zarr.json", "zarr.json"]
)
@pytest.mark.parametrize("how", ["truncate", "flip", "delete"])
def test_a_damaged_index_is_rebuilt(fresh, cache, tissue, write_slide, part, how):
    client, slide = fresh(), write_slide(tissue[192:320, :256])
    before = client.nuclei(slide).geojson()
    path = next(cache.glob(f"*.zarr/{part}"))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data if how == "flip" else data[:10])
    if how == "delete":
        path.unlink()

    assert client.nuclei(slide).geojson() == before
    assert client.index(slide).new_tiles == 0


def test_writers_at_once_agree(fresh, strip, write_slide):
    slide = write_slide(strip[:64])

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: fresh().nuclei(slide).geojson(), range(4)))

    assert all(result == results[0] for result in results)
    assert fresh().nuclei(slide).geojson() == results[0]


def test_a_full_cache_drops_old_indexes_but_none_in_use(fresh, cache, tissue, write_slide):
    client = fresh(max_cache_gb=1e-6)
    first, second = write_slide(tissue[192:256]), write_slide(tissue[256:320])
    client.index(first)

    with pytest.raises(errors.LimitError, match="max_cache_gb"):
        client.index(second)
    assert client.index(first).new_tiles == 0
    for marker in (cache / "usage").iterdir():
        os.utime(marker, (0, 0))
    assert client.index(second).new_tiles == 1
    assert len(list(cache.glob("*.zarr"))) == 1


def test_a_cache_that_cannot_be_written_is_named(fresh, tmp_path, demo_slide):
    (tmp_path / "file").touch()

    with pytest.raises(errors.StorageError, match="Cannot write"):
        fresh(cache=tmp_path / "file" / "cache").index(demo_slide)


def test_bands_and_snapshots_give_what_one_graph_gives(
    fresh, cache, tissue, write_slide, monkeypatch
):
    column = np.full((3200, 256, 3), 243, np.uint8)
    for top in (100, 900, 1950, 2900):  # two of them lie across a border of tiles
        column[top : top + 256] = tissue[192:448, 256:]
    client, slide = fresh(), write_slide(column)
    plain = client.find(slide, "nuclei").geojson(), client.index(slide)
    monkeypatch.setattr("plugin_server.study.bands.BAND_BYTES", 1)
    monkeypatch.setattr("plugin_server.study.bands.WORTH_KEEPING", 1)
    monkeypatch.setattr("plugin_server.study.nuclei_sources._WORTH_REMEMBERING_TILES", 1)
    monkeypatch.setattr("plugin_server.study.study._WORTH_KEEPING_TILES", 1)

    for state in ("written", "read", "damaged"):
        assert (client.find(slide, "nuclei").geojson(), client.index(slide)) == plain, state
        chunks = list(cache.glob("*.zarr/snapshots/graph-*"))
        assert len(chunks) == 4
        if state == "read":
            chunks[0].write_bytes(b"damage")
            chunks[1].unlink()


def test_promising_tiles_go_first(engine, tissue, write_slide):
    pixels = np.full((128, 14 * 1024, 3), 243, np.uint8)
    pixels[:, -700:-188] = tissue[256:384]
    targets = [LYMPHOCYTES]

    with engine.study(SlideRequest(slide=str(write_slide(pixels))), Job()) as study:
        ordered = promising_first(study, targets, study.layers.tiles)

    assert ordered[0] == (0, 13)
    assert sorted(ordered) == study.layers.tiles


def test_an_index_deleted_midway_loses_no_nucleus(fresh, cache, strip, write_slide):
    slide, deleted = write_slide(strip[:96]), []

    def delete_once(event):
        if event == plugin_server.Progress("Indexing tiles", 2, 3) and not deleted:
            shutil.rmtree(cache)
            deleted.append(event)

    interrupted = fresh().nuclei(slide, on_event=delete_once)

    assert deleted
    assert interrupted.geojson() == fresh().nuclei(slide).geojson()


def test_an_outage_does_not_settle_the_stain(fresh, tissue, write_slide, monkeypatch):
    slide = write_slide(tissue[..., [1, 1, 1]])
    with monkeypatch.context() as patch:
        patch.setattr(Slide, "_attempt", lambda *_: "an outage")
        with pytest.raises(errors.UnreadableSlideError):
            fresh().index(slide)

    with pytest.raises(errors.UnsuitableSlideError, match="greyscale"):
        fresh().index(slide)


def test_a_layer_is_made_again_when_one_that_it_reads_changes(demo_slide, engine, monkeypatch):
    def names():
        with engine.study(SlideRequest(slide=str(demo_slide)), Job(trusted=True)) as study:
            return {it.name for it in (study.nuclei_layer, study.tissue_layer, study.quality_layer)}

    before = names()
    monkeypatch.setattr("plugin_server.index.ground.METHOD", -1)

    assert not before & names()
