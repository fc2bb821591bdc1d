"""Scoring an immunostain, and grading its nuclei again without the server."""

import pytest
from PIL import Image

from tests.plugin_server.immunostain.painted import DENSITIES, grades, painted
from tests.qupath_scripts.support import GroovyError

pytestmark = pytest.mark.slow

BOX = 0, 0, 640, 640
RAISED = 0.4, 0.45, 0.7


@pytest.fixture(scope="module")
def ki67(save):
    return save(Image.fromarray(painted(in_nuclei=DENSITIES[grades()])[:640, 384:]), "ki67")


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
def test_a_region_is_scored_and_says_by_which_thresholds(batch, client, ki67, transfer):
    given = ["marker=Ki-67", "dab_thresholds=0.4,0.45,0.7", f"transfer={transfer}"]
    [row] = client.measure(ki67["path"], marker="Ki-67", dab_thresholds=RAISED).summary.rows

    done = batch("measure", given, drawn=[[*BOX, None]], **ki67)

    [region] = done["marks"]
    assert region["measurements"]["positive_share"] == pytest.approx(row["positive_share"])
    assert row["positive_share"] == pytest.approx(0.32, abs=0.02)
    assert "0.4, 0.45, 0.7" in region["metadata"]["slidequery.measured_by"]
    assert set(given[:2]) <= set(done["workflow"][0])


def test_a_moved_threshold_gives_the_servers_grades(groovy, server, client, ki67):
    code = """
        def slide = new PlainSlide(picture), settings = new Settings(server: url), staining = new Staining(marker: 'Ki-67')
        def (scored, other) = [slide.draw(box), slide.draw([0, 0, 50, 50])]
        def query = new Query(kind: 'measure', area: Area.of([scored]), staining: staining, tidy: true, showNuclei: true)
        Results.apply(slide, new Session().run(new Client(settings), settings, slide, query, new Job()))
        def overlay = Overlay.on(slide, 'nuclei'), before = overlay.amounts()
        overlay.grade(staining.tap { thresholds = raised })
        [before, overlay.amounts(), staining.scoredOn(slide) == [scored], slide.marks().size()]
    """  # noqa: E501

    *shown, found, added = groovy(code, picture=ki67, url=server.url, box=BOX, raised=RAISED)

    for amounts, thresholds in zip(shown, [None, RAISED], strict=True):
        counts = client.nuclei(ki67["path"], marker="Ki-67", dab_thresholds=thresholds).summary
        assert amounts == {name: str(count) for name, count in counts.counts.items() if count}
    assert shown[0] != shown[1] and found and not added


def test_the_images_own_stain_vectors_are_used(groovy, server, client, ki67):
    code = """
        def slide = new PlainSlide(picture), settings = new Settings(server: url)
        slide.stainVectors = vectors
        def query = new Query(kind: 'measure', area: Area.of([slide.draw(box)]), staining: new Staining(marker: 'Ki-67'))
        Results.apply(slide, new Session().run(new Client(settings), settings, slide, query, new Job()))
        slide.regions()[0].measurements.h_score
    """  # noqa: E501
    grey = [0.65, 0.7, 0.29, 0.5, 0.57, 0.65, 243, 243, 243]
    given, estimated = (
        client.measure(ki67["path"], marker="Ki-67", stain_vectors=it).summary.rows[0]["h_score"]
        for it in (grey, None)
    )
    score = groovy(code, picture=ki67, url=server.url, box=BOX, vectors=grey)
    assert score == pytest.approx(given) and given > estimated + 10


def test_positive_cells_have_a_heat_map(batch, ki67):
    done = batch("overlay", ["marker=Ki-67", "text=positive cells"], **ki67)
    assert done["lines"][-1].startswith("Drew the overlay") and "Ki-67" in done["lines"][-1]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["dab_thresholds=0.1,0.2,0.3"], "marker=NAME"),
        (["marker=Ki-67", "dab_thresholds=0.2"], "not three"),
        (["marker=XYZ9"], "marker_location="),
    ],
)
def test_mistakes_are_named(batch, ki67, arguments, advice):
    with pytest.raises(GroovyError, match=advice):
        batch("nuclei", arguments, **ki67)
