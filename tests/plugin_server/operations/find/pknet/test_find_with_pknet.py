from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from pathrag.tissue.features import CURRENT_FEATURES, FIRST_FEATURES
from pknet.card import read_card
from pknet.checkpoint import write_network
from pknet.config import SHIPPED_WEIGHTS, Config
from pknet.knowledge.glossary import terms
from pknet.training.start import new_network
from plugin_server.api.find import FindRequest
from plugin_server.core.jobs import Progress
from plugin_server.core.settings import PKNetSettings
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.cell_maps import features_of
from plugin_server.operations.find.grounders import choose
from plugin_server.slides.slide import Slide

RELEASES = Path(__file__).parents[4] / "release"
PATCHES = shapely.box(100, 100, 356, 356), shapely.box(700, 600, 956, 856)


@pytest.fixture(scope="module")
def slide(tissue, write_slide):
    """Two patches of epidermis on glass."""
    pixels = np.full((1024, 1100, 3), 243, np.uint8)
    pixels[100:356, 100:356] = pixels[600:856, 700:956] = tissue[60:316, 130:386]
    return write_slide(pixels)


def patches_hit(result):
    boxes = [shape(feature["geometry"]) for feature in result.features]
    assert all(
        any(patch.buffer(32, join_style="mitre").covers(box) for patch in PATCHES) for box in boxes
    )
    return [any(patch.intersects(box) for box in boxes) for patch in PATCHES]


def test_each_structure_is_one_box_and_a_repeat_reads_no_pixels(client, slide, monkeypatch):
    first = client.find(slide, "epithelium", grounder="pknet")
    monkeypatch.setattr(Slide, "read", lambda *_: pytest.fail("pixels were read"))

    again = client.find(slide, "epithelium", grounder="pknet")

    assert len(first.features) == 2 and patches_hit(first) == [True, True]
    assert again.features == first.features
    assert (first.summary.grounder, first.summary.model) == ("pknet", read_card().name)
    assert first.summary.knowledge[0].looks == terms()["epithelium"].looks


@pytest.mark.parametrize(
    "absent", ["adipose", "necrotic debris", "hepatocytes", "a nerve", "tumour"]
)
def test_what_is_absent_is_not_found(client, slide, absent):
    assert not client.find(slide, absent, grounder="pknet").features


def test_epidermis_is_squamous_epithelium(client, slide):
    assert client.find(slide, "stratified squamous epithelium", grounder="pknet").features


def test_a_structure_across_tiles_is_one_hit(client, tissue, write_slide):
    pixels = np.full((600, 2600, 3), 243, np.uint8)
    pixels[200:392, 100:2404] = np.tile(tissue[100:292, 190:318], (1, 18, 1))

    (hit,) = client.find(write_slide(pixels), "epithelium", grounder="pknet").features

    assert shape(hit["geometry"]).bounds == pytest.approx((100, 200, 2404, 392), abs=40)


def test_weights_get_the_tissue_features_that_they_were_trained_on_or_are_refused():
    earlier = read_card(RELEASES / "0.2.0/trained.safetensors").config

    assert features_of(earlier) is FIRST_FEATURES
    assert features_of(read_card().config) is CURRENT_FEATURES
    with pytest.raises(RequestError, match="trained on version later"):
        features_of(replace(earlier, features="later"))


def test_outlines_follow_the_tissue(client, slide):
    result = client.find(slide, "epithelium", grounder="pknet", shape="outline")

    outlines = [shape(feature["geometry"]) for feature in result.features]
    assert patches_hit(result) == [True, True]
    assert all(each.is_valid and each.area < 0.98 * each.envelope.area for each in outlines)


def test_position_words_refer_to_the_region(client, slide):
    whole = client.find(slide, "epithelium in the lower right", grounder="pknet")
    part = client.find(slide, "epithelium, lower right", grounder="pknet", region=(0, 0, 460, 400))

    assert patches_hit(whole) == [False, True]
    assert patches_hit(part) == [True, False]
    assert all(shapely.box(230, 200, 460, 400).covers(shape(f["geometry"])) for f in part.features)


