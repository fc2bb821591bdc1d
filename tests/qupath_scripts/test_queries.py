import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageChops

from plugin_server.annotations.roi import read_roi
from tests.qupath_scripts.support import GroovyError, boxes_of

pytestmark = pytest.mark.slow

TEXT = "text=epithelial cells"
BY_PATH, BY_PIXELS = "read the slide from its file", "Pixels were sent"
ROUTE = """
def settings = new Settings(server: url, paths: paths)
SharedFile.find(new Client(settings), settings, new PlainSlide(picture), new Job()).with { target ?: reason }
"""  # noqa: E501


def boxes(done):
    return np.array([mark["box"] for mark in done["marks"]])


def said(done):
    return "\n".join(done["lines"])


@pytest.fixture
def route(groovy, server, picture):
    return lambda paths="", **own: groovy(ROUTE, url=server.url, paths=paths, picture=picture | own)


@pytest.mark.parametrize(("transfer", "way"), [("auto", BY_PATH), ("pixels", BY_PIXELS)])
def test_find_adds_what_python_gets_in_one_step(batch, client, picture, transfer, way):
    expected = client.find(picture["path"], "epithelial cells").features
    done = batch("find", [TEXT, f"transfer={transfer}"])
    assert len(expected) > 0 and way in said(done)
    np.testing.assert_allclose(boxes(done), boxes_of(expected), atol=0.01)
    assert done["lines"][-1] == f"Added {len(expected)} annotations"
    assert done["steps"] == 1


def test_a_repeat_adds_no_twins_by_either_way(batch):
    done = batch("find", [TEXT], ["text= Epithelial  cells", "transfer=pixels"], [TEXT])
    assert len(done["marks"]) == len(batch("find", [TEXT])["marks"])


def test_region_and_top_are_heeded(batch):
    done = batch("find", [TEXT, "region=-50, 100, 450, 300", "top=1"])
    [[left, top, right, bottom]] = boxes(done)
    assert 0 <= left < right <= 400 and 100 <= top < bottom <= 400


def test_nothing_found_and_unused_words_are_said(batch, save):
    blank = save(Image.new("RGB", (300, 300), (243, 243, 243)), "blank")
    done = batch("find", ["text=viable epithelial cells"], **blank)
    assert "Nothing found" in said(done) and "not used: viable" in said(done)
    assert done["lines"][-1] == "Added 0 annotations" and done["steps"] == 0


def test_ask_shows_the_answer_its_source_and_its_evidence(batch, client, picture):
    question = "How many epithelial cells are there?"
    expected = client.ask(picture["path"], question)
    done = batch("ask", [f"text={question}"])
    assert expected.summary.answer in said(done)
    assert "Answered from measurements" in said(done) and "Model:" not in said(done)
    assert [mark["id"] for mark in done["marks"]] == [f["id"] for f in expected.features]


def test_nuclei_get_no_twins_by_either_way(batch, client, picture):
    count = len(client.nuclei(picture["path"]).features)
    done = batch("nuclei", [], ["transfer=pixels"])
    assert f"Added {count} detections" in done["lines"] and len(done["marks"]) == count > 100
    assert done["lines"][-1] == "Added 0 detections"


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "nothing to find"),
        (["txet=a"], "not an argument of find.groovy"),
        ([TEXT, "top=0"], "not a count"),
        ([TEXT, "region=1,2,3"], "not a rectangle"),
        ([TEXT, "region=9000,0,5,5"], "outside the image, which is 700 x 560"),
        ([TEXT, "scope=all"], "Give slide, annotations"),
        ([TEXT, "transfer=ftp"], "Give auto, path, pixels"),
        ([TEXT, "grounder=magic"], "grounder"),
        (["text=qwzx"], "qwzx"),
    ],
)
def test_bad_arguments_are_named(batch, arguments, advice):
    with pytest.raises(GroovyError, match=advice):
        batch("find", arguments)


def test_a_scope_without_annotations_is_not_the_whole_slide(batch):
    done = batch("find", [TEXT, "scope=class:Tumor"])
    assert done["marks"] == [] and "nothing was searched" in said(done)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.rotate(180),
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: ImageChops.offset(image, 1, 0),
    ],
    ids=["turned", "flipped", "shifted"],
)
def test_name_and_size_do_not_make_a_slide_the_same(route, save, tissue, change):
    assert "same pixels" in route(picture=save(change(tissue), "other")["picture"])


def test_blank_samples_prove_nothing(route, save):
    assert "same pixels" in route(**save(Image.new("RGB", (300, 300), "white"), "white"))


def test_a_mapped_path_is_sent(route, picture, root):
    assert "cannot open" in route(path="S:\\Slides\\skin.tiff")
    target = route(f"S:\\Slides => {root}", path="S:\\Slides\\skin.tiff")
    assert target == {"slide": str(picture["path"]), "scope": {"noCrop": False}}


