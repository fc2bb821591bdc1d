import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plugin_server
from plugin_server import errors
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx
from plugin_server.index.snapshots import Snapshot
from plugin_server.slides.tiles import TileGrid


@pytest.mark.parametrize("put", [shutil.copyfile, os.replace], ids=["cp", "mv"])
def test_a_slide_replaced_midway_leaves_nothing_of_the_other(
    fresh, strip, write_slide, tmp_path, put
):
    slide, other = write_slide(strip[:96]), write_slide(strip[128:224])
    original = shutil.copy(slide, tmp_path / "original.tiff")

    def swap(event):
        if event == plugin_server.Progress("Indexing tiles", 0, 3):
            put(other, slide)

    with pytest.raises(errors.UnreadableSlideError, match=r"replaced|changed"):
        fresh().nuclei(slide, on_event=swap)

    clean = fresh(cache=tmp_path / "clean").nuclei(original)
    assert fresh().nuclei(original).geojson() == clean.geojson()


def test_no_flipped_bit_in_any_metadata_changes_a_result(fresh, cache, tissue, write_slide):
    client, slide = fresh(), write_slide(tissue[192:320, :256])
    before, rng = client.nuclei(slide).geojson(), np.random.default_rng(0)

    for path in list(cache.rglob("zarr.json")) * 6:
        data = bytearray(path.read_bytes())
        data[rng.integers(len(data))] ^= 1 << rng.integers(7)
        path.write_bytes(data)

        assert client.nuclei(slide).geojson() == before


def test_a_snapshot_with_any_flipped_bit_is_whole_or_unused(tmp_path, monkeypatch):
    monkeypatch.setattr("plugin_server.index.snapshots.RECENT_BYTES", 0)
    snapshot, array = Snapshot(tmp_path, "graph", "key"), np.arange(32, dtype="i4").reshape(4, 8)
    snapshot.write({"rows": array})
    [path] = tmp_path.rglob("*.zst")
    intact = path.read_bytes()
    assert (snapshot.read()["rows"] == array).all()

    for at in range(len(intact)):
        path.write_bytes(intact[:at] + bytes([intact[at] ^ 4]) + intact[at + 1 :])
        kept = snapshot.read()

        assert kept is None or np.array_equal(kept["rows"], array), at


def test_twelve_clients_share_the_work_on_a_cold_slide(fresh, strip, write_slide):
    client, slide = fresh(), write_slide(strip[:64])

    with ThreadPoolExecutor(12) as threads:
        summaries = list(threads.map(lambda _: client.index(slide), range(12)))

    assert sum(summary.new_tiles for summary in summaries) == 3
    assert all(summary.counts == summaries[0].counts for summary in summaries)


def test_a_client_that_stalls_does_not_hold_up_another(fresh, strip, write_slide, monkeypatch):
    monkeypatch.setattr("plugin_server.index.claims.PATIENCE_S", 0.2)
    # A task's tiles are stored together, and the stall must come while two are still claimed.
    monkeypatch.setattr("plugin_server.index.nuclei.tiles_in_a_task", lambda _: 1)
    client, slide = fresh(), write_slide(strip[:64])
    stalled, resume = threading.Event(), threading.Event()

    def stall(event):
        if event == plugin_server.Progress("Indexing tiles", 1, 3):
            stalled.set()
            resume.wait(60)

    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(client.index, slide, on_event=stall)
        assert stalled.wait(60)
        second = client.index(slide)
        resume.set()

    assert second.new_tiles == 2
    assert first.result().counts == second.counts


def test_tiles_follow_the_region_and_not_the_slide():
    """A pixel size of 25 µm, a slip for .25, gives a slide of 100,000 px 24 million tiles."""
    extent = BoxPx(0, 0, 100_000, 100_000)
    grid = TileGrid(extent, 0.02, 0.02, 1024)

    assert len(grid.tiles(Area.of(extent, BoxPx(4096, 4096, 100, 40)))) == 10
    with pytest.raises(errors.LimitError, match="pixel size"):
        grid.tiles(Area.of(extent))


def test_each_front_end_words_a_remedy_in_its_own_terms(remote, run_cli, tissue, write_slide):
    slide = write_slide(tissue[:64, :64])

    with pytest.raises(errors.UnsuitableSlideError) as raised:
        remote.nuclei(slide, mpp=25)

    assert "with mpp= (--mpp)." in str(raised.value)
    assert raised.value.worded({"mpp": "the Image tab"}).endswith("with the Image tab.")
    assert run_cli("nuclei", slide, "--mpp", 25).stderr.endswith("with --mpp.\n")
