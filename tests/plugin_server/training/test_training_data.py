import json
import signal

import numpy as np
import pytest
import shapely
from shapely.geometry import mapping, shape
from typer.testing import CliRunner

from pknet.card import read_card
from pknet.config import Config
from plugin_server.annotations.marks import Verdict, read_marks
from plugin_server.cli.app import app
from plugin_server.core.settings import load_settings
from plugin_server.errors import CancelledError, RequestError
from plugin_server.training import grounding as runs
from plugin_server.training.datasets import AnnotationSource, open_samples


def feature(box, **properties):
    return {"type": "Feature", "geometry": mapping(shapely.box(*box)), "properties": properties}


def hit(box, review=None):
    metadata = {"slidequery.kind": "hit", "slidequery.expression": "TILs in the upper left"}
    metadata |= {"slidequery.review": review} if review else {}
    return feature(box, name="Lymphocytes", metadata=metadata)


def write(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_files_written_by_qupath(shared):
    folder = shared / "qupath/fixtures"

    marks, notes = read_marks(folder / "feature_collection.geojson")

    assert (marks[0].expression, marks[0].outline_px.bounds) == (
        "Rectangle",
        (900, 800, 1300, 1100),
    )
    assert "detections: 1" in notes[0]
    assert read_marks(folder / "bare_array.geojson")[0] == marks
    assert read_marks(folder / "child_objects.geojson")[0] == marks[:1]
    (described,), _ = read_marks(folder / "single_feature.geojson", prefer_description=True)
    assert described.expression.startswith("Q: What is shown? A: Nests < 50 µm")


def test_hits_keep_their_query_and_their_review(tmp_path):
    box = 0, 0, 9, 9
    reviewed = write(tmp_path / "a.json", hit(box, "accepted"), hit(box, "rejected"), hit(box))

    marks, _ = read_marks(reviewed)
    (edited,), (note,) = read_marks(write(tmp_path / "b.json", hit(box)))

    assert [(mark.expression, mark.verdict) for mark in marks] == [("TILs", v) for v in Verdict]
    assert edited.verdict is Verdict.ACCEPTED
    assert "taken as correct" in note


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('{"type": "Feature",\n', "line 2"),
        ("[1]", "not valid GeoJSON"),
        (json.dumps(feature((0, 0, 9, 9))), "without a name"),
        (json.dumps(feature((0, 0, 9, 9), name=5)), "feature 1"),
        (json.dumps(feature((0, 0, 0, 9), name="flat")), "feature 1"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, content, reason):
    (tmp_path / "a.geojson").write_text(content)

    with pytest.raises(RequestError, match=f"a.geojson.*{reason}"):
        read_marks(tmp_path / "a.geojson")


@pytest.mark.parametrize("thing", [(700, 600, 800, 750), (100, 500, 1500, 700)])
def test_each_tiles_box_is_where_the_annotated_pixels_are(write_slide, thing):
    pixels = np.full((1400, 1600, 3), 255, np.uint8)
    pixels[thing[1] : thing[3], thing[0] : thing[2]] = 0
    slide = write_slide(pixels, mpp=0.25)
    write(slide.with_suffix(".geojson"), feature(thing, name="ink"))
    config = Config(mpp=0.5, fields_px=(128, 256))

    with open_samples(
        AnnotationSource([slide.parent], complete=True), config, load_settings(), 0, print
    ) as samples:
        assert {sample.box is None for sample in samples} == {True, False}
        for sample in samples:
            dark = sample.picture.open().convert("L").point(lambda value: value < 128).getbbox()
            assert dark == (sample.box and pytest.approx(sample.box, abs=1))


def test_an_export_says_how_its_slide_was_opened(shared, tmp_path):
    """Cropped to its bounds, this slide is too small to hold the annotation."""
    origin = {"slide": str(shared / "data/slides/bounds.scn"), "no_crop": True, "mpp": 1.0}
    features = [feature((1500, 900, 1600, 1000), name="skin")]
    content = {"type": "FeatureCollection", "slidequery": origin, "features": features}
    (tmp_path / "a.geojson").write_text(json.dumps(content))

    with open_samples(AnnotationSource([tmp_path]), Config(), load_settings(), 0, print) as samples:
        left, _, right, _ = samples[0].box
        assert right - left == 400


@pytest.mark.slow
def test_a_lab_trains_on_its_own_annotations_and_searches_with_the_result(
    client, tissue, write_slide, tmp_path, monkeypatch
):
    pixels, thing = np.full((900, 900, 3), 243, np.uint8), (300, 300, 500, 500)
    pixels[300:500, 300:500] = tissue[60:260, 130:330]
    slide, weights = write_slide(pixels), tmp_path / "lab.safetensors"
    marks = write(tmp_path / "marks.geojson", feature(thing, name="keratin pearl"))
    common = [str(marks), "--images", str(slide)]
    training = ["train", *common, "-o", str(weights), "--size", "compact", "--epochs", "15"]

    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    with monkeypatch.context() as patch, pytest.raises(CancelledError, match="--resume"):
        patch.setattr(runs, "fmean", lambda _: signal.raise_signal(signal.SIGTERM) or 0.0)
        run(*training)  # the signal comes as the first epoch is reported
    with pytest.raises(RequestError, match="stopped run"):
        run(*training)
    resumed = run(*training, "--resume").stderr
    assert "Epoch 1 of" not in resumed
    assert "Epoch 15 of 15" in resumed
    with pytest.raises(RequestError, match="--overwrite"):
        run(*training)
    scoring = ["eval", "grounding", *common, "--weights", str(weights)]
    report = json.loads(run(*scoring, "--json").stdout)
    found = client.find(slide, "keratin pearl", weights=weights)

    assert report["rows"]["PKNet"]["all"]["mean_iou"] > 60
    assert "shuffled text" in run(*scoring).stdout
    assert found.summary.model == read_card(weights).name
    union = shapely.union_all([shape(each["geometry"]) for each in found.features])
    assert (
        union.intersection(shapely.box(*thing)).area > 0.6 * union.union(shapely.box(*thing)).area
    )
