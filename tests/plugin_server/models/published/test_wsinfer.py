"""WSInfer's format, from a folder and from a hub."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

from benchmarks import wsinfer_peer
from pathrag.emulation import EmulatedGraph
from plugin_server import errors
from plugin_server.core.classes import Role
from plugin_server.core.settings import load_settings
from plugin_server.models.published import resnet
from plugin_server.models.registry import open_tissue_model
from tests.plugin_server.models.published.made import MEAN, STD, write_card, write_wsinfer

ARCHITECTURES = ["resnet34", "resnet50", "preactresnet34"]
PUBLISHED = {
    "breast": ("breast-tumor-resnet34.tcga-brca", ["Other", "Tumor"]),
    "lung": (
        "lung-tumor-resnet34.tcga-luad",
        ["Lepidic", "Benign", "Acinar", "Micropapillary", "Mucinous", "Solid"],
    ),
    "prostate": ("prostate-tumor-resnet34.tcga-prad", ["Grade3", "Grade4or5", "Benign"]),
    "pancreas": ("pancreas-tumor-preactresnet34.tcga-paad", ["Tumor"]),
    "lymph-node": ("lymphnodes-tiatoolbox-resnet50.patchcamelyon", ["nomets", "mets"]),
}


def by_torch(network, pixels):
    """The probabilities of one patch, by WSInfer's recipe."""
    resized = np.asarray(Image.fromarray(pixels).resize((64, 64), Image.Resampling.BILINEAR))
    given = torch.tensor((resized / 255 - MEAN) / STD).float().permute(2, 0, 1)
    logits = network(given[None])[0].detach()
    return (logits.softmax(0) if len(logits) > 1 else logits.sigmoid()).tolist()


def assert_tiles_equal(tiles, network, pixels, side):
    assert len(tiles) >= 2
    for tile in tiles:
        (left, top), _, (right, bottom) = np.array(tile["geometry"]["coordinates"][0][:3], int)
        assert (left % side, top % side, right - left, bottom - top) == (0, 0, side, side)
        expected = by_torch(network, pixels[top:bottom, left:right])
        assert list(tile["properties"]["measurements"].values()) == pytest.approx(
            expected, abs=1e-4
        )


@pytest.fixture
def configure(engine, monkeypatch):
    """Change settings of the shared engine, and so of its server."""
    return lambda **it: monkeypatch.setattr(
        engine, "settings", engine.settings.model_copy(update=it)
    )


@pytest.mark.parametrize(
    ("architecture", "outputs", "mpp", "side"),
    [("resnet34", 2, 0.5, 175), ("resnet50", 3, 0.46, 190), ("preactresnet34", 1, 0.4, 219)],
)
def test_tile_probabilities_are_those_of_the_network(
    client, write_slide, tissue, tmp_path, architecture, outputs, mpp, side
):
    network = write_wsinfer(tmp_path, architecture, ["Tumor", "b", "c"][:outputs])

    tiles = client.tissue(write_slide(tissue, mpp=mpp), tissue_model=tmp_path, tiles=True).features

    assert_tiles_equal(tiles, network, tissue, side)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_graph_that_a_gpu_runs_is_the_same_network(tmp_path, architecture):
    network, given = write_wsinfer(tmp_path, architecture), torch.randn(2, 3, 64, 64)
    graph = resnet.onnx_graph(architecture, load_file(tmp_path / "model.safetensors"), 64)

    [logits] = EmulatedGraph(graph, "cpu")(given)

    assert logits.numpy() == pytest.approx(network(given).detach().numpy(), abs=1e-4)


def test_torchscript_is_run_only_with_consent(client, configure, small_slide, tissue, tmp_path):
    network = write_wsinfer(tmp_path, scripted=True)
    (tmp_path / "model.safetensors").unlink()

    with pytest.raises(errors.RequestError) as raised:
        client.tissue(small_slide, tissue_model=tmp_path, tiles=True)
    configure(allow_torchscript=True)
    tiles = client.tissue(small_slide, tissue_model=tmp_path, tiles=True).features

    assert raised.value.facts["setting"] == "allow_torchscript"
    assert_tiles_equal(tiles, network, tissue, 175)


def test_safetensors_are_preferred_even_with_consent(tmp_path):
    write_wsinfer(tmp_path)
    (tmp_path / "torchscript_model.pt").write_bytes(b"never opened")

    mapper = open_tissue_model(str(tmp_path), load_settings(allow_torchscript=True), True)

    assert mapper.model.network.weights.path.name == "model.safetensors"


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"num_classes": 3}, "num_classes"),
        ({"spec_version": "2.0"}, "spec_version"),
        ({"spacing_um_px": 0}, "spacing_um_px"),
        ({"spacing_um_px": 250}, "µm"),
        ({"class_names": ["a", "a"]}, "name"),
        ({"transform": [{"name": "CenterCrop"}, {"name": "ToTensor"}]}, "CenterCrop"),
        (
            {"transform": [{"name": "Resize", "arguments": {"size": 64, "antialias": 0}}]},
            "antialias",
        ),
        ({"transform": []}, "ToTensor"),
    ],
)
def test_a_config_that_cannot_be_followed_exactly_is_refused(tmp_path, config, named):
    write_wsinfer(tmp_path, **config)

    with pytest.raises(errors.RequestError, match=named):
        open_tissue_model(str(tmp_path), load_settings(), True)


