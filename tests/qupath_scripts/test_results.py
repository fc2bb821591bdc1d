import json

import pytest
import shapely

from plugin_server.annotations.features import Annotation
from plugin_server.annotations.marks import Verdict, read_marks
from plugin_server.api.features import to_json
from tests.qupath_scripts.support import GroovyError

pytestmark = pytest.mark.slow

FILE = {"builderType": "uri", "uri": "file:/data/Gr%C3%B6%C3%9Fe%20+1.svs", "args": ["--no-crop"]}
START = """
def slide = new PlainSlide(serverBuilder: builder)
def add = { List features, Area area = new Area(null, []) ->
    List marks = slide.parse(features).each(Results.&prepare)
    Results.add(slide, marks, Groups.of(marks[0]).keySet()[0], area)
}
add(first)
def (a, b, c, d) = slide.objects
"""


def hit(
    x, score=0.5, model="one", expression="dense lymphocytes", slide="by path", kind="Lymphocyte"
):
    metadata = {"kind": "hit", "expression": expression, "model": model}
    box = shapely.box(x, 10, x + 40, 30)
    annotation = Annotation(box, "Lymphocytes", kind, "", {"Score": score}, metadata)
    return to_json(annotation.feature(slide, expression))


@pytest.fixture
def after(groovy):
    """Run code on a slide that has four hits: a, b, c and d."""
    first = [hit(x) for x in (0, 100, 200, 300)]
    return lambda code, builder=FILE, **more: groovy(
        START + code, first=first, builder=builder, **more
    )


@pytest.mark.parametrize("slide", ["by path", "by pixels"])
def test_a_newer_result_replaces_only_what_the_user_left_alone(after, slide):
    code = """
        Review.judge(slide, [a], false)
        b.bounds.setRect(600, 10, 40, 20)
        c.locked = true
        int steps = slide.steps
        def results = add(second)
        [results.added, slide.steps - steps, results.shown.collect { it.metadata['slidequery.model'] }, slide.objects.size()]
    """  # noqa: E501
    second = [hit(x, model="two", slide=slide) for x in (0, 100, 200, 300)]
    assert after(code, second=second) == [1, 1, ["one", "one", "one", "two"], 4]


def test_a_reworded_query_shares_its_regions_and_is_cleared_alone(after):
    code = """
        def added = add(second).added, group = 'Find: tils'
        def counts = { Listing.update([:], slide.marks(), 0)*.toString() + slide.objects.size() }
        def before = counts()
        Groups.clear(slide, group, slide.marks().findAll { group in Groups.of(it) })
        [added, before, counts()]
    """
    second = [hit(x, expression="TILs") for x in (0.5, 100, 500)]
    assert after(code, second=second) == [
        1,
        ["Find: dense lymphocytes  (4)", "Find: tils  (3)", 5],
        ["Find: dense lymphocytes  (4)", 4],
    ]


def test_another_class_at_the_same_place_is_no_twin(after):
    second = [hit(0, expression="stroma", kind="Stromal")]
    assert after("add(second).added", second=second) == 1


def test_a_repeat_withdraws_what_it_no_longer_finds_in_its_area(after):
    code = """
        Review.judge(slide, [b], true)
        add(second, new Area(new java.awt.Rectangle(0, 0, 280, 100), [[:]]))
        slide.objects*.bounds*.minX
    """
    assert after(code, second=[hit(0)]) == [0, 100, 300]


def test_filters_rank_by_score_and_spare_what_was_judged(after):
    code = """
        [a, b, c, d].eachWithIndex { mark, index -> mark.score = [0.2, 0.9, 0.6, 0.4][index] }
        Review.judge(slide, [a], true)
        def (listing) = Listing.update([:], slide.marks(), 0)
        [[0, 0], [0.5, 0], [0, 1], [0.95, 3]].collect { score, top ->
            listing.minScore = score
            listing.top = top
            [listing.passing()*.bounds*.minX, Listing.hiddenBy([listing]).size()]
        }
    """
    assert after(code) == [[[100, 200, 300, 0], 0], [[100, 200, 0], 1], [[100, 0], 2], [[0], 3]]


def test_results_have_no_name_for_qupath_to_draw(after):
    assert after("[a.name, Results.labelOf(a)]") == ["", "Lymphocytes"]


@pytest.mark.parametrize("edit", ["a.filled = 0.9", "a.classification = 'Fat'", "a.name = 'Mine'"])
def test_an_edit_within_the_same_bounds_is_the_users_work(after, edit):
    assert after(f"{edit}; a in Results.untouched(slide)") is False