def test_an_entrys_series_is_sent(route, root, tissue):
    with tifffile.TiffWriter(root / "scenes.ome.tif", ome=True) as file:
        for scene in (tissue.rotate(180), tissue):
            file.write(np.asarray(scene), tile=(256, 256))
    second = {"path": root / "scenes.ome.tif", "serverBuilder": {"args": ["--series", "1"]}}
    assert route(**second)["scope"]["series"] == 1


def test_the_pixel_size_set_in_qupath_counts(route):
    assert route(mpp=[0.4, 0.4])["scope"]["mpp"] == 0.4
    assert "another pixel size" in route(mpp=[0.4, 0.5])


def test_pixels_stay_here_if_the_settings_say_so(batch):
    with pytest.raises(GroovyError, match="cannot be sent by its path"):
        batch("find", [TEXT, "transfer=path"], path=None)


def test_an_unknown_pixel_size_gets_advice_for_qupath(batch):
    with pytest.raises(GroovyError, match="in the Image tab"):
        batch("find", [TEXT], path=None, mpp=None)


def test_a_finer_image_is_sent_downsampled(batch, save, tissue):
    fine = save(tissue.resize((1400, 1120), Image.Resampling.NEAREST), "fine", 0.25)
    done = batch("find", [TEXT, "transfer=pixels"], **fine)
    np.testing.assert_allclose(boxes(done) / 2, boxes(batch("find", [TEXT])), atol=1)


@pytest.mark.parametrize("no_crop", [False, True])
def test_bounds_by_path_and_by_pixels(batch, client, shared, tmp_path, no_crop):
    path = shared / "data/slides/bounds.scn"
    with openslide.OpenSlide(path) as slide:
        corner, size = ((0, 0), slide.dimensions) if no_crop else ((1000, 500), (1024, 768))
        read = slide.read_region(corner, 0, size)
    shown = Image.alpha_composite(Image.new("RGBA", size, "white"), read).convert("RGB")
    shown.save(tmp_path / "shown.png", compress_level=1)
    expected = boxes_of(client.find(path, "epithelial cells", no_crop=no_crop).features)
    for transfer in ("path", "pixels"):
        arguments = [TEXT, f"transfer={transfer}"]
        done = batch("find", arguments, path=path, picture=tmp_path / "shown.png")
        np.testing.assert_allclose(boxes(done), expected, atol=0.01)


def test_early_boxes_come_and_an_upload_is_used_again(groovy, server, save, tissue, engine):
    version = int(groovy("GroovySystem.version")[0])
    fresh = save(tissue.crop((version, 0, 600, 500)), "fresh") | {"path": None}
    code = """
        def slide = new PlainSlide(picture), settings = new Settings(server: url), early = []
        def query = new Query(kind: 'find', text: 'epithelium', area: Area.whole(slide))
        new Session().withCloseable { session ->
            (1..2).collect {
                session.run(new Client(settings), settings, slide, query, new Job(onProvisional: { early += it }))
                [reads: slide.reads, early: early.size(), objects: slide.objects.size()]
            }
        }
    """  # noqa: E501
    first, second = groovy(code, url=server.url, picture=fresh)
    assert first["early"] > 0 and first["objects"] == 0
    assert second["reads"] == first["reads"] > 0
    assert not engine._uploads._held


def test_a_rotated_view_is_clipped_to_the_image(groovy, picture):
    code = """
        def turn = java.awt.geom.AffineTransform.getRotateInstance(Math.PI / 4)
        Area.within(new PlainSlide(picture), turn.createTransformedShape(new java.awt.Rectangle(-100, -100, 200, 200))).scope()
    """  # noqa: E501
    text = groovy(code, picture=picture)["roiGeojson"]
    assert read_roi(text).area == pytest.approx(100 * 100)


def test_glass_is_not_sent(groovy, server, save, tissue):
    glass = Image.new("RGB", (5000, 3400), (243, 243, 243))
    glass.paste(tissue, (4200, 2300))
    code = """
        def slide = new PlainSlide(picture), settings = new Settings(server: url)
        def query = new Query(kind: 'find', text: 'epithelium', area: Area.whole(slide))
        def outcome = new Session().withCloseable { it.run(new Client(settings), settings, slide, query, new Job()) }
        [slide.reads, outcome.marks*.describe()*.box]
    """  # noqa: E501
    reads, found = groovy(code, url=server.url, picture=save(glass, "glass") | {"path": None})
    assert reads < 15  # of 70 pieces
    assert found and (np.array(found)[:, :2] > (4180, 2280)).all()


def test_unscanned_black_becomes_glass_and_dark_tissue_stays(groovy):
    row = [0, 0, 9, 0, 0, 9, *[0] * 8, 9, 0]
    code = """
        def image = new java.awt.image.BufferedImage(row.size(), 1, 1)
        image.setRGB(0, 0, row.size(), 1, row as int[], 0, row.size())
        Pixels.withoutGaps(image).getRGB(0, 0, row.size(), 1, null, 0, row.size()).collect { it & 255 }
    """  # noqa: E501
    assert groovy(code, row=row) == [255, 255, 9, 0, 0, 9, *[255] * 8, 9, 255]