def test_all_tiles_widens_the_shortlist(client, slide):
    def shown(**options):
        events, weights = [], RELEASES / "0.1.0/trained.safetensors"
        client.find(slide, "stromal cells", weights=weights, on_event=events.append, **options)
        return max(e.total for e in events if isinstance(e, Progress) and "PKNet" in e.stage)

    assert shown() < shown(all_tiles=True) < 16


@pytest.mark.parametrize("all_tiles", [False, True])
def test_a_blank_slide_has_nothing(client, blank_slide, all_tiles):
    result = client.find(
        blank_slide, "lymphocytic infiltrate", grounder="pknet", all_tiles=all_tiles
    )

    assert not result.features


@pytest.mark.slow
def test_a_network_with_one_box_a_tile_is_kept_to_tissue(client, slide, tmp_path):
    """Its heads are set to claim the middle of every tile, glass or not."""
    shipped = read_card().config
    sizes = {"grid": 2, "cross_layers": 1, "mpp": 0.5, "fields_px": (256, 512), "frozen_text": True}
    network = new_network(
        Config(text_encoder=shipped.text_encoder, text_revision=shipped.text_revision, **sizes)
    )
    for head, value in (network.box_head, 0), (network.presence_head, 2):
        head.layers[-1].weight.data.zero_()
        head.layers[-1].bias.data.fill_(value)
    write_network(network, tmp_path / "a.safetensors", {})

    result = client.find(slide, "necrosis at the top", weights=tmp_path / "a.safetensors")

    boxes = [shape(feature["geometry"]) for feature in result.features]
    assert boxes
    assert all(box.intersects(PATCHES[0]) for box in boxes)
    assert result.features[0]["properties"]["measurements"]["Score"] == pytest.approx(0.8808)
    assert result.summary.understood == ['"necrosis", upper part of the searched region']
    assert [term.term for term in result.summary.knowledge] == ["necrosis"]
    assert any("could not be checked" in note for note in result.summary.notes)

    outlined = client.find(
        slide, "necrosis at the top", weights=tmp_path / "a.safetensors", shape="outline"
    )

    outlines = shapely.union_all([shape(feature["geometry"]) for feature in outlined.features])
    assert shapely.union_all(boxes).buffer(1).covers(outlines)
    assert outlines.intersection(PATCHES[0]).area > 0.8 * outlines.area > 0


def test_refusals_reach_the_caller(client, slide, tmp_path):
    (tmp_path / "cut.pth").write_bytes(b"PK\3\4" + bytes(100))

    with pytest.raises(RequestError, match="bicycle"):
        client.find(slide, "a red bicycle", grounder="pknet")
    with pytest.raises(RequestError, match="truncated"):
        client.find(slide, "stroma", weights=tmp_path / "cut.pth")


def test_a_servers_clients_cannot_name_weights(remote, slide):
    with pytest.raises(AccessError, match="SLIDEQUERY_WEIGHTS"):
        remote.find(slide, "stroma", weights=SHIPPED_WEIGHTS)
    assert remote.find(slide, "stroma", grounder="pknet").summary.model == read_card().name


@pytest.mark.parametrize(
    ("configured", "asked", "grounder"),
    [
        (None, {}, "cells"),
        (None, {"grounder": "pknet"}, "pknet"),
        (SHIPPED_WEIGHTS, {}, "pknet"),
        (SHIPPED_WEIGHTS, {"grounder": "cells"}, "cells"),
        (SHIPPED_WEIGHTS, {"weights": str(SHIPPED_WEIGHTS)}, "pknet"),
    ],
)
def test_the_default_is_the_users_weights_or_else_cells(configured, asked, grounder):
    request = FindRequest(slide="a", expression="stroma", **asked)

    assert choose(PKNetSettings(weights=configured), request, trusted=False)[0] == grounder
