import csv
import shutil
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import plugin_server
from pathrag.nuclei import DEFAULT_MODEL
from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine
from plugin_server.errors import AccessError, RequestError, WorkerError
from plugin_server.models.instanseg import PUBLISHED
from plugin_server.models.nuclei_choice import choose_nuclei_model, nuclei_model_names
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.slides.source import GLASS
from plugin_server.slides.tiles import HALO_PX


def test_a_client_may_name_only_what_is_configured(tmp_path):
    (tmp_path / "ours").mkdir()
    (file := tmp_path / "ours/instanseg.pt").write_bytes(b"one")
    plain, offering = load_settings(), load_settings(nuclei_models=f"instanseg, {file}")

    assert nuclei_model_names(offering)[-2:] == ["instanseg", "ours"]
    assert choose_nuclei_model("", plain, False).card.name == DEFAULT_MODEL
    assert choose_nuclei_model("instanseg", offering, False).outliner.is_published
    chosen = choose_nuclei_model("ours", offering, False)
    assert chosen == choose_nuclei_model(str(file.parent), plain, True)
    for name, settings in [("instanseg", plain), (str(file), plain), (str(file), offering)]:
        with pytest.raises(AccessError):
            choose_nuclei_model(name, settings, False)

    file.write_bytes(b"another")
    assert choose_nuclei_model("ours", offering, False).card.version != chosen.card.version
    shutil.rmtree(file.parent)
    with pytest.raises(RequestError) as missing:
        choose_nuclei_model("ours", offering, False)
    assert str(tmp_path) not in str(missing.value)


def needs_instanseg(test):
    return pytest.mark.slow(pytest.mark.extras(test))


@pytest.fixture(scope="module")
def rgb(tissue):
    return np.ascontiguousarray(tissue[128:384, 256:])


@pytest.fixture(scope="module")
def slide(write_slide, rgb):
    return write_slide(rgb)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, rgb):
    """A narrow network of InstanSeg's, fitted for seconds to the shipped model's outlines."""
    if not find_spec("instanseg"):
        pytest.skip("needs the extra instanseg; run `make test-extras`")
    import torch
    from instanseg.utils.loss import instanseg_loss
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet
    from instanseg.utils.utils import percentile_normalize
    from PIL import Image, ImageDraw

    from pathrag.nuclei.detector import NucleiDetector

    drawn = Image.new("I", rgb.shape[:2])
    for number, corners in enumerate(NucleiDetector().detect(rgb).contours_um() * 2 - 0.5, 1):
        ImageDraw.Draw(drawn).polygon(corners.ravel().tolist(), number)
    labels = torch.from_numpy(np.array(drawn))[None, None]
    image = percentile_normalize(torch.tensor(rgb).permute(2, 0, 1).float())[None]

    def seed_loss(seeds, labels, mask):
        depth = ndimage.distance_transform_edt(labels[0].numpy() > 0).clip(0, 4) / 4
        return (seeds[0] / 15 + 0.5 - torch.from_numpy(depth).float()).square().mean() * 50

    torch.manual_seed(0)
    method = instanseg_loss.InstanSeg(n_sigma=2, device="cpu", window_size=24)
    method.seed_loss, method.num_instance_cap = seed_loss, 8
    network = method.initialize_pixel_classifier(InstanSeg_UNet(3, [[2, 2, 1]], [16, 8]))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for top, left in torch.randint(256 - 96, (200, 2)).tolist():
        crop = np.s_[..., top : top + 96, left : left + 96]
        optimiser.zero_grad()
        method(network(image[crop]), labels[crop].clone()).mean().backward()
        optimiser.step()
    whole = instanseg_loss.InstanSeg_Torchscript(
        network, pixel_size=0.5, params={"window_size": 12, "seed_threshold": 0.5}
    )
    path = tmp_path_factory.mktemp("models") / "tiny.pt"
    torch.jit.script(whole).save(path)
    return path


@needs_instanseg
def test_the_nuclei_are_instansegs_with_the_shipped_classes(client, slide, rgb, fitted):
    import torch
    from instanseg import InstanSeg

    ours = client.nuclei(slide, nuclei_model=fitted).features.nuclei

    tile = np.pad(rgb, [(HALO_PX, HALO_PX)] * 2 + [(0, 0)], constant_values=GLASS)
    labels = InstanSeg(torch.jit.load(fitted), "cpu").eval_small_image(tile, 0.5)[0][0, 0].numpy()
    numbers, areas_px = (each[1:] for each in np.unique(labels, return_counts=True))
    centres = np.array(ndimage.center_of_mass(labels > 0, labels, numbers))[:, ::-1]
    distances, theirs = KDTree((centres + 0.5 - HALO_PX) / 2).query(ours.xy_um)
    assert len(ours) > max(50, 0.9 * len(numbers)) and distances.max() < 0.1
    np.testing.assert_allclose(ours.area_um2, areas_px[theirs] / 4, rtol=0.04, atol=0.1)
    shipped = client.nuclei(slide).features.nuclei
    distances, same = KDTree(shipped.xy_um).query(ours.xy_um)
    near = distances < 1.5
    assert near.sum() > 30 and np.mean((ours.classes == shipped.classes[same])[near]) > 0.85


