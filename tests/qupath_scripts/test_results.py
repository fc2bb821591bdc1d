import json

import pytest
import shapely

from plugin_server.annotations.features import Annotation
from plugin_server.annotations.marks import Verdict, read_marks
from plugin_server.api.features import to_json
from tests.qupath_scripts.support import GroovyError

FILE = {"builderType": "uri", "uri": "file:/data/Gr%C3%B6%C3%9Fe%20+1.svs", "args": ["--no-crop"]}
START = """
def slide = new PlainSlide(serverBuilder: builder)
Results.add(slide, slide.parse(first))
def (a, b, c, d) = slide.objects
"""


def hit(x, score=0.5, model="one", expression="dense lymphocytes", slide="by path"):
    metadata = {"kind": "hit", "expression": expression, "model": model}
    box = shapely.box(x, 10, x + 40, 30)
    annotation = Annotation(box, "Lymphocytes", "Lymphocyte", "", {"Score": score}, metadata)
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
        Results.review(slide, [a], false)
        b.bounds.setRect(600, 10, 40, 20)
        c.locked = true
        int steps = slide.steps
        def results = Results.add(slide, slide.parse(second))
        [results.added, slide.steps - steps, results.shown.collect { it.metadata['slidequery.model'] }, slide.objects.size()]
    """  # noqa: E501
    second = [hit(x, model="two", slide=slide) for x in (0, 100, 200, 300)]
    assert after(code, second=second) == [1, 1, ["one", "one", "one", "two"], 4]


def test_another_query_at_the_same_place_is_no_twin(after):
    second = [hit(0, expression="stroma")]
    assert after("Results.add(slide, slide.parse(second)).added", second=second) == 1


def test_clearing_spares_the_users_work(after):
    code = """
        slide.objects << new PlainMark(id: 'own', bounds: d.bounds, metadata: [:])
        Results.review(slide, [a], true)
        b.bounds.setRect(101, 10, 40, 20)
        c.locked = true
        Results.untouched(slide)*.id == [d.id]
    """
    assert after(code) is True


def test_accepting_a_rejected_box_restores_its_class(after):
    code = "[false, false, true].collect { Results.review(slide, [a], it); a.classification }"
    assert after(code) == ["Rejected", "Rejected", "Lymphocyte"]


def test_training_reads_the_export(after, tmp_path):
    code = """
        Results.review(slide, [a], true)
        Results.review(slide, [b], false)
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


def rotated(degrees, inner=FILE):
    size = {"width": 500, "height": 400}
    view = {"builderType": "rotated", "rotation": f"ROTATE_{degrees}"}
    return view | {"builder": inner, "metadata": size}


CROPPED = {"builderType": "cropped", "builder": FILE, "region": {"x": 1000, "y": 2000}}
EXPORT = """
Results.review(slide, [a], true)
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