def test_tensors_that_the_architecture_would_not_use_are_refused(tmp_path):
    write_wsinfer(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("resnet34", "resnet18"))

    with pytest.raises(errors.RequestError, match=r"layer1\.2"):
        open_tissue_model(str(tmp_path), load_settings(), True)


def test_new_weights_in_the_same_folder_never_meet_old_tiles(client, small_slide, tissue, tmp_path):
    versions = set()
    for seed in (1, 2):
        network = write_wsinfer(tmp_path, seed=seed)
        result = client.tissue(small_slide, tissue_model=tmp_path, tiles=True)
        assert_tiles_equal(result.features, network, tissue, 175)
        versions.add(result.summary.model)

    assert len(versions) == 2


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_clone_of_a_known_model_has_its_card(tmp_path, name):
    folder, classes = PUBLISHED[name]
    write_wsinfer(tmp_path / folder, names=classes)
    write_card(tmp_path / folder / "card.toml", **{f"classes.{classes[0]}.colour": [1, 2, 3]})

    mapper = open_tissue_model(str(tmp_path / folder), load_settings(), True)

    assert mapper.card.organ == name.replace("-", " ")
    assert mapper.card.licence.startswith("CC")
    not_tumour = {"Other", "Benign", "nomets"}
    assert set(mapper.model.card.with_role(Role.TUMOUR)) == set(classes) - not_tumour
    assert bool(mapper.card.with_role(Role.BENIGN)) == (name != "lymph-node")


def test_a_servers_clients_name_only_what_its_owner_listed(
    remote, configure, small_slide, tmp_path
):
    for name in ("listed", "unlisted"):
        write_wsinfer(tmp_path / name)
    configure(published_models=str(tmp_path / "listed"))

    result = remote.tissue(small_slide, tissue_model="listed", tiles=True)

    assert result.features
    assert str(tmp_path) not in str(result.geojson())
    assert "listed" in remote.capabilities().tissue_models
    for name in (tmp_path / "unlisted", "breast", "someone/model"):
        with pytest.raises(errors.AccessError):
            remote.tissue(small_slide, tissue_model=name)


@pytest.mark.parametrize("error", [0, 0.002])
def test_doctor_compares_a_model_with_its_known_output(run_cli, tmp_path, error):
    network = write_wsinfer(tmp_path / "model")
    purple = by_torch(network, np.full((350, 350, 3), (160, 32, 240), np.uint8))
    write_card(tmp_path / "model/card.toml", known_output=["Tumor", purple[1] + error])

    done = run_cli("doctor", "--tissue-model", "model")

    states = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()}
    assert states["published"] == ("FAIL" if error else "ok")


@pytest.fixture
def hub(tmp_path):
    """A hub on loopback with a stand-in for the breast model. Gives its variables and requests."""
    write_wsinfer(tmp_path / "served", scripted=True)
    asked = []

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            asked.append(self.path)
            file = tmp_path / "served" / self.path.rpartition("/")[2]
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        home = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf/hub")}
        yield home | {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "NO_PROXY": "*"}, asked
        server.shutdown()


def test_a_named_model_is_downloaded_once_and_doctor_checks_it(run_process, hub, tmp_path):
    variables, asked = hub
    (tmp_path / "breast").mkdir()  # as a folder of slides may be called

    first = run_process("read", "benign glands", "--tissue-model", "breast", **variables)
    downloads = {path for path in asked if "/resolve/" in path}
    asked.clear()
    doctor = run_process("doctor", **variables)

    assert first.returncode == 0, first.stderr
    at = f"/kaczmarj/{PUBLISHED['breast'][0]}/resolve"
    assert {f"{at}/main/config.json", f"{at}/{'c' * 40}/model.safetensors"} <= downloads
    assert not any("torchscript" in path for path in downloads)
    assert not asked
    [line] = [line for line in doctor.stdout.splitlines() if line.split()[1] == "published"]
    assert line.startswith("FAIL")  # The stand-in does not have the published weights.
    assert "0.04740" in line


@pytest.mark.slow
def test_tile_probabilities_equal_the_real_wsinfers(
    shared, demo_slide, write_slide, skin, tmp_path
):
    environment = Path(os.environ.get("WSINFER", ".venv/wsinfer")).absolute()
    if not (environment / "bin/wsinfer").exists():
        pytest.skip("needs wsinfer: run `make .venv/wsinfer`, or name its environment in WSINFER")
    model = wsinfer_peer.fitted(environment, shared, tmp_path / "model")
    finer = np.asarray(Image.fromarray(skin).resize((1461, 2435), Image.Resampling.BICUBIC))

    for number, slide in enumerate([demo_slide, write_slide(finer, mpp=0.263)]):
        theirs = wsinfer_peer.by_wsinfer(environment, model, slide, tmp_path / str(number))
        ours = wsinfer_peer.by_slidequery(model, slide, tmp_path / str(number))

        differences = wsinfer_peer.differences(ours, theirs)
        assert len(differences) > 0.7 * len(theirs)
        assert max(differences) < 0.005
        assert np.ptp([each["prob_Tumor"] for each in theirs.values()]) > 0.2