@needs_instanseg
def test_a_model_of_another_pixel_size_sees_the_tissue_at_its_own(
    client, write_slide, slide, rgb, fitted, tmp_path
):
    import torch
    from PIL import Image

    script = torch.jit.load(fitted)
    script.pixel_size = 1.0
    script.save(tmp_path / "coarse.pt")
    enlarged = write_slide(np.asarray(Image.fromarray(rgb).resize((512, 512))))

    plain = client.nuclei(slide, nuclei_model=fitted).features.nuclei
    coarse = client.nuclei(enlarged, mpp=0.5, nuclei_model=tmp_path / "coarse.pt").features.nuclei

    assert np.median(KDTree(coarse.xy_um / 2).query(plain.xy_um)[0]) < 0.5


@needs_instanseg
def test_a_cell_model_is_taught_and_used_on_its_nuclei(client, slide, fitted, tmp_path):
    before = client.nuclei(slide, nuclei_model=fitted).features.nuclei
    shown = np.flatnonzero(before.classes == before.names.index("Epithelial"))[::3]
    clicks = {
        "type": "Feature",
        "geometry": {"type": "MultiPoint", "coordinates": (before.xy_um[shown] * 2).tolist()},
        "properties": {"objectType": "annotation", "classification": {"name": "Keratinocyte"}},
    }
    model = tmp_path / "skin.safetensors"

    client.teach(slide, [clicks], cells=True, nuclei_model=fitted, output=model)

    after = client.nuclei(slide, nuclei_model=fitted, cell_model=model).features.nuclei
    np.testing.assert_array_equal(after.xy_um, before.xy_um)
    assert np.mean(after.classes[shown] == after.names.index("Keratinocyte")) > 0.7


@needs_instanseg
def test_a_scan_keeps_to_the_outlines_that_it_began_with(run_cli, client, slide, fitted, tmp_path):
    shutil.copy(fitted, tmp_path)
    scan = "scan", slide.parent, "-o", "run", "--measure"

    assert run_cli(*scan, "--nuclei-model", fitted.name).returncode == 0

    found = client.nuclei(slide, nuclei_model=fitted).summary
    (row,) = csv.DictReader((tmp_path / "run/measurements.csv").read_text("utf-8-sig").splitlines())
    assert (row["nuclei_model"], float(row["nuclei"])) == (found.model, sum(found.counts.values()))
    assert found.model.startswith("instanseg-")
    assert "nuclei_outlines" in run_cli(*scan).stderr


@needs_instanseg
def test_a_server_offers_the_published_model_by_name(client, slide, fitted, tmp_path):
    """The fitted file stands where InstanSeg would have put its download."""
    settings = load_settings(cache=tmp_path, nuclei_models="instanseg")
    (folder := tmp_path.joinpath("instanseg", *PUBLISHED)).mkdir(parents=True)
    shutil.copy(fitted, folder / "instanseg.pt")

    with closing(Engine(settings, [slide.parent])) as engine:
        server = GrpcServer(engine, "127.0.0.1", 0)
        with plugin_server.connect(server.address) as remote:
            assert "instanseg" in remote.capabilities().nuclei_models
            counts = remote.nuclei(slide, nuclei_model="instanseg").summary.counts
            with pytest.raises(AccessError):
                remote.nuclei(slide, nuclei_model=fitted)
        server.stop()

    assert counts == client.nuclei(slide, nuclei_model=fitted).summary.counts


@needs_instanseg
def test_a_file_that_is_no_usable_model_is_refused(client, slide, fitted, tmp_path):
    import torch

    (tmp_path / "cut.pt").write_bytes(fitted.read_bytes()[:5000])
    torch.jit.script(torch.nn.ReLU()).save(tmp_path / "other.pt")
    script = torch.jit.load(fitted)
    script.pixel_size = float("nan")
    script.save(tmp_path / "unscaled.pt")

    for name, cause in {"cut": "damaged", "other": "not one of", "unscaled": "pixel size"}.items():
        with pytest.raises(WorkerError, match=cause):
            client.nuclei(slide, nuclei_model=tmp_path / f"{name}.pt")