def test_clearing_spares_the_users_work(after):
    code = """
        slide.objects << new PlainMark(id: 'own', bounds: d.bounds, metadata: [:])
        Review.judge(slide, [a], true)
        b.bounds.setRect(101, 10, 40, 20)
        c.locked = true
        Results.untouched(slide)*.id == [d.id]
    """
    assert after(code) is True


def test_accepting_a_rejected_box_restores_its_class(after):
    code = "[false, false, true].collect { Review.judge(slide, [a], it); a.classification }"
    assert after(code) == ["Rejected", "Rejected", "Lymphocyte"]


def test_training_reads_the_export(after, tmp_path):
    code = """
        Review.judge(slide, [a], true)
        Review.judge(slide, [b], false)
        c.bounds.setRect(205, 15, 50, 50)
        new TrainingExport(slide).with { write(java.nio.file.Path.of(folder, 'out.geojson')); fileName }
    """  # noqa: E501
    assert after(code, folder=tmp_path) == "Größe +1.svs.geojson"
    marks, notes = read_marks(tmp_path / "out.geojson")
    assert [(mark.outline_px.bounds, mark.verdict) for mark in marks] == [
        ((0, 10, 40, 30), Verdict.ACCEPTED),
        ((100, 10, 140, 30), Verdict.REJECTED),
        ((205, 15, 255, 65), Verdict.ACCEPTED),
    ]
    assert {mark.expression for mark in marks} == {"dense lymphocytes"} and not notes
    assert json.loads((tmp_path / "out.geojson").read_text())["slidequery"]["no_crop"] is True


def test_what_the_user_drew_is_accepted_and_exported(after, tmp_path):
    code = """
        def missed = slide.draw([0, 100, 40, 20])
        slide.draw([0, 200, 40, 20], 'Necrosis')
        slide.draw([0, 300, 40, 20], 'Tumor').name = 'keratin pearl'
        slide.draw([0, 400, 40, 20])
        Review.judge(slide, [missed], true, a)
        new TrainingExport(slide).write(java.nio.file.Path.of(file))
    """
    said = after(code, file=tmp_path / "a.geojson")
    assert "3 accepted" in said and "for want of a name or a class: 1" in said
    marks, _ = read_marks(tmp_path / "a.geojson")
    assert [(mark.expression, mark.outline_px.bounds[1], mark.verdict) for mark in marks] == [
        ("dense lymphocytes", 100, Verdict.ACCEPTED),
        ("Necrosis", 200, Verdict.ACCEPTED),
        ("keratin pearl", 300, Verdict.ACCEPTED),
    ]


def test_a_result_given_another_class_is_no_example_of_its_query(after, tmp_path):
    code = "a.classification = 'Fat'; new TrainingExport(slide).write(java.nio.file.Path.of(file))"
    after(code, file=tmp_path / "a.geojson")
    assert [mark.expression for mark in read_marks(tmp_path / "a.geojson")[0]] == ["Fat"]


def test_a_drawing_of_nothing_in_particular_is_not_accepted(after):
    with pytest.raises(GroovyError, match="Give it a class or a name"):
        after("Review.judge(slide, [slide.draw([0, 100, 40, 20])], true)")


def rotated(degrees, inner=FILE):
    size = {"width": 500, "height": 400}
    view = {"builderType": "rotated", "rotation": f"ROTATE_{degrees}"}
    return view | {"builder": inner, "metadata": size}


CROPPED = {"builderType": "cropped", "builder": FILE, "region": {"x": 1000, "y": 2000}}
EXPORT = """
Review.judge(slide, [a], true)
new TrainingExport(slide).write(java.nio.file.Path.of(file))
"""


@pytest.mark.parametrize(
    ("builder", "in_file"),
    [
        (rotated(90), (10, 460, 30, 500)),
        (rotated(180), (460, 370, 500, 390)),
        (rotated(270), (370, 0, 390, 40)),
        (CROPPED, (1000, 2010, 1040, 2030)),
        (rotated(90, CROPPED), (1010, 2460, 1030, 2500)),
    ],
)
def test_the_export_is_in_the_frame_of_the_file(after, tmp_path, builder, in_file):
    after(EXPORT, builder, file=tmp_path / "a.geojson")
    assert read_marks(tmp_path / "a.geojson")[0][0].outline_px.bounds == in_file


@pytest.mark.parametrize("builder", [FILE | {"args": ["--series", "2"]}, {"builderType": "affine"}])
def test_a_frame_that_training_cannot_find_is_refused(after, tmp_path, builder):
    with pytest.raises(GroovyError, match="OME-TIFF"):
        after(EXPORT, builder, file=tmp_path / "a.geojson")


def test_unreviewed_results_are_not_exported(after):
    with pytest.raises(GroovyError, match="Review some results"):
        after("new TrainingExport(slide)")
